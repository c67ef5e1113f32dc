"""What one program costs on one device. Nothing here compares two programs."""
