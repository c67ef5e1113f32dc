"""From events to kernels: which program, which instruction, which run."""
