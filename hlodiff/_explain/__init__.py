"""Says why rows of the ledger changed.

`explain.py` runs the explainers of `catalogue.py`, `claims.py` gives each row to at most one of them, and
`policy.py` decides which findings are warnings. Each subpackage is a family of explainers.
"""
