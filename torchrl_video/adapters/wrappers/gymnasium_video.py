"""Gymnasium's two video wrappers."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from types import GenericAlias
from typing import Any

import gymnasium
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorWrapper
from typing_extensions import Unpack

from torchrl_video._checks import text, unnamed, whole_number
from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import GymnasiumKeywords
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.info import with_seeds
from torchrl_video.adapters.wrappers import inner, vectors
from torchrl_video.adapters.wrappers.env_recorder import (
    check_render_mode,
    chooses_episodes,
    follows_episodes,
    refuse_batch_options,
    renders,
)
from torchrl_video.adapters.wrappers.filming import Filming
from torchrl_video.adapters.wrappers.subenvs import picture_in
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.triggers import Trigger, parse_trigger
from torchrl_video.scenes.context import rendered
from torchrl_video.sinks.video.wrapper_schedule import NextClip


def _is_cube_or_thousandth(episode: int) -> bool:
    return round(episode ** (1 / 3)) ** 3 == episode if episode < 1000 else episode % 1000 == 0


class LastFlags:
    """Keeps done flags for one step, in which time those on a device reach the host."""

    def __init__(self) -> None:
        self._arrived: list[bool] = []
        self._transfer: Transfer[list[bool]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LastFlags, ()

    def swap(self, flags: Sequence[Any]) -> bool:
        """Return whether any was set in the step before."""
        was_set = self.forget()
        self._transfer = self._transfer or Transfer(lambda found, new: found.append(any(new)))
        self._transfer.put(self._arrived, flags)
        self._transfer.poll()
        return was_set

    def forget(self) -> bool:
        if self._transfer is not None:
            self._transfer.drain()
        return bool(self._arrived) and self._arrived.pop()


@unnamed
class _Schedule(Filming):
    """Gymnasium's rules for when a video begins and ends, and its attributes."""

    _HOOKS = "start_recording", "stop_recording"
    env: Any

    def __class_getitem__(cls, types: Any) -> Any:
        return GenericAlias(cls, types)

    def _start(
        self,
        video_folder: str | os.PathLike[str],
        episode_trigger: Trigger | int | None,
        step_trigger: Trigger | int | None,
        video_length: float,
        name_prefix: str,
        action_space: Any,
        options: dict[str, Any],
        **about: Any,
    ) -> None:
        if episode_trigger is None and step_trigger is None and not chooses_episodes(options):
            episode_trigger = _is_cube_or_thousandth
        self.episode_trigger = parse_trigger("episode_trigger", episode_trigger)
        self.step_trigger = parse_trigger("step_trigger", step_trigger)
        length = 0 if video_length == math.inf else whole_number("video_length", video_length, 0)
        self.video_length = length or math.inf
        # ManiSkill states its rate only as control_freq.
        rate = self.env.metadata.get("render_fps") or getattr(
            self.env.unwrapped, "control_freq", 30
        )
        self.episode_id = self.step_id = -1
        self.render_history: list[Any] = []
        if follows_episodes(options):
            options |= {
                "episode_trigger": episode_trigger,
                "step_trigger": step_trigger,
                "video_length": length,
            }
        self._start_filming(video_folder, name_prefix, rate, action_space, options, **about)

    def start_recording(self, video_name: str) -> None:
        """End the open video, and begin one of this name at the next frame."""
        episode = None if self._planned is None else self._planned.episode
        self._begin_video(self._named(text("video_name", video_name), episode))

    def stop_recording(self) -> None:
        """End the open video, and return once its file is there."""
        self._end_video()

    def _call_start_hook(self, name: str) -> None:
        self.start_recording(name)

    def _named(self, name: str, episode: int | None = None) -> NextClip:
        frames = None if self.video_length == math.inf else int(self.video_length) + 1
        return NextClip(name, frames, episode)

    def _next_episode(self) -> NextClip | None:
        self.episode_id = number = self.episode_id + 1
        if not self._recorder.follows_library:
            return None
        if self.episode_trigger is not None and self.episode_trigger(number):
            return self._named(f"{self.name_prefix}-episode-{number}", number)
        return NextClip() if self.video_length == math.inf else None

    def _next_step(self) -> NextClip | None:
        self.step_id += 1
        if (
            self.step_trigger is not None
            and self._recorder.follows_library
            and self.step_trigger(self.step_id)
        ):
            return self._named(f"{self.name_prefix}-step-{self.step_id}")
        return None


