"""The stored-episode format and its dataset."""
