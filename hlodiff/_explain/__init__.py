"""The catalogue of causes: cost estimates, one family of rules a file, and ranking."""
