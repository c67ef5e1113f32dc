"""Scripts that run in other Pythons. They import nothing of hlodiff's."""