@lists_options(GymnasiumKeywords)
class RecordVideo(_Schedule, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Takes the place of ``gymnasium.wrappers.RecordVideo``, with the same file names.

    Frames are encoded in another process as they come, and ``video_folder`` is a run folder.

    Args:
        episode_trigger: Says from its number whether to film an episode; an int is every n-th.
            Without any trigger, episodes 0, 1, 8, 27 and so on are filmed.
        step_trigger: Says from its number whether a step starts a video; an int is every n-th.
        video_length: The steps in a video. With 0 it lasts until its episode ends.
        disable_logger: Has no effect, as there is no progress bar.
        gc_trigger: Has no effect, as no frames are held.
        **options: See below. ``in_keys`` films observations, and not what is rendered. With
            ``per_env``, ``keep`` or ``episodes``, clips follow episodes as a `Recorder`'s do.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        video_folder: str | os.PathLike[str],
        episode_trigger: Trigger | int | None = None,
        step_trigger: Trigger | int | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: float | None = None,
        disable_logger: bool = True,
        gc_trigger: Callable[[int], bool] | None = None,
        **options: Unpack[GymnasiumKeywords],
    ) -> None:
        arguments = {
            "video_folder": video_folder,
            "episode_trigger": episode_trigger,
            "step_trigger": step_trigger,
            "video_length": video_length,
            "name_prefix": name_prefix,
            "fps": fps,
            "disable_logger": disable_logger,
            "gc_trigger": gc_trigger,
        }
        # Gymnasium copies an env's spec freely, which a logger may not survive.
        copyable = {name: value for name, value in options.items() if name != "logger"}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments, **copyable)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"RecordVideo wraps a single Gymnasium env, not a {type(env).__name__}. Pass what "
                "gymnasium.make returns; or use RecordVectorVideo for a vector env, "
                "VecVideoRecorder for a VecEnv, and VideoRecorder for TorchRL."
            )
        gymnasium.Wrapper.__init__(self, env)
        if renders(options):
            check_render_mode(env.render_mode, allows_lists=True)
        self._resets_itself, self._splits_games = inner.resets_itself(env), inner.splits_games(env)
        if self._resets_itself:
            options.setdefault("autoreset", AutoReset.NEXT_STEP)
        refuse_batch_options(options, "num_envs")
        count = getattr(env.unwrapped, "num_envs", 1)  # As in Isaac Lab and ManiSkill.
        self._start(
            *(video_folder, episode_trigger, step_trigger, video_length, name_prefix),
            getattr(env, "action_space", gymnasium.Space()),
            {**options, "fps": fps},
            hidden_envs=count if isinstance(count, int) else 1,
        )
        self.disable_logger, self.gc_trigger = disable_logger, gc_trigger
        self._is_running: bool | None = None  # The episode, or the game, if that is known.
        self._latest: list[Any] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        recorder = self._recorder
        goes_on = self._splits_games and self._is_running and not inner.is_game_over(self.env)
        recorder.before_reset(None)
        observation, info = self.env.reset(seed=seed, options=options)
        self.render_history = []
        frames = self._frame_source(observation)
        switch = None if goes_on else self._next_episode()
        if goes_on:
            recorder.take_step(None, frames, (observation, 0.0, False, False, info), None)
        else:
            first = observation, with_seeds(info, seed, None)
            recorder.take_reset(frames, None, first, self._switch(switch))
        self._is_running = True
        if self._is_hooked:
            self._call_hooks(switch, frames)
        return observation, info

    def step(self, action: Any) -> Any:
        (recorder := self._recorder).before_step()
        result = self.env.step(action)
        frames = recorder.source(self.env, result[0], self._render)
        observation, reward, terminated, truncated, info = result
        if self._splits_games:
            terminated = terminated and inner.has_report(info)
        switch = self._next_episode() if self._resets_itself and self._is_running is False else None
        if self._resets_itself or self._splits_games:
            self._is_running = not (terminated or truncated)
        seen = observation, reward, terminated, truncated, info
        switch = self._next_step() or switch
        recorder.take_step(action, frames, seen, switch and self._switch(switch))
        if self._is_hooked:
            self._call_hooks(switch, frames)
        return result

    def render(self) -> Any:
        unread, self.render_history = self.render_history, []
        if isinstance(frames := rendered(self.env), list):
            self._latest = frames[-1:] or self._latest
            return [*unread, *frames]
        return frames

    def close(self) -> None:
        self._finish(self.env.close)

    def _frame_source(self, observation: Any) -> Any:
        return self._recorder.source(self.env, observation, self._render)

    def _render(self, indices: list[int]) -> list[Any]:
        if not isinstance(frame := rendered(self.env), list):
            return [picture_in(frame)]
        self.render_history += frame  # A list mode gives each once, and the user may want it too.
        self._latest = frame[-1:] or self._latest
        return [picture_in(self._latest[0] if self._latest else None)]


