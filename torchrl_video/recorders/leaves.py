"""Takes the entries of the watched envs out of tensordicts."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.episodes.columns import Key
from torchrl_video.frames.host import as_array
from torchrl_video.recorders.batch import Batch
from torchrl_video.recorders.survey import EnvFacts

FLAGS = ("done", "terminated", "truncated")


def as_key(key: NestedKey) -> Key:
    return (key,) if isinstance(key, str) else tuple(key)


@dataclass
class Leaves:
    """Tensors and non-tensor values with a row for each env, and nested batch sizes."""

    tensors: dict[Key, Tensor] = field(default_factory=dict)
    objects: dict[Key, list[Any]] = field(default_factory=dict)
    groups: dict[Key, tuple[int, ...]] = field(default_factory=dict)

    def __or__(self, other: "Leaves") -> "Leaves":
        return Leaves(
            self.tensors | other.tensors, self.objects | other.objects, self.groups | other.groups
        )


class Selection:
    """The entries that a user asked for, with those that every transition needs."""

    def __init__(self, in_keys: tuple[NestedKey, ...] | None, facts: EnvFacts) -> None:
        self._asked = None if in_keys is None else [outside_next(as_key(k)) for k in in_keys]
        self._rewritten = set(map(as_key, facts.rewritten_keys))
        self._needed = {as_key(key) for key in (*facts.action_keys, *facts.reward_keys)}

    def take(
        self, td: TensorDictBase, batch: Batch, prefix: Key = (), without: Container[Key] = ()
    ) -> Leaves:
        """Copy the selected entries, apart from the keys in ``without``, under ``prefix``."""
        leaves = Leaves()
        self._visit(td, (), batch, prefix, without, leaves)
        return leaves

    def check(self, leaves: Leaves) -> None:
        """Raise if something that the user asked for is not in a whole transition."""
        found = {outside_next(key) for key in (*leaves.tensors, *leaves.objects)}
        for key in self._asked or ():
            if not any(other[: len(key)] == key for other in found):
                raise KeyError(
                    f"in_keys has {key}, which is neither in a step's input nor in its result. "
                    "Correct it, or put the recorder after the transform that adds it."
                )

    def out_of_order(self, keys: Iterable[Key]) -> str | None:
        """Explain which of a reset's ``keys`` would differ between a step's input and result."""
        clashes = [key for key in keys if key in self._rewritten and key[-1] not in FLAGS]
        if not clashes:
            return None
        return (
            f"A transform after the recorder rewrites {clashes[0]}, so it would be stored changed "
            "before each step and unchanged under 'next'. Put the recorder after that transform, "
            "give the transform other out_keys, or leave the entry out with in_keys."
        )

    def _wants(self, key: Key) -> bool:
        if self._asked is None or key[-1] in FLAGS or key in self._needed:
            return True
        return any(key[: len(asked)] == asked for asked in self._asked)

    def _visit(
        self,
        td: TensorDictBase,
        path: Key,
        batch: Batch,
        prefix: Key,
        without: Container[Key],
        into: Leaves,
    ) -> None:
        for name, value in td.items():
            key = (*path, name)
            if name in ("_step", "_reset") or key == ("next",) or key in without:
                continue
            if isinstance(value, Tensor):
                if self._wants(key):
                    into.tensors[prefix + key] = _copy(batch.pick(value.detach()))
            elif isinstance(value, NonTensorData | NonTensorStack):
                if self._wants(key):
                    into.objects[prefix + key] = _objects(value, batch)
            else:
                before = len(into.tensors) + len(into.objects)
                self._visit(value, key, batch, prefix, without, into)
                shape = tuple(value.batch_size[len(batch.shape) :])
                if shape and len(into.tensors) + len(into.objects) > before:
                    into.groups[prefix + key] = shape


def outside_next(key: Key) -> Key:
    return key[1:] if key[0] == "next" and len(key) > 1 else key


def _copy(values: Tensor) -> Tensor:
    array = as_array(values)
    return values.clone() if array is values else torch.from_numpy(array.copy())


def _objects(value: Any, batch: Batch) -> list[Any]:
    if isinstance(value, NonTensorData):
        return [value.data] * batch.size
    items = [value.tolist()]
    for _ in batch.shape:
        items = [item for group in items for item in group]
    return [items[index] for index in batch.indices]


def flags_in(next_td: TensorDictBase) -> dict[Key, Tensor]:
    """The done flags of a step's result, which a later transform may have set."""
    entries = ((as_key(key), value) for key, value in next_td.items(True, True))
    return {key: value for key, value in entries if key[-1] in FLAGS}
