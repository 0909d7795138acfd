"""What the wrappers that store episodes have in common."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import gymnasium

from torchrl_video._checks import unnamed
from torchrl_video.adapters.loop.records import RESERVED
from torchrl_video.adapters.loop.writer import EpisodeWriter
from torchrl_video.adapters.rates import step_rate
from torchrl_video.adapters.wrappers.recipes import recipe_in, recipe_of
from torchrl_video.adapters.wrappers.spaces import check_storable, conform, describe_space
from torchrl_video.core.recorder import Stats
from torchrl_video.episode_files.spaces import describe_env


@unnamed
class Storing:
    env: Any

    def _start(self, directory: Any, observations: Any, actions: Any, **options: Any) -> None:
        check_storable(observations, "observation")
        check_storable(actions, "action")
        self._observations, self._actions = observations, actions
        self._writer = writer = EpisodeWriter(directory, **options)
        self._is_dict = isinstance(observations, gymnasium.spaces.Dict) and RESERVED.isdisjoint(
            observations.keys()
        )
        envs = writer._envs
        rate = step_rate(self.env, envs.indices)
        description = describe_env(
            describe_space(observations, () if self._is_dict else ("observation",)),
            describe_space(actions, ("action",)),
            *(recipe_in(self.env, envs.indices) if envs.shape else recipe_of(self.env)),
        )
        writer._allows_steps_after_done = True  # The env does. They belong to no episode.
        writer._order = None
        writer._env_info = replace(writer._env_info, frame_rate=rate, description=description)

    @property
    def stats(self) -> Stats:
        return self._writer.stats

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> None:
        """Store the running episodes as far as they have come, as `EpisodeRecorder.dump` does."""
        self._writer.dump(step=step, wait=wait, split=split)

    def flush(self) -> None:
        """Return once the episodes that have ended are on disk."""
        self._writer.flush()

    def paused(self) -> AbstractContextManager[None]:
        """Store nothing inside the block."""
        return self._writer.paused()

    def close(self, **kwargs: Any) -> None:
        try:
            self._writer.close()
        finally:
            self.env.close(**kwargs)

    def _observed(self, observation: Any, batch: tuple[int, ...] = ()) -> Mapping[str, Any]:
        value = conform(observation, self._observations, batch)
        return value if self._is_dict else {"observation": value}
