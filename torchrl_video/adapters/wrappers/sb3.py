"""Stable-Baselines3's video wrapper."""

import math
import os
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
)

from torchrl_video._checks import text, whole_number
from torchrl_video.adapters.loop.info import with_seeds
from torchrl_video.adapters.wrappers.filming import (
    EnvRecorder,
    Filming,
    check_render_mode,
    follows_episodes,
    renders,
)
from torchrl_video.adapters.wrappers.subenvs import catching_last_frames
from torchrl_video.core.options import parse_env_indices
from torchrl_video.core.triggers import NextEpisodes, Trigger, parse_trigger
from torchrl_video.scenes.context import before_render, rendered
from torchrl_video.sinks.video.wrapper_schedule import NextClip
from torchrl_video.stores.urls import absolute, is_url


class VecVideoRecorder(Filming, VecEnvWrapper):
    """Takes the place of Stable-Baselines3's ``VecVideoRecorder``, and writes the same files.

    Args:
        **options: As for `RecordVideo`. With ``per_env=True``, each step at which the trigger
            fires has every env's next episode filmed whole, and ``video_length`` is not used.
    """

    def __init__(
        self,
        venv: VecEnv,
        video_folder: str | os.PathLike[str],
        record_video_trigger: Trigger | int,
        video_length: int = 200,
        name_prefix: str = "rl-video",
        **options: Any,
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"VecVideoRecorder wraps a VecEnv, not a {type(venv).__name__}. For a Gymnasium "
                "env, use RecordVideo or RecordVectorVideo."
            )
        VecEnvWrapper.__init__(self, venv)
        self._normalizer = unwrap_vec_normalize(venv)
        if renders(options):
            check_render_mode(venv.render_mode)
        if (trigger := parse_trigger("record_video_trigger", record_video_trigger)) is None:
            raise TypeError("record_video_trigger must say at which steps to record, got None.")
        self.env, self.record_video_trigger, self.step_id = venv, trigger, 0
        self.video_folder = absolute(video_folder)
        self.video_length = whole_number("video_length", video_length, 1)
        self.name_prefix = text("name_prefix", name_prefix)
        self._base = venv.unwrapped
        self._has_subenvs = isinstance(self._base, DummyVecEnv | SubprocVecEnv)
        metadata = (
            self._base.get_attr("metadata", 0)[0] if self._has_subenvs else self._base.metadata
        )
        rate: Any = metadata.get("render_fps") or 30
        self.frames_per_sec = options.get("fps") or rate
        self._next_episodes = NextEpisodes()
        if follows_episodes(options):
            options.setdefault("episode_trigger", self._next_episodes)
        else:
            count = len(parse_env_indices(options.get("env_indices")) or range(venv.num_envs))
            options.setdefault("grid_cols", math.ceil(count / math.ceil(math.sqrt(count))))
        self._recorder = EnvRecorder(
            *(video_folder, name_prefix, rate, venv.action_space),
            num_envs=venv.num_envs,
            autoreset="same_step",
            **options,
        )
        self._actions: Any = None
        self._is_monitored = self._has_subenvs and all(venv.env_is_wrapped(Monitor))
        if not isinstance(self._base, DummyVecEnv):
            self._recorder.warn_of_lost_last_frames()

    def reset(self) -> Any:
        self._recorder.before_reset(None)
        seeds = list(self._base._seeds)  # The reset uses them up.
        observation, switch = self.venv.reset(), self._ask_trigger()
        infos = with_seeds(self._base.reset_infos, seeds, self.num_envs)
        is_shown = switch is not None or not self._recorder.follows_library
        self._recorder.take_reset(
            self._frames(observation), None, (observation, infos), switch, is_shown
        )
        return observation

    def step_async(self, actions: Any) -> None:
        self._actions = actions
        self._recorder.before_step()
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        recorder, final = self._recorder, None
        if recorder.renders_final_frames and isinstance(self._base, DummyVecEnv):
            with catching_last_frames(self._base.envs, recorder.may_end_clips()) as final:
                result = self.venv.step_wait()
        else:
            result = self.venv.step_wait()
        observation, rewards, dones, infos = result
        if self._is_monitored and dones.any():
            dones = dones.copy()
            dones[[n for n in dones.nonzero()[0].tolist() if self._goes_on(n, infos[n])]] = False
        last = [info.get("terminal_observation") for info in infos]
        if recorder.wants_final_frames and recorder.films_observations:
            final = last
        truncated = dones & np.array(
            [info.get("TimeLimit.truncated", False) for info in infos], bool
        )
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        self.step_id += 1
        switch = None if recorder.follows_library and self.recording else self._ask_trigger()
        if dones.any():  # As Gymnasium has them.
            infos = [
                {**first, "final_info": info} if is_done else info
                for info, first, is_done in zip(infos, self._base.reset_infos, dones, strict=True)
            ]
        step = (observation, rewards, dones & ~truncated, truncated, infos)
        recorder.take_step(self._actions, self._frames(observation), step, switch, final, last)
        return result

    def close(self) -> None:
        self._recorder.finish(self.venv.close)

    def _goes_on(self, index: int, info: dict[str, Any]) -> bool:
        """Whether an env that is done has only lost a life, and its Monitor counts on."""
        has_ended = "episode" in info or info.get("TimeLimit.truncated")
        return not has_ended and bool(self._base.get_attr("rewards", index)[0])

    def _ask_trigger(self) -> NextClip | None:
        if not self.record_video_trigger(self.step_id):
            return None
        if not self._recorder.follows_library:
            self._next_episodes.arm()
            return None
        name = f"{self.name_prefix}-step-{self.step_id}-to-step-{self.step_id + self.video_length}"
        self.video_name = f"{name}.mp4"
        if not is_url(self.video_folder):  # A store gives it another name.
            self.video_path = os.path.join(self.video_folder, self.video_name)
        return NextClip(name, self.video_length + 1)

    def _frames(self, observation: Any) -> Any:
        return self._recorder.source(self.venv, observation, self._render)

    def _render(self, indices: list[int]) -> Any:
        is_some = self._has_subenvs and len(indices) < self.num_envs
        if is_some and isinstance(self._base, DummyVecEnv):
            return [rendered(self._base.envs[index]) for index in indices]
        if is_some:
            return self.venv.env_method("render", indices=indices)
        before_render(self.venv)
        images = self.venv.get_images()
        return [images[index] for index in indices]
