"""How the two input programs differ, in the user's terms."""
