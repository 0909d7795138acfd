"""Steps that wait for their flags to reach the host, so that the program does not have to."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import any_of, unless_empty
from torchrl_video.core.step import Step
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.values import Copies, Either, Luggage, Values

_MOST_BYTES = 256 << 20
_ARRAYS = ("has_frame", "moved", "done", "terminated", "reward", "first", "gap")
_COLUMNS = ("columns", "first_columns", "extras")


def has_columns_on_device(step: Step) -> bool:
    for _, values, present in (*step.columns, *step.first_columns, *step.extras):
        if type(values) is Tensor or type(present) is Tensor:
            return True
    return False


class _Late(NamedTuple):
    step: Step
    size: int
    luggage: list[Luggage]


class Delay:
    """Passes steps on in order, each with its flags and columns as NumPy arrays.

    The flags leave at once, so a step is as late as the device is behind the program, which is
    mostly one step. The copies of its frames stay where they are, unless they are `Luggage`.
    """

    def __init__(self, take: Callable[[Step], None]) -> None:
        self._take = take
        self._transfer = Transfer(self._arrive)
        self.waiting = self._transfer.waiting
        self.drain = self._transfer.drain

    @property
    def has_failed(self) -> bool:
        return self._transfer.failure is not None

    @property
    def moves(self) -> int:
        """The recorded moves that wait."""
        steps = (sent.record.step for sent in self.waiting)
        return sum(step.moved is not None and step.frames is not None for step in steps)

    def add(self, step: Step, copy: Callable[[Values, bool], Copies] | None = None) -> None:
        """``copy`` keeps what the env may overwrite. Without it, `drain` must follow."""
        size, luggage = 0, []

        def keep(values: Values, is_input: bool = False) -> Values:
            nonlocal size
            if isinstance(values, Either):
                return Either(values.rows, keep(values.chosen), keep(values.others))
            assert copy is not None
            size += (copies := copy(values, is_input)).size
            if isinstance(copies, Luggage):
                luggage.append(copies)
            return copies

        if copy is not None:
            step.frames = step.frames and keep(step.frames)
            step.inputs = step.inputs and keep(step.inputs, is_input=True)
        step.info = step.first_info = None
        arrays = [getattr(step, name) for name in _ARRAYS]
        arrays += [a for name in _COLUMNS for _, *pair in getattr(step, name) for a in pair]
        if isinstance(step.frames, Either):
            arrays.append(step.frames.rows)
        arrays += [tensor for each in luggage for tensor in each.tensors.values()]
        self._transfer.put(_Late(step, size, luggage), arrays)

    def poll(self) -> None:
        while len(self.waiting) > 1 and sum(s.record.size for s in self.waiting) > _MOST_BYTES:
            self._transfer.land()
        self._transfer.poll()

    def _arrive(self, late: _Late, arrays: list[Array]) -> None:
        step, arrived = late.step, map(host.copy, arrays)
        for name in _ARRAYS:
            setattr(step, name, next(arrived))
        for name in _COLUMNS:
            setattr(
                step, name, [(own, next(arrived), next(arrived)) for own, *_ in getattr(step, name)]
            )
        if isinstance(step.frames, Either):
            step.frames.rows = next(arrived)
        for each in late.luggage:
            each.tensors.update({key: torch.as_tensor(next(arrived)) for key in each.tensors})
        if step.first is not None and step.moved is not None and not any_of(step.moved):
            step.moved = None  # All envs have spent it on their reset.
        is_reset = step.moved is None and step.first is not None
        step.done, step.first = unless_empty(step.done), unless_empty(step.first)
        if step.first is not None or not is_reset:
            self._take(step)
