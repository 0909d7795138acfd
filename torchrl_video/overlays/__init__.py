"""Draws numbers beside pictures. This runs in the encoder process, and imports no torch."""
