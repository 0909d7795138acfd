"""The start method of multiprocessing, which importing TorchRL sets to spawn."""

import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_undone: list[str] = []


@contextmanager
def same_start_method() -> Iterator[None]:
    """Around what may import TorchRL into a program that has no use for it."""
    is_unset = multiprocessing.get_start_method(allow_none=True) is None
    is_ours = is_unset and (bool(_undone) or "torchrl" not in sys.modules)
    redo_start_method()  # Locks that are made for spawned workers serve forked ones too.
    try:
        yield
    finally:
        if is_ours and (chosen := multiprocessing.get_start_method(allow_none=True)):
            _undone.append(chosen)
            multiprocessing.set_start_method(None, force=True)


def redo_start_method() -> None:
    """For a program that turns out to use TorchRL, whose own import would now do nothing."""
    if _undone and multiprocessing.get_start_method(allow_none=True) is None:
        multiprocessing.set_start_method(_undone.pop(), force=True)
