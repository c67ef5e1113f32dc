"""The immutable program representation, and what can be read off one module alone."""
