"""The same results by a dearer way."""
