"""A metrics logger in the manner of DreamerV2's, and its outputs."""
