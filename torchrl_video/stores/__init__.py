"""Object stores. A URL is written through an outbox, and read through a listing and a cache."""
