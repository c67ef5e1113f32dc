"""Communication between devices, and work that is not split among them."""
