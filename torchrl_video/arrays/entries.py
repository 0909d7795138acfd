"""Nested data as flat dicts with a row for each env or step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torchrl_video.arrays.host import Array, common_dtype, where
from torchrl_video.arrays.keys import Key


class PerMember(list[Any]):
    """One object for each member of a group, as opposed to one object that is a list."""


@dataclass
class Entries:
    """Several may share a tensor, so only one that is known to be alone may overwrite it.

    Attributes:
        objects: The entries that are no tensors.
        groups: The dimensions, after the rows, that all entries under a key have, as agents do.
    """

    tensors: dict[Key, Tensor] = field(default_factory=dict)
    objects: dict[Key, list[Any]] = field(default_factory=dict)
    groups: dict[Key, tuple[int, ...]] = field(default_factory=dict)

    def __or__(self, other: "Entries") -> "Entries":
        return Entries(
            self.tensors | other.tensors, self.objects | other.objects, self.groups | other.groups
        )

    def __contains__(self, key: Key) -> bool:
        return key in self.tensors or key in self.objects

    def all_keys(self) -> list[Key]:
        return [*self.tensors, *self.objects]

    def select(self, wanted: Callable[[Key], bool]) -> "Entries":
        selected = Entries({key: value for key, value in self.tensors.items() if wanted(key)})
        if self.objects:
            selected.objects = {key: value for key, value in self.objects.items() if wanted(key)}
        for group, shape in self.groups.items():
            if any(key[: len(group)] == group for key in selected.all_keys()):
                selected.groups[group] = shape
        return selected

    def under(self, name: str) -> "Entries":
        return Entries(
            {(name, *key): value for key, value in self.tensors.items()},
            {(name, *key): value for key, value in self.objects.items()},
            {(name, *key): shape for key, shape in self.groups.items()},
        )

    def row(self, index: int) -> "Entries":
        return Entries(
            {key: value[index : index + 1] for key, value in self.tensors.items()},
            {key: value[index : index + 1] for key, value in self.objects.items()},
            self.groups,
        )

    def rows(self, indices: list[int]) -> "Entries":
        return Entries(
            {key: value[indices] for key, value in self.tensors.items()},
            {key: [value[index] for index in indices] for key, value in self.objects.items()},
            self.groups,
        )

    def cpu(self) -> "Entries":
        tensors = {key: value.cpu() for key, value in self.tensors.items()}
        return Entries(tensors, self.objects, self.groups)

    def filled(self, like: "Entries", rows: int) -> "Entries":
        """With all keys of ``like``. What is missing is zero, or ``None``."""
        has_all = (
            like.tensors.keys() <= self.tensors.keys()
            and like.objects.keys() <= self.objects.keys()
        )
        if has_all and like.groups.keys() <= self.groups.keys():
            return self
        tensors = {
            key: example.new_zeros(rows, *example.shape[1:])
            for key, example in like.tensors.items()
            if key not in self.tensors
        }
        objects = {key: [None] * rows for key in like.objects if key not in self.objects}
        return Entries(tensors, objects, like.groups) | self

    def with_rows(self, rows: Array, source: "Entries", may_overwrite: bool = False) -> "Entries":
        """With the values of ``source`` in the rows of a mask, where the shapes agree."""
        tensors, objects = dict(self.tensors), dict(self.objects)
        for key, new in source.tensors.items():
            if key in tensors and tensors[key].shape == new.shape:
                if new.dtype is not tensors[key].dtype:  # The other rows must not be rounded.
                    new = new.to(common_dtype(new.dtype, tensors[key].dtype))
                tensors[key] = where(rows, new, tensors[key], may_overwrite)
        for key in objects.keys() & source.objects.keys():
            choices = zip(rows.tolist(), source.objects[key], objects[key], strict=True)
            objects[key] = [new if is_new else old for is_new, new, old in choices]
        return Entries(tensors, objects, self.groups)


def concatenate(parts: Sequence[Entries], lengths: Sequence[int]) -> Entries:
    """The rows of all parts, which may differ in their keys and dtypes, but not in shapes."""
    examples = Entries()
    for part in parts:
        examples |= part
    parts = [part.filled(examples, rows) for part, rows in zip(parts, lengths, strict=True)]
    return Entries(
        {
            key: torch.cat([part.tensors[key].to(like.device) for part in parts])
            for key, like in examples.tensors.items()
        },
        {key: [item for part in parts for item in part.objects[key]] for key in examples.objects},
        examples.groups,
    )
