"""Why two traces of one piece of code were compiled apart. `steps` and the diff give the same reasons."""
