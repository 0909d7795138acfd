"""What the watched envs give under one key: numbers, flags or text."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import all_of, may_be_set, on_host, without


class Reading(NamedTuple):
    """The env may write into ``values`` again.

    Attributes:
        values: A row for each watched env, in NumPy or on an accelerator. Text, and whatever else
            is no number, is in an array of objects.
        present: The envs that have a value, if not all do.
    """

    values: Array
    present: Array = None

    @classmethod
    def of_items(cls, items: Sequence[Any]) -> "Reading | None":
        """From an object for each env, or ``None`` for one that has none."""
        found = [item for item in items if item is not None]
        if not found:
            return None
        present = None if len(found) == len(items) else np.array([i is not None for i in items])
        items = items if present is None else [found[0] if i is None else i for i in items]
        if isinstance(first := found[0], Tensor):
            stacked = torch.stack([host.upload(item, first.device) for item in items])
            return cls(host.as_numbers(stacked), present)
        if all(isinstance(item, int | float) or hasattr(item, "__array__") for item in found):
            values = np.array(items)
            is_rounded = values.dtype.kind == "f" and any(
                isinstance(item, int | np.integer) and abs(int(item)) > 2**53 for item in found
            )
            if values.dtype.kind not in "SU" and not is_rounded:
                return cls(values, present)
        return cls(np.fromiter(map(_plain, items), object, len(items)), present)

    @property
    def has_objects(self) -> bool:
        return type(self.values) is np.ndarray and self.values.dtype.kind == "O"

    def less(self, rows: Array) -> "Reading":
        """Without the values of these envs."""
        if not may_be_set(rows):
            return self
        return Reading(self.values, ~rows if self.present is None else without(self.present, rows))


class Readable(Protocol):
    def reading(self, key: Key) -> Reading | None: ...

    @property
    def names(self) -> Set[str] | None:
        """Those that its keys begin with, if that is quickly told."""

    def all_keys(self) -> list[Key]: ...


def choose(rows: Array, chosen: Reading | None, others: Reading | None) -> Reading | None:
    """``chosen`` for the envs in ``rows``, and ``others`` for the rest."""
    if chosen is None or others is None:
        return chosen.less(~rows) if chosen else others and others.less(rows)
    if chosen.has_objects or others.has_objects:  # Such an env has waited for its flags already.
        rows = on_host(rows)
    values = _where(rows, chosen.values, others.values)
    if chosen.present is others.present is None:
        return Reading(values)
    masks = (np.ones(len(rows), bool) if r.present is None else r.present for r in (chosen, others))
    present = _where(rows, *masks)
    return Reading(values, None if type(present) is np.ndarray and all_of(present) else present)


def _where(rows: Array, chosen: Array, others: Array) -> Array:
    rows = rows.reshape(-1, *[1] * (chosen.ndim - 1))
    parts = rows, chosen, others.reshape(chosen.shape)
    if (device := next((part.device for part in parts if isinstance(part, Tensor)), None)) is None:
        return np.where(*parts)
    return torch.where(*(host.upload(part, device) for part in parts))


def _plain(item: Any) -> Any:
    return item.item() if isinstance(item, np.generic | np.ndarray) and item.size == 1 else item
