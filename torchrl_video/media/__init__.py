"""Turns uint8 arrays into video files and back. Imports no torch."""
