"""The sinks that store data and not video. Nothing here knows TorchRL."""
