"""Makes new inputs. This is the only code that starts compilers."""
