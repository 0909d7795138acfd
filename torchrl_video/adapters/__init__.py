"""Each adapter turns the habits of one library into the events of the core."""
