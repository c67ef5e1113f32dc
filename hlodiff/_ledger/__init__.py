"""Accounts for all cost: rows with a before and an after, which add up to the totals."""
