"""Recording from a plain loop, which hands over arrays."""
