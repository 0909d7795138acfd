"""The files of a stored episode, and how they are written. No torch."""
