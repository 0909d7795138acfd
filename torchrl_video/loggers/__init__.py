"""The CSV logger, and the ways in which a finished clip reaches each kind of logger."""
