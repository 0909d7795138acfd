"""The Gymnasium wrapper that stores episodes."""

import os
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv
from typing_extensions import Unpack

from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import EpisodeKeywords
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.wrappers import inner, vector_episodes
from torchrl_video.adapters.wrappers.env_writer import Render
from torchrl_video.adapters.wrappers.spaces import conform
from torchrl_video.adapters.wrappers.storing import Storing
from torchrl_video.adapters.wrappers.subenvs import picture_in
from torchrl_video.compat.modules import is_a
from torchrl_video.episode_files.spaces import describe_options
from torchrl_video.scenes.context import rendered


@lists_options(EpisodeKeywords)
class RecordEpisodes(Storing, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Stores the episodes of a Gymnasium env, a vector env or a ``VecEnv``, as a dataset.

    The entries of a ``Dict`` observation keep their names, and any other observation is stored as
    ``"observation"``. The members of a ``Tuple`` are named ``"0"``, ``"1"`` and so on.

    Args:
        render: Also store what ``render()`` gives, as ``"render"``, beside the observation.
    """

    def __new__(
        cls,
        env: Any = None,
        directory: Any = None,
        *,
        render: bool = False,
        **options: Unpack[EpisodeKeywords],
    ) -> Any:
        if isinstance(env, VectorEnv):
            return vector_episodes.RecordEpisodes(env, directory, render=render, **options)
        if is_a(env, "stable_baselines3.common.vec_env.VecEnv"):
            from torchrl_video.adapters.wrappers import sb3_episodes  # Its caller has the library.

            return sb3_episodes.RecordEpisodes(env, directory, render=render, **options)
        return super().__new__(cls)

    def __init__(
        self,
        env: Any,
        directory: str | os.PathLike[str],
        *,
        render: bool = False,
        **options: Unpack[EpisodeKeywords],
    ) -> None:
        given: dict[str, Any] = {"render": render, **options}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, directory=directory, **given)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                "RecordEpisodes wraps a Gymnasium env, a vector env or a VecEnv, not a "
                f"{type(env).__name__}. For others, use EpisodeWriter or EpisodeRecorder."
            )
        gymnasium.Wrapper.__init__(self, env)
        if inner.resets_itself(env):
            given.setdefault("autoreset", AutoReset.NEXT_STEP)
        self._start(directory, env.observation_space, env.action_space, **given)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        given = describe_options(options)  # The env may change them.
        self._recorder._announce_call()
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorder.reset(self._observed(observation), info=info, seed=seed, options=given)
        return observation, info

    def step(self, action: Any) -> Any:
        taken = conform(action, self._actions)  # The env may clip it in place.
        self._recorder._announce_call()
        observation, *signals, info = result = self.env.step(action)
        self._recorder.step(taken, self._observed(observation), *signals, info=info)
        return result

    def _renderer(self) -> Render:
        return partial(_render_one, self.env)


def _render_one(env: Any, indices: list[int]) -> list[Any]:
    return [picture_in(rendered(env))]
