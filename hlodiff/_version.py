"""The versions of the package and of the formats that users store."""

__version__ = "0.1.0"
SCHEMA = 1  # of everything that `--json` prints
