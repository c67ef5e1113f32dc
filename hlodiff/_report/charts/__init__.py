"""Charts as HTML. Those that a notebook shows have inline styles, and none needs a script."""
