"""Follows findings through a series of modules: the passes of a compiler, or a history of builds."""
