"""More compiles, and larger ones."""
