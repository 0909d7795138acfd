"""Stable-Baselines3's video wrapper."""

import math
import os
from typing import Any

from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from typing_extensions import Unpack

from torchrl_video._checks import whole_number
from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import VecEnvKeywords
from torchrl_video.adapters.wrappers import vec_envs
from torchrl_video.adapters.wrappers.env_recorder import (
    check_render_mode,
    chooses_episodes,
    follows_episodes,
    refuse_batch_options,
    renders,
)
from torchrl_video.adapters.wrappers.filming import Filming
from torchrl_video.adapters.wrappers.subenvs import Subenvs, picture_in
from torchrl_video.core.options import parse_env_indices
from torchrl_video.core.triggers import NextEpisodes, Trigger, parse_trigger
from torchrl_video.scenes.context import before_render, rendered
from torchrl_video.sinks.video.wrapper_schedule import NextClip
from torchrl_video.stores.urls import is_url


@lists_options(VecEnvKeywords)
class VecVideoRecorder(Filming, VecEnvWrapper):
    """Takes the place of Stable-Baselines3's ``VecVideoRecorder``, with the same file names.

    Args:
        record_video_trigger: Says from its number whether a step starts a video; an int is every
            n-th. With ``per_env=True``, each env's next episode is then filmed whole, and
            ``video_length`` is not used. ``keep``, ``episodes`` or ``episode_trigger`` may
            choose the episodes in its place.
        **options: See below. ``in_keys`` films observations, and not what is rendered.
    """

    _HOOKS = "_start_recording", "_stop_recording"

    def __init__(
        self,
        venv: VecEnv,
        video_folder: str | os.PathLike[str],
        record_video_trigger: Trigger | int | None = None,
        video_length: int = 200,
        name_prefix: str = "rl-video",
        **options: Unpack[VecEnvKeywords],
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
        unused = [name for name in ("episode_trigger", "step_trigger") if options.get(name)]
        if unused and not follows_episodes(options):
            raise ValueError(
                f"VecVideoRecorder starts its videos by record_video_trigger, so {unused[0]} would "
                "do nothing. To choose episodes, pass per_env=True with episode_trigger."
            )
        has_choice = chooses_episodes(options) or options.get("episode_trigger") is not None
        if record_video_trigger is None and has_choice and follows_episodes(options):
            record_video_trigger = 1
        if (trigger := parse_trigger("record_video_trigger", record_video_trigger)) is None:
            raise TypeError(
                "record_video_trigger must say at which steps to record, as 1000 does for every "
                "1,000th. To choose episodes instead, pass per_env=True with "
                "episode_trigger or keep."
            )
        self.env, self.record_video_trigger, self.step_id = venv, trigger, 0
        self.video_length = whole_number("video_length", video_length, 1)
        refuse_batch_options(options, "num_envs", "autoreset")
        metadata = venv.metadata = vec_envs.metadata_of(venv)
        self._next_episodes = NextEpisodes()
        self._is_one_picture = (
            renders(options)
            and not (follows_episodes(options) or options.get("env_indices") is not None)
            and vec_envs.overrides(venv, "render")
        )
        if self._is_one_picture:
            options["env_indices"] = [0]
        if follows_episodes(options):
            options.setdefault("episode_trigger", self._next_episodes)
        else:
            count = len(parse_env_indices(options.get("env_indices")) or range(venv.num_envs))
            options.setdefault("grid_cols", math.ceil(count / math.ceil(math.sqrt(count))))
        self._start_filming(
            *(video_folder, name_prefix, metadata.get("render_fps") or 30, venv.action_space),
            {**options, "num_envs": venv.num_envs, "autoreset": "same_step"},
        )
        self._actions: Any = None
        self._is_monitored = vec_envs.has_subenvs(venv) and all(venv.env_is_wrapped(Monitor))
        is_plain = renders(options) and not vec_envs.overrides(venv, "get_images")
        self._subenvs = Subenvs.of(venv.unwrapped) if is_plain else None
        self._catcher = self._subenvs if self._recorder.renders_final_frames else None
        if self._subenvs is None:
            self._recorder.warn_of_lost_last_frames()

    def reset(self) -> Any:
        (recorder := self._recorder).before_reset(None)
        if self._catcher is not None:
            self._catcher.catch([])
        observation, _ = first = vec_envs.reset(self.venv)
        frames, switch = self._frame_source(observation), self._ask_trigger()
        is_shown = switch is not None or not recorder.follows_library
        recorder.take_reset(frames, None, first, self._switch(switch), is_shown)
        if self._is_hooked:
            self._call_hooks(switch, frames)
        return observation

    def step_async(self, actions: Any) -> None:
        self._actions = actions
        self._recorder.before_step()
        if self._catcher is not None:
            self._catcher.catch(self._recorder.may_end_clips())
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        recorder = self._recorder
        observation, rewards, dones, infos = result = self.venv.step_wait()
        if self._is_monitored and dones.any():
            dones = dones.copy()
            dones[[n for n in dones.nonzero()[0].tolist() if self._goes_on(n, infos[n])]] = False
        final = None if self._catcher is None else self._catcher.last_frames(dones)
        last = vec_envs.last_observations(infos)
        if recorder.wants_final_frames and recorder.films_observations:
            final = last
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        self.step_id += 1
        switch = None if recorder.follows_library and self.recording else self._ask_trigger()
        frames = self._frame_source(observation)
        step = observation, rewards, *vec_envs.outcome(self.venv, dones, infos)
        recorder.take_step(self._actions, frames, step, self._switch(switch), final, last)
        if self._is_hooked:
            self._call_hooks(switch, frames)
        return result

    def close(self) -> None:
        if getattr(self.venv.unwrapped, "waiting", False):  # Its workers owe a step.
            self.step_wait()
        if self._catcher is not None:
            self._catcher.let_go()
        self._finish(self.venv.close)

    def _start_recording(self) -> None:
        self._begin_video(self._planned or self._named())

    def _stop_recording(self) -> None:
        self._end_video()

    def _call_start_hook(self, name: str) -> None:
        self._name_video(name)
        self._start_recording()

    def _name_video(self, name: str | None) -> None:
        self.video_name = f"{name}.mp4"
        if not is_url(self.video_folder):  # A store gives it another name.
            self.video_path = os.path.join(self.video_folder, self.video_name)

    def _goes_on(self, index: int, info: dict[str, Any]) -> bool:
        """Whether an env that is done has only lost a life, and its Monitor counts on."""
        has_ended = "episode" in info or info.get("TimeLimit.truncated")
        return not has_ended and bool(self.unwrapped.get_attr("rewards", index)[0])

    def _video_enabled(self) -> bool:
        return self.record_video_trigger(self.step_id)

    def _ask_trigger(self) -> NextClip | None:
        if not self._video_enabled():
            return None
        if self._recorder.follows_library:
            return self._named()
        self._next_episodes.arm()
        return None

    def _named(self) -> NextClip:
        name = f"{self.name_prefix}-step-{self.step_id}-to-step-{self.step_id + self.video_length}"
        self._name_video(name)
        return NextClip(name, self.video_length + 1)

    def _frame_source(self, observation: Any) -> Any:
        return self._recorder.source(self.venv, observation, self._render)

    def _render(self, indices: list[int]) -> Any:
        if self._is_one_picture:
            return [picture_in(rendered(self.venv))]
        if self._subenvs is not None:
            return self._subenvs.render(indices)
        before_render(self.venv)
        images = self.venv.get_images()
        return [picture_in(images[index]) for index in indices]
