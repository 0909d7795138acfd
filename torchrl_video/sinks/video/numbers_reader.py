"""Reads the values that an overlay or a curve shows out of a step, wherever they are."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.readings import Reading
from torchrl_video.core.step import Step
from torchrl_video.core.values import Values
from torchrl_video.media import lettering
from torchrl_video.overlays import numbers
from torchrl_video.overlays.numbers import COLUMNS, TEXT_VALUES, Numbers
from torchrl_video.sinks.video.options import VideoOptions


class Track(NamedTuple):
    """A key that has turned up.

    Attributes:
        width: Its values for each env.
        is_chosen: The policy writes it on seeing a frame, so it comes with the step after.
        letters: How long its first text was, if it is text.
    """

    key: Key
    width: int
    is_chosen: bool
    letters: int | None


def keys_to_read(options: VideoOptions) -> list[Key]:
    """The overlay's come first."""
    named = dict.fromkeys((*options.overlay, *options.curves))
    return [key for key in named if "/".join(key) not in COLUMNS]


class NumbersReader:
    def __init__(
        self, options: VideoOptions, info: EnvInfo, size: int, warn: Callable[[Warning], None]
    ) -> None:
        self._options, self._info, self._size, self._warn = options, info, size, warn
        self._tracks: list[Track] = []
        self._unknown = keys_to_read(options)
        self._missed: set[Key] = set()
        self._steps = 0
        self._pack = lru_cache(maxsize=1024)(partial(_pack_text, options.font, warn))

    def read(self, step: Step) -> None:
        """For each track, a table of its values and the envs that have any."""
        shown = step.frames if step.has_frame is not None else None
        inputs = step.inputs if step.moved is not None else None
        if self._unknown and shown is not None:
            self._steps += step.moved is not None  # A probe's steps lack the policy's keys.
            self._discover(shown, inputs)
        if self._tracks:
            step.extras = [
                self._read(track, source)
                for track in self._tracks
                if (source := inputs if track.is_chosen else shown) is not None
            ]

    def _read(self, track: Track, source: Values) -> tuple[Track, Array, Array]:
        if (reading := source.reading(track.key)) is None:
            return track, None, None
        values, present = reading
        if reading.has_objects:
            values = np.array([self._pack(str(text)) for text in values])
        table = values if values.ndim == 2 else values.reshape(self._size, -1)
        return track, table if table.shape[1] == track.width else None, present

    def _discover(self, outputs: Values, inputs: Values | None) -> None:
        for key in list(self._unknown):
            is_action = self._info.in_env and key in self._info.action_keys
            is_chosen = is_action or outputs.reading(key) is None
            source = inputs if is_chosen else outputs
            if source is not None and (reading := source.reading(key)) is not None:
                first = reading.values
                is_text = isinstance(first[0], str) and self._argument(key) == "overlay"
                letters = max(1, *(len(str(text)) for text in first)) if is_text else None
                width = TEXT_VALUES if is_text else self._count_values(key, reading)
                self._tracks.append(Track(key, width, is_chosen, letters))
                self._unknown.remove(key)
            elif self._steps >= 2 and key not in self._missed:
                # A policy's key is missing from random steps, so this is no error.
                self._missed.add(key)
                found = {
                    quoted(k) for v in (outputs, inputs) if v is not None for k in v.all_keys()
                }
                self._warn(
                    UserWarning(
                        f"{self._argument(key)} names {quoted(key)}, which is not in the data, so "
                        f"it is empty until it is. The keys are: "
                        f"{', '.join(sorted(found)) or 'none'}.{self._info.info_remedy}"
                    )
                )

    def _count_values(self, key: Key, reading: Reading) -> int:
        values, argument = reading.values, self._argument(key)
        first = values[0]
        is_complex = values.is_complex() if isinstance(values, Tensor) else values.dtype.kind == "c"
        if reading.has_objects or is_complex:
            raise TypeError(
                f"{argument} takes real numbers{' and text' * (argument == 'overlay')}, and "
                f"{quoted(key)} is a {type(first).__name__}. Name a tensor in it, with a tuple as "
                "the key."
            )
        count = len(first.reshape(-1))
        if not 0 < count <= numbers.MAX_VALUES:
            raise ValueError(
                f"{quoted(key)} has {count} values for each env, and {argument} takes 1 to "
                f"{numbers.MAX_VALUES}. Write those that matter under a key of their own."
            )
        return count

    def _argument(self, key: Key) -> str:
        return "curves" if key in self._options.curves else "overlay"


def _pack_text(font: str | None, warn: Callable[[Warning], None], text: str) -> Numbers:
    if (warning := lettering.glyph_warning(text, font)) is not None:
        warn(warning)
    return numbers.pack_text(text)
