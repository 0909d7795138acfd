"""The Gymnasium wrapper that stores episodes."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from torchrl_video.adapters.loop.arrays import is_per_env
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.info import with_seeds
from torchrl_video.adapters.loop.records import RESERVED
from torchrl_video.adapters.loop.writer import EpisodeWriter
from torchrl_video.adapters.wrappers import inner
from torchrl_video.adapters.wrappers.gymnasium_video import (
    autoreset_of,
    final_observation,
    reset_mask,
)
from torchrl_video.adapters.wrappers.spaces import check_storable, conform, describe_space
from torchrl_video.episode_files.spaces import describe_env


class _Storing:
    env: Any

    def _start(self, directory: Any, observations: Any, actions: Any, **options: Any) -> None:
        check_storable(observations, "observation")
        check_storable(actions, "action")
        self._observations, self._actions = observations, actions
        self._writer = writer = EpisodeWriter(directory, **options)
        self._is_dict = isinstance(observations, gymnasium.spaces.Dict) and RESERVED.isdisjoint(
            observations.keys()
        )
        description = describe_env(
            getattr(self.env, "spec", None),
            describe_space(observations, () if self._is_dict else ("observation",)),
            describe_space(actions, ("action",)),
        )
        rate = self.env.metadata.get("render_fps")
        writer._env_info = replace(writer._env_info, frame_rate=rate, description=description)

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


class RecordEpisodes(_Storing, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Stores the episodes of a Gymnasium env, or of a vector env, for an `EpisodeDataset`.

    The entries of a ``Dict`` observation keep their names, and any other observation is stored as
    ``"observation"``. The members of a ``Tuple`` are named ``"0"``, ``"1"`` and so on.

    Args:
        **options: Those of `EpisodeWriter`.
    """

    def __new__(cls, env: Any = None, directory: Any = None, **options: Any) -> Any:
        is_vector = isinstance(env, VectorEnv)
        return (
            _RecordVectorEpisodes(env, directory, **options) if is_vector else super().__new__(cls)
        )

    def __init__(self, env: Any, directory: str | os.PathLike[str], **options: Any) -> None:
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, directory=directory, **options)
        gymnasium.Wrapper.__init__(self, env)
        if inner.resets_itself(env):
            options.setdefault("autoreset", AutoReset.NEXT_STEP)
        self._start(directory, env.observation_space, env.action_space, **options)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._writer._announce_call()
        observation, info = self.env.reset(seed=seed, options=options)
        self._writer.reset(self._observed(observation), info=with_seeds(info, seed, None))
        return observation, info

    def step(self, action: Any) -> Any:
        taken = conform(action, self._actions)  # The env may clip it in place.
        self._writer._announce_call()
        observation, *signals, info = result = self.env.step(action)
        self._writer.step(taken, self._observed(observation), *signals, info=info)
        return result


class _RecordVectorEpisodes(_Storing, VectorWrapper):
    def __init__(self, env: Any, directory: str | os.PathLike[str], **options: Any) -> None:
        VectorWrapper.__init__(self, env)
        self._mode = AutoReset.parse(options.pop("autoreset", None) or autoreset_of(env))
        spaces = env.single_observation_space, env.single_action_space
        self._start(directory, *spaces, num_envs=env.num_envs, autoreset=self._mode, **options)
        self._batch = (env.num_envs,)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask = reset_mask(options, self.num_envs)
        self._writer._announce_call()
        observation, info = self.env.reset(seed=seed, options=options)
        self._writer.reset(
            self._observed(observation, self._batch),
            mask,
            info=with_seeds(info, seed, self.num_envs),
        )
        return observation, info

    def step(self, actions: Any) -> Any:
        taken = conform(actions, self._actions, self._batch)
        self._writer._announce_call()
        observation, *signals, info = result = self.env.step(actions)
        final: Any = final_observation(info) if self._mode is AutoReset.SAME_STEP else None
        if is_per_env(final) and not isinstance(final, tuple):
            final = [None if item is None else self._observed(item) for item in final]
        elif final is not None:
            final = self._observed(final, self._batch)
        observed = self._observed(observation, self._batch)
        self._writer.step(taken, observed, *signals, info=info, final_observation=final)
        return result
