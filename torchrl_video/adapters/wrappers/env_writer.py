"""The writers that `RecordEpisodes` drives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_video._warnings import NoPicture
from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.info import Info
from torchrl_video.adapters.loop.writer import EpisodeWriter
from torchrl_video.adapters.rates import step_rate
from torchrl_video.adapters.wrappers.recipes import recipe_in, recipe_of
from torchrl_video.adapters.wrappers.subenvs import Subenvs
from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.core.step import Step
from torchrl_video.core.values import Values
from torchrl_video.episode_files.spaces import Space, describe_env

PICTURE = ("render",)
Render = Callable[[list[int]], Any]

_NO_PICTURE = (
    "With render=True each env that is stored must render an image at every step, and one has "
    "not. Build them all with render_mode='rgb_array', or choose some with env_indices."
)


class EnvWriter(EpisodeWriter):
    """Knows its env, which may have been reset before it was wrapped."""

    def __init__(
        self, env: Any, spaces: tuple[list[Space], list[Space]], directory: Any, **options: Any
    ) -> None:
        super().__init__(directory, **options)
        envs = self._envs
        recipe = recipe_in(env, envs.indices) if envs.shape else recipe_of(env)
        self._order, description = None, describe_env(*spaces, *recipe)
        rate = step_rate(env, envs.indices)
        self._env_info = replace(self._env_info, frame_rate=rate, description=description)
        self._allows_steps_after_done = True  # The env does. They belong to no episode.

    def _refuse_before_reset(self) -> None:
        self._join()

    def _reset_rows(self, mask: Any) -> Array:
        if mask is not None and not self._has_begun:
            self._join()
        return super()._reset_rows(mask)


class RenderingWriter(EnvWriter):
    """Adds a picture to what the envs give. It is rendered only while an episode is being stored.

    Args:
        render: A `Render`, or the `Subenvs` of a batch, which alone show their last pictures if
            they are reset inside a step.
    """

    def __init__(self, render: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._render: Render = render.render if isinstance(render, Subenvs) else render
        self._catcher: Subenvs | None = None
        if self._mode is AutoReset.SAME_STEP:
            if not isinstance(render, Subenvs):
                raise ValueError(
                    "These envs reset themselves where their last picture cannot be rendered. Put "
                    "RecordEpisodes around the single envs, or leave out render=True."
                )
            self._catcher = render
        if (keys := (parsed := self._core.options).in_keys) is not None:
            self._core.options = replace(parsed, in_keys=(*keys, PICTURE))

    def close(self) -> None:
        if self._catcher is not None:
            self._catcher.let_go()
        super().close()

    def _announce_call(self, *state: str) -> None:
        if self._catcher is not None:
            self._catcher.catch(self._envs.indices)
        super()._announce_call(*state)

    def _reset(
        self, first: Values | None, rows: Array, info: Info, options: Sequence[Any] = ()
    ) -> None:
        super()._reset(first and _WithPictures(first, cache(self._pictures)), rows, info, options)

    def _step(self, step: Step, outputs: Values, info: Info, final: Any = None) -> None:
        pictures = cache(self._pictures)

        def with_last(ended: Array, info: Info) -> tuple[Values, Array]:
            values, known = final(ended, info)
            return _WithPictures(values, cache(partial(self._last, ended, pictures))), known

        super()._step(step, _WithPictures(outputs, pictures), info, final and with_last)

    def _pictures(self) -> Tensor:
        try:
            frames = self._render(list(self._envs.indices))
        except NoPicture:
            raise ValueError(_NO_PICTURE) from None
        return torch.as_tensor(host.copy(arrays.take(frames, None, "What render() gives")))

    def _last(self, ended: Array, pictures: Callable[[], Tensor]) -> Tensor:
        """With the pictures from before the reset, for the envs that have ended."""
        assert self._catcher is not None
        indices, done = np.array(self._envs.indices)[ended], np.zeros(self._envs.total, bool)
        done[indices] = True
        caught = self._catcher.last_frames(done)
        if any(caught[index] is None for index in indices):
            raise ValueError(_NO_PICTURE)
        last: Tensor = host.copy(pictures())
        host.put(last, ended, arrays.take(caught, indices.tolist(), "What render() gives"))
        return last


class _WithPictures(Values):
    __slots__ = ("_pictures", "_values")

    def __init__(self, values: Values, pictures: Callable[[], Tensor]) -> None:
        self._values, self._pictures = values, pictures

    def images(self, key: Key) -> Array:
        return self._values.images(key)

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        entries = self._values.entries(wanted, copies)
        return entries | Entries({PICTURE: self._pictures()}) if wanted(PICTURE) else entries

    def all_keys(self) -> list[Key]:
        return [*self._values.all_keys(), PICTURE]
