"""Drawings of kernels: `subjects` chooses them, `folding` and `dot` build graphs, `layout` and `svg` draw."""
