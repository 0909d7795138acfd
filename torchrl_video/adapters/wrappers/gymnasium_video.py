"""Gymnasium's two video wrappers."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from torchrl_video._checks import text, whole_number
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.info import with_seeds
from torchrl_video.adapters.wrappers import inner, subenvs
from torchrl_video.adapters.wrappers.filming import (
    EnvRecorder,
    Filming,
    check_render_mode,
    chooses_episodes,
    follows_episodes,
    renders,
)
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.triggers import Trigger, parse_trigger
from torchrl_video.scenes.context import rendered
from torchrl_video.sinks.video.wrapper_schedule import NextClip
from torchrl_video.stores.urls import absolute


def _is_cube_or_thousandth(episode: int) -> bool:
    return round(episode ** (1 / 3)) ** 3 == episode if episode < 1000 else episode % 1000 == 0


def autoreset_of(env: Any) -> AutoReset:
    """ManiSkill's vector env does not say, and resets in the same step unless it is told not to."""
    if (mode := env.metadata.get("autoreset_mode")) is not None:
        return AutoReset.parse(mode)
    if hasattr(env, "auto_reset"):
        return AutoReset.SAME_STEP if env.auto_reset else AutoReset.DISABLED
    return AutoReset.NEXT_STEP


def reset_mask(options: dict[str, Any] | None, count: int) -> Any:
    """Read it before the env does, which removes it from the caller's dict."""
    if options is not None and "env_idx" in options:  # ManiSkill's way.
        chosen = set(map(int, options["env_idx"]))
        return [index in chosen for index in range(count)]
    return None if options is None else options.get("reset_mask")


def final_observation(info: Any) -> Any:
    if isinstance(info, list):  # After DictInfoToList.
        found = [final_observation(own) for own in info]
        return found if any(own is not None for own in found) else None
    return info.get("final_obs", info.get("final_observation"))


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


class _Schedule(Filming):
    """Gymnasium's rules for when a video begins and ends, and its attributes."""

    env: Any

    def _start(
        self,
        video_folder: str | os.PathLike[str],
        episode_trigger: Trigger | int | None,
        step_trigger: Trigger | int | None,
        video_length: int,
        name_prefix: str,
        fps: float | None,
        action_space: Any,
        **options: Any,
    ) -> None:
        if episode_trigger is None and step_trigger is None and not chooses_episodes(options):
            episode_trigger = _is_cube_or_thousandth
        self.episode_trigger = parse_trigger("episode_trigger", episode_trigger)
        self.step_trigger = parse_trigger("step_trigger", step_trigger)
        length = whole_number("video_length", video_length, 0)
        self.video_length = length or float("inf")
        self.video_folder = absolute(video_folder)
        self.name_prefix = text("name_prefix", name_prefix)
        # ManiSkill states its rate only as control_freq.
        rate = self.env.metadata.get("render_fps") or getattr(
            self.env.unwrapped, "control_freq", 30
        )
        self.frames_per_sec = fps or rate
        self.episode_id = self.step_id = -1
        if follows_episodes(options):
            options |= {
                "episode_trigger": episode_trigger,
                "step_trigger": step_trigger,
                "video_length": length,
            }
        self._recorder = EnvRecorder(
            video_folder, name_prefix, rate, action_space, fps=fps, **options
        )

    def start_recording(self, video_name: str) -> None:
        """End the open video, and begin one of this name at the next frame."""
        self._recorder.switch_now(self._named(text("video_name", video_name)))

    def stop_recording(self) -> None:
        """End the open video, and return once its file is there."""
        self._recorder.switch_now(NextClip())
        self._recorder.flush()

    def _named(self, name: str, episode: int | None = None) -> NextClip:
        frames = None if self.video_length == float("inf") else int(self.video_length) + 1
        return NextClip(name, frames, episode)

    def _next_episode(self) -> NextClip | None:
        self.episode_id = number = self.episode_id + 1
        if not self._recorder.follows_library:
            return None
        if self.episode_trigger is not None and self.episode_trigger(number):
            return self._named(f"{self.name_prefix}-episode-{number}", number)
        return NextClip() if self.video_length == float("inf") else None

    def _next_step(self) -> NextClip | None:
        self.step_id += 1
        if (
            self.step_trigger is not None
            and self._recorder.follows_library
            and self.step_trigger(self.step_id)
        ):
            return self._named(f"{self.name_prefix}-step-{self.step_id}")
        return None


