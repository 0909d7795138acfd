"""Finds classes by name among the modules that are loaded, and imports none."""

import sys
from typing import Any


def loaded(path: str) -> Any:
    """What ``"module.name"`` stands for, or ``None`` if its module has not been imported."""
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def is_a(value: object, path: str) -> bool:
    kind = loaded(path)
    return kind is not None and isinstance(value, kind)
