"""Data that is moved or rewritten although it could stay where it is."""
