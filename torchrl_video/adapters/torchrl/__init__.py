"""The recorders as TorchRL transforms."""
