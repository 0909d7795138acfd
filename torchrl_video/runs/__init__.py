"""The run folder: its clips, their names and their index. Imports no torch."""
