"""One reader for each trace format. Each is imported only when its format turns up."""
