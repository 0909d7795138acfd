"""What `RecordEpisodes` gives for a vector env, under the same name."""

import os
from functools import partial
from typing import Any

from gymnasium.vector import VectorWrapper

from torchrl_video.adapters.loop.arrays import is_per_env
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.wrappers.env_recorder import refuse_batch_options
from torchrl_video.adapters.wrappers.env_writer import Render
from torchrl_video.adapters.wrappers.spaces import conform
from torchrl_video.adapters.wrappers.storing import Storing
from torchrl_video.adapters.wrappers.subenvs import Subenvs
from torchrl_video.adapters.wrappers.vectors import (
    autoreset_of,
    final_observation,
    options_of,
    render_batch,
    reset_mask,
    seeds_of,
    subenvs_of,
)
from torchrl_video.episode_files.spaces import describe_options


class RecordEpisodes(Storing, VectorWrapper):
    def __init__(self, env: Any, directory: str | os.PathLike[str], **options: Any) -> None:
        VectorWrapper.__init__(self, env)
        refuse_batch_options(options, "num_envs")
        self._mode = AutoReset.parse(options.pop("autoreset", None) or autoreset_of(env))
        spaces = env.single_observation_space, env.single_action_space
        self._start(directory, *spaces, num_envs=env.num_envs, autoreset=self._mode, **options)
        self._batch = (env.num_envs,)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask, given = reset_mask(self.env, options), describe_options(options_of(self.env, options))
        self._recorder._announce_call()
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorder.reset(
            self._observed(observation, self._batch),
            mask,
            info=info,
            seed=seeds_of(self.env, seed),
            options=given,
        )
        return observation, info

    def step(self, actions: Any) -> Any:
        taken = conform(actions, self._actions, self._batch)
        self._recorder._announce_call()
        observation, *signals, info = result = self.env.step(actions)
        final: Any = final_observation(info) if self._mode is AutoReset.SAME_STEP else None
        if is_per_env(final) and not isinstance(final, tuple):
            final = [None if item is None else self._observed(item) for item in final]
        elif final is not None:
            final = self._observed(final, self._batch)
        observed = self._observed(observation, self._batch)
        self._recorder.step(taken, observed, *signals, info=info, final_observation=final)
        return result

    def _renderer(self) -> Render | Subenvs:
        return subenvs_of(self.env) or partial(render_batch, self.env)
