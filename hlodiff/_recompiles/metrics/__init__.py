"""Which measurements moved between two runs."""
