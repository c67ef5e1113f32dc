"""Renderers. Each turns a result into text, and none prints.

A command's report (`diff.py`, `check.py`, ...) is a `document`, which `budget` cuts to size and `writers`
write out. `page` makes the HTML page of a comparison from the same parts, with `charts` and `drawing`.
"""
