"""Files, folders, archives and live objects, to builds."""
