"""The recorder that a video wrapper drives: a run folder, file names and a schedule."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np

from torchrl_video._warnings import warn
from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.frames import Frames
from torchrl_video.adapters.loop.info import Info
from torchrl_video.adapters.loop.recorder import Recorder
from torchrl_video.adapters.wrappers.spaces import action_fields, named_parts
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Step
from torchrl_video.delivery.keep import rankings_of
from torchrl_video.frames.layout import Stack
from torchrl_video.frames.origin import Origin
from torchrl_video.loggers.routing import as_folder, find_destinations
from torchrl_video.runs.ledger_format import UNCOUNTED
from torchrl_video.sinks.video.options import Timing, VideoOptions
from torchrl_video.sinks.video.sink import VideoSink
from torchrl_video.sinks.video.takes import Take
from torchrl_video.sinks.video.wrapper_schedule import NextClip, WrapperSchedule
from torchrl_video.system.busy import is_interrupt


def follows_episodes(options: Mapping[str, Any]) -> bool:
    """Whether the user's options replace the library's schedule with clips of episodes."""
    return bool(options.get("per_env")) or chooses_episodes(options)


def chooses_episodes(options: Mapping[str, Any]) -> bool:
    return options.get("keep") is not None or options.get("episodes") is not None


def renders(options: Mapping[str, Any]) -> bool:
    """Whether the env's ``render`` is called."""
    return options.get("in_keys") is None and not options.get("render_later")


def refuse_batch_options(options: Mapping[str, Any], *names: str) -> None:
    if taken := [name for name in names if name in options]:
        raise TypeError(f"A wrapper learns {taken[0]} from its env. Leave it out.")


def check_render_mode(mode: Any, allows_lists: bool = False) -> None:
    is_list = str(mode).endswith("_list")
    if mode in (None, "human", "ansi", "ansi_list") or (is_list and not allows_lists):
        raise ValueError(
            f"The env has render_mode={mode!r}, which gives no image to record. Build it with a "
            "render_mode that does, such as rgb_array, or film an observation that is an image, as "
            "with in_keys=['observation']."
        )


