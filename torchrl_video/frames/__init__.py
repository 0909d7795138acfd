"""Tensor operations that turn observations into pictures, on any device and without I/O."""
