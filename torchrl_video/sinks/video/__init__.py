"""The sink that makes video."""
