"""Has ``help()`` show the options that a ``**options`` stands for."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented")


def lists_options(keywords: Any) -> Callable[[Documented], Documented]:
    """Ends a docstring with the ``Args`` of the ``TypedDict`` ``keywords``, and of its bases."""

    def add(target: Documented) -> Documented:
        own = inspect.cleandoc(target.__doc__ or "")
        target.__doc__ = f"{own}\n\nOptions:\n{textwrap.indent(_described(keywords), '    ')}"
        return target

    return add


def _described(keywords: Any) -> str:
    own = textwrap.dedent(inspect.cleandoc(keywords.__doc__ or "").partition("Args:\n")[2])
    bases = (base for base in keywords.__orig_bases__ if isinstance(base, type))
    return "\n".join([*map(_described, bases), own])
