"""Wrappers for Gymnasium and Stable-Baselines3, which drive the classes of a plain loop."""
