"""Matches two modules: first what they compute, then the kernels that compute it."""
