"""Changes to what a module is given: its arguments, its literals and its chip."""
