"""Clips that are kept as the states of a simulator, to be drawn later. No torch."""
