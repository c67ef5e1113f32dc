"""Profiler traces: reading them, joining them to kernels, and comparing two."""