class RecordVideo(_Schedule, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Takes the place of ``gymnasium.wrappers.RecordVideo``, and writes the same files.

    Frames are encoded in another process as they come, and ``video_folder`` is a run folder.

    Args:
        disable_logger: Has no effect, as there is no progress bar.
        gc_trigger: Has no effect, as no frames are held.
        **options: Those of `Recorder`. ``logger`` gets each clip too. ``in_keys`` films
            observations, and not what is rendered. With ``per_env``, ``keep`` or ``episodes``,
            clips follow episodes as those of a `Recorder` do.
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
        **options: Any,
    ) -> None:
        arguments = {
            "video_folder": video_folder,
            "episode_trigger": episode_trigger,
            "step_trigger": step_trigger,
            "video_length": video_length,
            "name_prefix": name_prefix,
            "fps": fps,
        }
        # Gymnasium copies an env's spec freely, which a logger may not survive.
        copyable = {name: value for name, value in options.items() if name != "logger"}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments, **copyable)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"RecordVideo wraps a single Gymnasium env, not a {type(env).__name__}. There are "
                "also RecordVectorVideo, VecVideoRecorder and, for TorchRL, VideoRecorder."
            )
        gymnasium.Wrapper.__init__(self, env)
        if renders(options):
            check_render_mode(env.render_mode, allows_lists=True)
        self._resets_itself, self._splits_games = inner.resets_itself(env), inner.splits_games(env)
        if self._resets_itself:
            options.setdefault("autoreset", AutoReset.NEXT_STEP)
        self._start(**arguments, action_space=env.action_space, **options)  # type: ignore[arg-type]
        self._is_running = False  # The episode, or the game.
        self._unread: list[Any] = []
        self._latest: list[Any] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        recorder = self._recorder
        goes_on = self._splits_games and self._is_running and not inner.is_game_over(self.env)
        recorder.before_reset(None)
        observation, info = self.env.reset(seed=seed, options=options)
        self._unread = []
        frames = recorder.source(self.env, observation, self._render)
        if goes_on:
            recorder.take_step(None, frames, (observation, 0.0, False, False, info), None)
        else:
            first = observation, with_seeds(info, seed, None)
            recorder.take_reset(frames, None, first, self._next_episode())
        self._is_running = True
        return observation, info

    def step(self, action: Any) -> Any:
        (recorder := self._recorder).before_step()
        result = self.env.step(action)
        frames = recorder.source(self.env, result[0], self._render)
        observation, reward, terminated, truncated, info = result
        if self._splits_games:
            terminated = terminated and inner.has_report(info)
        switch = self._next_episode() if self._resets_itself and not self._is_running else None
        if self._resets_itself or self._splits_games:
            self._is_running = not (terminated or truncated)
        seen = observation, reward, terminated, truncated, info
        recorder.take_step(action, frames, seen, self._next_step() or switch)
        return result

    def render(self) -> Any:
        unread, self._unread = self._unread, []
        if isinstance(frames := rendered(self.env), list):
            self._latest = frames[-1:] or self._latest
            return [*unread, *frames]
        return frames

    def close(self) -> None:
        self._recorder.finish(self.env.close)

    def _render(self, indices: list[int]) -> list[Any]:
        if not isinstance(frame := rendered(self.env), list):
            return [frame]
        self._unread += frame  # A list mode gives each frame once, and the user may want it too.
        self._latest = frame[-1:] or self._latest
        return self._latest


class RecordVectorVideo(_Schedule, VectorWrapper, RecordConstructorArgs):
    """Takes the place of ``gymnasium.wrappers.vector.RecordVideo``, and writes the same files.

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
        **options: Any,
    ) -> None:
        if not isinstance(env, gymnasium.vector.VectorEnv):
            raise TypeError(
                f"RecordVectorVideo wraps a VectorEnv, not a {type(env).__name__}. Use RecordVideo "
                "for a single env, and Recorder(..., num_envs=) for any other batch."
            )
        RecordConstructorArgs.__init__(self)
        VectorWrapper.__init__(self, env)
        if renders(options):
            check_render_mode(env.render_mode or env.unwrapped.render_mode)
        if record_first_only:
            options.setdefault("env_indices", [0])
        self._mode = AutoReset.parse(options.pop("autoreset", None) or autoreset_of(env))
        self._start(
            *(video_folder, episode_trigger, step_trigger, video_length, name_prefix, fps),
            env.single_action_space,
            aspect=video_aspect_ratio[0] / video_aspect_ratio[1],
            num_envs=env.num_envs,
            autoreset=self._mode,
            **options,
        )
        self._lead_flags = LastFlags()
        self._splits_games = self._mode is not AutoReset.DISABLED and inner.splits_games(env)
        is_local = subenvs.renders_singly(env) and isinstance(env.unwrapped, SyncVectorEnv)
        self._catches = is_local and self._recorder.renders_final_frames
        if not is_local:
            self._recorder.warn_of_lost_last_frames()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        recorder, mask = self._recorder, reset_mask(options, self.num_envs)
        recorder.before_reset(mask)
        observation, info = self.env.reset(seed=seed, options=options)
        begins = mask is None or bool(mask[recorder.lead])
        if begins:
            self._lead_flags.forget()
        recorder.take_reset(
            self._frames(observation),
            mask,
            (observation, with_seeds(info, seed, self.num_envs)),
            self._next_episode() if begins else None,
        )
        return observation, info

    def step(self, actions: Any) -> Any:
        recorder, final = self._recorder, None
        recorder.before_step()
        if self._catches:
            with subenvs.catching_last_frames(
                self.env.unwrapped.envs, recorder.may_end_clips()
            ) as final:
                result = self.env.step(actions)
        else:
            result = self.env.step(actions)
        last = final_observation(result[4])
        if recorder.wants_final_frames and recorder.films_observations:
            final = last
        begins = recorder.follows_library and self._begins_episode(*result[2:4])
        switch = self._next_episode() if begins else None
        switch = self._next_step() or switch
        seen = result
        if self._splits_games:
            seen = (*result[:2], result[2] & inner.has_report(result[4]), *result[3:])
        recorder.take_step(actions, self._frames(result[0]), seen, switch, final, last)
        return result

    def close(self, **kwargs: Any) -> None:
        self._recorder.finish(partial(self.env.close, **kwargs))

    def _frames(self, observation: Any) -> Any:
        return self._recorder.source(self.env, observation, partial(subenvs.render, self.env))

    def _begins_episode(self, terminated: Any, truncated: Any) -> bool:
        if self._mode is AutoReset.DISABLED:
            return False
        flags = terminated[self._recorder.lead], truncated[self._recorder.lead]
        return any(flags) if self._mode is AutoReset.SAME_STEP else self._lead_flags.swap(flags)
