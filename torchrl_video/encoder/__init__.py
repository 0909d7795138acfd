"""The encoder process, the ring that feeds it, and its client. Imports no torch."""
