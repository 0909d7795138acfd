"""Imports an optional library when it is first needed."""

from importlib import import_module
from typing import Any


def require(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        import_module(package)
    except ImportError as error:
        raise ImportError(
            f"This needs {package}. Install it with: pip install {package}"
        ) from error
    return import_module(module)
