"""The frames and the info of one call, as the `Values` of the watched envs."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.info import Info
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import Mask, any_of
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.readings import Reading
from torchrl_video.core.values import Values

DEFAULT_KEYS = (("pixels",),)


class Setting(NamedTuple):
    """What all calls of one loop have in common.

    Attributes:
        is_lazy: A function that gives frames is called only by `Frames.render`.
    """

    envs: EnvSelection
    keys: tuple[Key, ...]
    is_lazy: bool


class Frames(Values):
    """Of an array, a dict of arrays, an item for each env, or a function that gives such."""

    __slots__ = ("_found", "_info", "_setting", "_source", "_thread", "present")

    def __init__(self, setting: Setting, source: Any, info: Info) -> None:
        self._setting, self._source, self._info = setting, source, info
        self._found: dict[Key, Array] = {}
        self.present = None
        self._thread = threading.get_ident()

    def reading(self, key: Key) -> Reading | None:
        return self._info.reading(key)

    def all_keys(self) -> list[Key]:
        return self._info.all_keys()

    def images(self, key: Key) -> Array:
        if not self._found:
            if self._setting.is_lazy and callable(self._source):
                return None
            self._found = self.fetch(self._setting.envs.everyone)
        return self._found[key]

    def render(self, rows: Mask) -> None:
        # A graphics context belongs to the thread that steps the env.
        if self._thread != threading.get_ident() or not callable(self._source):
            return
        if not self._found:
            self._found = self.fetch(rows)
        elif self.present is not None and any_of(missing := rows & ~self.present):
            rows = self.present | missing
            self._found = arrays.interleave(
                self._found, self.present[rows], lambda: self.fetch(missing)
            )
        else:
            return
        self.present = rows.copy() if 0 in rows.tobytes() else None

    def fetch(self, rows: Mask) -> dict[Key, Array]:
        """Each camera's images of these rows."""
        envs, source = self._setting.envs, self._source
        indices: Any = envs.indices
        if 0 in rows.tobytes():
            indices = [indices[row] for row in rows.nonzero()[0].tolist()]
        if not callable(source):
            batch = source if envs.shape else [source]
            return {
                key: self._camera(batch, key, indices, envs.total) for key in self._setting.keys
            }
        given = source(list(indices))
        return {key: self._camera(given, key, None, len(indices)) for key in self._setting.keys}

    def _camera(self, batch: Any, key: Key, indices: Any, count: int) -> Array:
        if arrays.is_per_env(batch) and indices is not None:
            batch, indices, count = [batch[index] for index in indices], None, len(indices)
        one = batch[0] if arrays.is_per_env(batch) and len(batch) else batch
        if one is None:
            raise TypeError(
                "The frames are None. An env that renders gives that unless it was built with "
                "render_mode='rgb_array'."
            )
        if isinstance(one, Mapping):
            for cameras in batch if arrays.is_per_env(batch) else [batch]:
                if arrays.lookup(cameras, key) is None:
                    names = ", ".join(quoted(name) for name, _ in arrays.leaves(cameras or {}))
                    raise KeyError(
                        f"There are no frames under {quoted(key)}. The keys are: {names}. Name the "
                        "cameras in in_keys."
                    )
            batch = arrays.lookup(batch, key)
        elif len(self._setting.keys) > 1:
            raise TypeError(
                f"For several cameras, frames must be a dict, not a {type(one).__name__}."
            )
        if len(batch) != count:
            raise ValueError(
                f"There are frames for {len(batch)} envs, where {count} were expected. A function "
                "must give a frame for each index in its list, and an array one for every env."
            )
        return arrays.fit_for_torch(arrays.take(batch, indices, "frames"))


class FinalFrames(Frames):
    """Has the last frames of the envs in ``rows``, which have already begun another episode."""

    __slots__ = ("_ended", "_final", "_others")

    def __init__(self, others: Frames, final: Any, rows: Mask, info: Info) -> None:
        super().__init__(others._setting, others._source, info)
        self._others, self._final, self._ended = others, Frames(others._setting, final, info), rows

    def fetch(self, rows: Mask) -> dict[Key, Array]:
        final, others = rows & self._ended, rows & ~self._ended
        if not any_of(final):
            return self._others.fetch(others)
        found = self._final.fetch(final)
        if not any_of(others):
            return found
        return arrays.interleave(found, final[rows], lambda: self._others.fetch(others))
