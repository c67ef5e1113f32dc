"""The same results in a costlier way."""
