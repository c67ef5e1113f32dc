"""Which graph belongs to which step, and why it was compiled."""
