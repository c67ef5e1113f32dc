"""Loops that are new or longer, and kernels that run more often."""
