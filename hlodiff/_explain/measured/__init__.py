"""What only a trace shows."""
