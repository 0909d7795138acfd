"""Video that is kept as states, and drawn away from the loop."""
