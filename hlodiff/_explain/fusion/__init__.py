"""Changes in how operations are fused."""
