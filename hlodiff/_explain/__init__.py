"""Says why rows of the ledger changed. Explainers claim rows; one policy judges what they cost."""
