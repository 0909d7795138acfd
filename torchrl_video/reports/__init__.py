"""Videos that a model made, logged during training."""