@lists_options(GymnasiumKeywords)
class RecordVectorVideo(_Schedule, VectorWrapper, RecordConstructorArgs):
    """Takes the place of ``gymnasium.wrappers.vector.RecordVideo``, with the same file names.

    With ``per_env=True`` each env's own episodes become clips, and only the envs that are being
    filmed are rendered. The other arguments are as for `RecordVideo`.
    """

    def __init__(
        self,
        env: Any,
        video_folder: str | os.PathLike[str],
        video_aspect_ratio: tuple[int, int] = (1, 1),
        record_first_only: bool = False,
        episode_trigger: Trigger | int | None = None,
        step_trigger: Trigger | int | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: float | None = None,
        disable_logger: bool = True,
        gc_trigger: Callable[[int], bool] | None = None,
        **options: Unpack[GymnasiumKeywords],
    ) -> None:
        if not isinstance(env, gymnasium.vector.VectorEnv):
            raise TypeError(
                f"RecordVectorVideo wraps a VectorEnv, not a {type(env).__name__}. Use RecordVideo "
                "for a single env, VecVideoRecorder for a VecEnv, and Recorder(..., num_envs=) for "
                "any other batch."
            )
        if not hasattr(video_aspect_ratio, "__getitem__"):
            raise TypeError(
                f"The third argument is video_aspect_ratio, a pair; got {video_aspect_ratio!r}. "
                "Pass a trigger by name, as episode_trigger= or step_trigger=."
            )
        RecordConstructorArgs.__init__(self)
        VectorWrapper.__init__(self, env)
        if renders(options):
            check_render_mode(env.render_mode or env.unwrapped.render_mode)
        if record_first_only:
            options.setdefault("env_indices", [0])
        refuse_batch_options(options, "num_envs")
        self._mode = AutoReset.parse(options.get("autoreset") or vectors.autoreset_of(env))
        self._start(
            *(video_folder, episode_trigger, step_trigger, video_length, name_prefix),
            env.single_action_space,
            {**options, "fps": fps, "num_envs": env.num_envs, "autoreset": self._mode},
            aspect=video_aspect_ratio[0] / video_aspect_ratio[1],
        )
        self.disable_logger, self.gc_trigger = disable_logger, gc_trigger
        self.video_aspect_ratio, self.record_first_only = video_aspect_ratio, record_first_only
        modes = getattr(gymnasium.vector, "AutoresetMode", AutoReset)  # Gymnasium 1.0 has none.
        self.autoreset_mode = modes[self._mode.name]
        self._lead_flags = LastFlags()
        self._splits_games = self._mode is not AutoReset.DISABLED and inner.splits_games(env)
        self._subenvs = vectors.subenvs_of(env) if renders(options) else None
        self._catcher = self._subenvs if self._recorder.renders_final_frames else None
        if self._subenvs is None:
            self._recorder.warn_of_lost_last_frames()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        recorder, mask = self._recorder, vectors.reset_mask(self.env, options)
        recorder.before_reset(mask)
        if self._catcher is not None:
            self._catcher.catch([])
        observation, info = self.env.reset(seed=seed, options=options)
        begins = mask is None or bool(mask[recorder.lead])
        if begins:
            self._lead_flags.forget()
        frames, switch = self._frame_source(observation), self._next_episode() if begins else None
        first = observation, with_seeds(info, vectors.seeds_of(self.env, seed), self.num_envs)
        recorder.take_reset(frames, mask, first, self._switch(switch))
        if self._is_hooked:
            self._call_hooks(switch, frames)
        return observation, info

    def step(self, actions: Any) -> Any:
        recorder, catcher = self._recorder, self._catcher
        recorder.before_step()
        if catcher is not None:
            catcher.catch(recorder.may_end_clips())
        result = self.env.step(actions)
        final = None if catcher is None else catcher.last_frames(result[2] | result[3])
        last = vectors.final_observation(result[4])
        if recorder.wants_final_frames and recorder.films_observations:
            final = last
        begins = recorder.follows_library and self._begins_episode(*result[2:4])
        switch = self._next_episode() if begins else None
        switch = self._next_step() or switch
        seen = result
        if self._splits_games:
            seen = (*result[:2], result[2] & inner.has_report(result[4]), *result[3:])
        frames = self._frame_source(result[0])
        recorder.take_step(actions, frames, seen, switch and self._switch(switch), final, last)
        if self._is_hooked:
            self._call_hooks(switch, frames)
        return result

    def close(self, **kwargs: Any) -> None:
        if self._catcher is not None:
            self._catcher.let_go()
        self._finish(partial(self.env.close, **kwargs))

    def _frame_source(self, observation: Any) -> Any:
        subenvs = self._subenvs
        render = partial(vectors.render_batch, self.env) if subenvs is None else subenvs.render
        return self._recorder.source(self.env, observation, render)

    def _begins_episode(self, terminated: Any, truncated: Any) -> bool:
        if self._mode is AutoReset.DISABLED:
            return False
        flags = terminated[self._recorder.lead], truncated[self._recorder.lead]
        return any(flags) if self._mode is AutoReset.SAME_STEP else self._lead_flags.swap(flags)
