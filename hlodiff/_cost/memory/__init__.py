"""What a program holds in memory, and when."""
