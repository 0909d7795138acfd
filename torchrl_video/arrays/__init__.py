"""Keys, entries, and arrays on the host or a device: the types that everything uses."""
