"""What `RecordEpisodes` gives for Stable-Baselines3's ``VecEnv``, under the same name."""

import os
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from torchrl_video.adapters.wrappers import vec_envs
from torchrl_video.adapters.wrappers.env_recorder import refuse_batch_options
from torchrl_video.adapters.wrappers.spaces import conform
from torchrl_video.adapters.wrappers.storing import Storing
from torchrl_video.adapters.wrappers.subenvs import Subenvs
from torchrl_video.episode_files.spaces import describe_options


class RecordEpisodes(Storing, VecEnvWrapper):
    def __init__(self, env: VecEnv, directory: str | os.PathLike[str], **options: Any) -> None:
        VecEnvWrapper.__init__(self, env)
        refuse_batch_options(options, "num_envs", "autoreset")
        self.env, self._batch = env, (env.num_envs,)
        spaces = env.observation_space, env.action_space
        self._start(directory, *spaces, num_envs=env.num_envs, autoreset="same_step", **options)
        self._taken: Any = None

    def reset(self) -> Any:
        given = [*map(describe_options, vec_envs.next_options(self.venv))]
        self._recorder._announce_call()
        observation, infos = vec_envs.reset(self.venv)
        self._recorder.reset(self._observed(observation, self._batch), info=infos, options=given)
        return observation

    def step_async(self, actions: Any) -> None:
        self._taken = conform(actions, self._actions, self._batch)
        self._recorder._announce_call()
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observation, rewards, dones, infos = result = self.venv.step_wait()
        terminated, truncated, info = vec_envs.outcome(self.venv, dones, infos)
        last = vec_envs.last_observations(infos)
        final = [None if own is None else self._observed(own) for own in last]
        self._recorder.step(
            *(
                self._taken,
                self._observed(observation, self._batch),
                rewards,
                terminated,
                truncated,
            ),
            info=info,
            final_observation=final if any(dones) else None,
        )
        return result

    def _renderer(self) -> Subenvs | None:
        is_plain = not vec_envs.overrides(self.venv, "get_images")
        return Subenvs.of(self.unwrapped) if is_plain else None
