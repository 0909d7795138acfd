"""What every recorder does, whichever loop feeds it. Nothing here knows TorchRL."""
