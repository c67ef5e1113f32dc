"""Why a program compiles again, and which PyTorch/XLA measurements moved."""
