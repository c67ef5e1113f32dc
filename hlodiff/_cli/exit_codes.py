"""The exit statuses. Scripts rely on them, so none may change."""

SAME, DIFFERENT, ERROR = 0, 1, 2  # as in diff(1). A command that compares nothing succeeds with SAME.
FOUND, NONE_FOUND = 0, 1  # of a search, as in grep(1)
SIGNAL_BASE = 128  # a shell reports a process that a signal ended as this plus the signal's number
INTERRUPTED = SIGNAL_BASE + 2  # by SIGINT
