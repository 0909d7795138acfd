"""What the wrappers that store episodes have in common."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from torchrl_video._checks import unnamed
from torchrl_video.adapters.loop.controls import Controls
from torchrl_video.adapters.loop.records import RESERVED
from torchrl_video.adapters.wrappers.env_writer import PICTURE, EnvWriter, Render, RenderingWriter
from torchrl_video.adapters.wrappers.spaces import check_storable, conform, describe_space
from torchrl_video.adapters.wrappers.subenvs import Subenvs


@unnamed
class Storing(Controls):
    env: Any
    _recorder: EnvWriter

    def _start(
        self, directory: Any, observations: Any, actions: Any, render: bool = False, **options: Any
    ) -> None:
        check_storable(observations, "observation")
        check_storable(actions, "action")
        self._observations, self._actions = observations, actions
        self._is_dict = isinstance(observations, gymnasium.spaces.Dict) and RESERVED.isdisjoint(
            observations.keys()
        )
        spaces = (
            [*describe_space(observations, () if self._is_dict else ("observation",))],
            [*describe_space(actions, ("action",))],
        )
        if render is False:
            self._recorder = EnvWriter(self.env, spaces, directory, **options)
        else:
            self._check_rendering(render)
            self._recorder = RenderingWriter(
                self._renderer(), self.env, spaces, directory, **options
            )

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> None:
        """Store the running episodes as far as they have come, as `EpisodeRecorder.dump` does."""
        self._recorder.dump(step=step, wait=wait, split=split)

    def discard(self, mask: Any = None) -> None:
        """Throw away the running episodes, as `EpisodeWriter.discard` does."""
        self._recorder.discard(mask)

    def close(self, **kwargs: Any) -> None:
        try:
            self._recorder.close()
        finally:
            self.env.close(**kwargs)

    def _renderer(self) -> Render | Subenvs | None:
        raise NotImplementedError

    def _check_rendering(self, render: Any) -> None:
        if render is not True:
            raise TypeError(f"render must be True or False, got {render!r}.")
        mode = self.env.render_mode or self.env.unwrapped.render_mode
        if mode in (None, "human", "ansi") or mode.endswith("_list"):
            raise ValueError(
                f"render=True needs an image from each render(), and the env has render_mode="
                f"{mode!r}. Build it with render_mode='rgb_array'."
            )
        if self._is_dict and PICTURE[0] in self._observations.spaces:
            raise ValueError(
                "The observation has an entry 'render', which render=True needs for its pictures. "
                "Rename it, or leave out render=True."
            )

    def _observed(self, observation: Any, batch: tuple[int, ...] = ()) -> Mapping[str, Any]:
        value = conform(observation, self._observations, batch)
        return value if self._is_dict else {"observation": value}
