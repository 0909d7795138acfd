"""Object stores. Each URL has a local outbox for what is written, and a copy for what is read."""
