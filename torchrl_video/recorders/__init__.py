"""The transforms. Only this package knows what an env is."""