class EnvRecorder(Recorder):
    """A `Recorder` that a wrapper drives.

    Args:
        hidden_envs: How many envs there are behind one that passes for a single env.

    Attributes:
        follows_library: Clips follow the library's schedule, which the wrapper knows.
        films_observations: They are the images or the states, so nothing is rendered.
        films_env: The states are taken from the MuJoCo env itself.
    """

    _sees_every_call = True

    def __init__(
        self,
        folder: str | os.PathLike[str],
        prefix: str,
        frame_rate: float,
        action_space: Any,
        options: dict[str, Any],
        aspect: float | None = None,
        hidden_envs: int = 1,
    ) -> None:
        self._aspect, options = aspect, dict(options)
        self._first_clip: NextClip | None = None  # Asked for before the env's first call.
        self.follows_library = not follows_episodes(options)
        self.films_env = options.get("render_later") is True
        self.films_observations = not self.films_env and not renders(options)
        loggers = options.pop("logger", None)
        loggers = (
            [] if loggers is None else loggers if isinstance(loggers, list | tuple) else [loggers]
        )
        if "tag" in options:
            raise TypeError("A wrapper's clips go by its name_prefix. Pass that in place of tag.")
        if taken := [name for name in ("dump_on_done", "dump_on_reset") if options.get(name)]:
            raise ValueError(f"A wrapper ends its clips by its own schedule. Leave out {taken[0]}.")
        super().__init__([as_folder(folder), *loggers], prefix, **options)
        parsed = self._core.options
        if parsed.timing.keep is not None and self._envs.size > 1 and not parsed.timing.per_env:
            raise ValueError("keep chooses among single episodes, so a batch needs per_env=True.")
        summary, rankings = parsed.summary, rankings_of(parsed.timing.keep)
        self._ranks_by_return = any(ranking.by in (None, "episode_return") for ranking in rankings)
        self._hidden_envs = hidden_envs
        self._has_episodes = (
            hidden_envs == 1 or not self.follows_library or summary.is_asked or bool(parsed.curves)
        )
        self._env_info = replace(
            self._env_info,
            frame_rate=frame_rate,
            hides_episodes=not self._has_episodes,
            action_fields=action_fields(action_space),
            action_keys=tuple(action_fields(action_space)),
        )
        self._action_space = action_space
        self._shows_actions = any(key[0] == "action" for key in (*parsed.overlay, *parsed.curves))
        self._allows_steps_after_done = True  # As the wrappers that these replace do.

    def _adapted(self, options: VideoOptions) -> VideoOptions:
        timing, grid = options.timing, replace(options.grid, aspect=self._aspect)
        if self.follows_library:
            timing = Timing(skip=timing.skip, max_frames=timing.max_frames, follows_wrapper=True)
        return replace(options, timing=timing, grid=grid, names_files=True)

    @property
    def lead(self) -> int:
        """The env whose episodes the library's schedule counts."""
        return self._envs.indices[0]

    @property
    def wants_final_frames(self) -> bool:
        return self._mode is AutoReset.SAME_STEP and not self.follows_library

    @property
    def renders_final_frames(self) -> bool:
        return self.wants_final_frames and not (self.films_observations or self.films_env)

    def expect_stack(self, stack: Stack) -> None:
        self._env_info = replace(self._env_info, origins={("observation",): Origin(stack=stack)})

    def source(self, env: Any, observation: Any, render: Callable[[list[int]], Any]) -> Any:
        """What a wrapper is to hand over as the frames."""
        return env if self.films_env else observation if self.films_observations else render

    def filmed(self) -> list[int]:
        """The envs that have an open clip."""
        stream = self._core.streams.get(None)
        return [] if stream is None else cast(VideoSink, stream.sink).filmed()

    @property
    def is_filming(self) -> bool:
        return self._first_clip is not None or bool(self.filmed())

    def may_end_clips(self) -> list[int]:
        """The envs whose last frame may be wanted in the next step."""
        if self._core.pauses:
            return []
        if not self._has_begun:
            return list(self._envs.indices)
        return list(self._envs.indices) if self._core.options.timing.step_trigger else self.filmed()

    def render_last(self, mask: Any) -> None:
        """Render the last frames that ``skip`` has left out, while the envs still show them."""
        if (stream := self._core.streams.get(None)) is not None and stream.sink.lacks_last_frames:
            stream.run(stream.sink.render_last, self._reset_rows(mask))

    def before_reset(self, mask: Any) -> None:
        self.render_last(mask)
        self._announce_call()

    def before_step(self) -> None:
        self._announce_call()

    def take_reset(
        self,
        frames: Any,
        mask: Any,
        result: tuple[Any, Any],
        switch: NextClip | None,
        is_shown: bool = True,
    ) -> None:
        if not self._has_begun:
            self._begin(frames)
        rows, info = self._reset_rows(mask), Info(self._envs, result[1], result[0])
        if switch is not None:
            self.switch(switch)
        self._reset(self._frames(frames, info) if is_shown else None, rows, info)

    def take_step(
        self,
        action: Any,
        frames: Any,
        result: tuple[Any, ...],
        switch: NextClip | None,
        final: Any = None,
        final_observation: Any = None,
    ) -> None:
        """``result`` is that of a Gymnasium env's step, and ``final`` has the last frames."""
        observation, reward, terminated, truncated, given = result
        if not self._has_begun:
            self._begin(frames)
        if not self._has_episodes:
            reward, terminated, truncated = None, False, False
        try:
            step = self._move(reward, terminated, truncated, final is not None)
        except (TypeError, ValueError, KeyError) as error:
            if is_interrupt(error):
                raise
            step = self._move_of_several(reward, terminated, truncated, final is not None)
        if reward is None:
            step.reward = UNCOUNTED
        info = Info(self._envs, given, observation, result[1:4], final_observation)
        if self.films_env:
            frames = (self._scenes or self._watch(frames)).states
            final = self._last_states(step) if self.wants_final_frames else None
        step.inputs = outputs = Frames(self._setting, frames, info)  # Its env has the right size.
        if self._shows_actions:
            action = named_parts(action, self._action_space)
            step.inputs = Frames(self._setting, None, Info(self._envs, {"action": action}))
        if switch is not None:
            self.switch(switch)
        self._step(step, outputs, info, None if final is None else self._final(outputs, final))

    def _begin(self, frames: Any) -> None:
        """At the env's first call, which is no full reset if it had one before it was wrapped."""
        self._learn(frames)
        self._has_begun, first, self._first_clip = True, self._first_clip, None
        if first is not None:
            self.switch(first)

    def _move_of_several(
        self, reward: Any, terminated: Any, truncated: Any, has_final: bool
    ) -> Step:
        """For an env with several rewards, or with flags for each agent. It ends when all have."""
        if self._hidden_envs > 1:
            raise ValueError(
                f"This env is a batch of {self._hidden_envs}, whose episodes RecordVideo cannot "
                "tell apart. Leave out the options that need them, or use Recorder(..., num_envs=)."
            ) from None
        if not self._envs.shape:
            ends, stops = _of_each_agent(terminated), _of_each_agent(truncated)
            terminated = bool(ends.all())
            truncated = not terminated and bool(
                (ends | stops if ends.shape == stops.shape else stops).all()
            )
        step = self._move(None, terminated, truncated, has_final)
        try:
            return self._move(reward, terminated, truncated, has_final)
        except (TypeError, ValueError, KeyError) as error:
            if self._core.options.summary.reward_key is not None or is_interrupt(error):
                raise
            if self._ranks_by_return:
                raise ValueError(
                    f"keep ranks by the return, and the reward {reward!r:.60} is not one number. "
                    "Name the one that counts in reward_key, or pass reward_key='reward' for a sum."
                ) from None
        step.reward = UNCOUNTED
        return step

    def show(self, frames: Any) -> None:
        """Add a frame to the open clips, apart from any step."""
        if self._has_begun and not self._core.pauses and self.filmed():
            stream = self._stream()
            shown = self._frames(frames, Info(self._envs, None))
            stream.run(cast(VideoSink, stream.sink).schedule.show, shown)

    def set_fps(self, fps: float) -> None:
        self._core.options = replace(self._core.options, fps=fps)
        if (stream := self._core.streams.get(None)) is not None:
            cast(VideoSink, stream.sink).set_fps(fps)

    def move_to(self, folder: str | os.PathLike[str]) -> None:
        """Go on in another run folder, once this is closed."""
        old, new = self._core.options.destination, find_destinations(as_folder(folder), {})
        new = replace(new, format=old.format, step_fn=old.step_fn, copies=old.copies)
        options = replace(self._core.options, destination=new).counting_on()
        self._core, self._has_begun = RecorderCore(VideoSink, options), False

    def pop_ended(self) -> Take | None:
        """The clip of the library's schedule that has ended since this was last asked."""
        if not self.follows_library or (stream := self._core.streams.get(None)) is None:
            return None
        schedule = cast(WrapperSchedule, cast(VideoSink, stream.sink).schedule)
        ended, schedule.ended = schedule.ended, None
        return ended

    def open_frames(self) -> list[Any]:
        """Those of the first open clip, as ``(H, W, 3)``."""
        stream = self._core.streams.get(None)
        take = stream and stream.run(cast(VideoSink, stream.sink).first_clip)
        return [np.array(frame) for frame in take.files[0].read()] if take else []

    def switch(self, to: NextClip, at_once: bool = False) -> None:
        """Or else with the next step."""
        if not self.follows_library:
            raise RuntimeError(
                "With per_env, keep or episodes, triggers alone start clips, and episodes end "
                "them. Use `with env.paused():` to leave steps out."
            )
        to = to if self._has_episodes else to._replace(episode=None)
        if not self._has_begun:
            self._first_clip = None if to.name is None else to
            return
        stream = self._stream()
        schedule = cast(WrapperSchedule, cast(VideoSink, stream.sink).schedule)
        if to.name is not None or schedule.is_filming:
            stream.run(schedule.switch, to, at_once)

    def flush(self) -> None:
        if self.follows_library and (stream := self._core.streams.get(None)) is not None:
            schedule = cast(WrapperSchedule, cast(VideoSink, stream.sink).schedule)
            if stream.adapter.call is None:
                stream.run(schedule.close_if_over)
        super().flush()

    def deliver(self) -> None:
        """Wait for the clips that have ended, and end none."""
        super().flush()

    def switch_now(self, to: NextClip) -> None:
        self.render_last(None)
        self.switch(to, at_once=True)

    def finish(self, close_env: Callable[[], Any]) -> None:
        with ExitStack() as later:
            later.callback(close_env)
            later.callback(self.close)
            self.render_last(None)

    def warn_of_lost_last_frames(self) -> None:
        if self.renders_final_frames:
            warn(
                "These envs reset themselves where their last frame cannot be rendered, so each "
                "clip will lack it. To get it, put RecordVideo around the single envs, or film an "
                "observation, as with in_keys=['observation']."
            )


def _of_each_agent(flags: Any) -> Any:
    if isinstance(flags, Mapping):
        flags = [flags["__all__"]] if "__all__" in flags else list(flags.values())
    flags = arrays.joined(flags)
    return np.array(flags.tolist() if hasattr(flags, "tolist") else flags, bool)
