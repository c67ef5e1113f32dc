"""What fills the peak, and what keeps it alive."""
