"""What each kind of recorder does with the steps of its envs. Nothing here knows TorchRL."""
