"""What the three video wrappers have in common: a run folder, file names and a schedule."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any, cast

from torchrl_video._warnings import warn
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.frames import Frames
from torchrl_video.adapters.loop.info import Info
from torchrl_video.adapters.loop.recorder import Recorder
from torchrl_video.adapters.wrappers.spaces import action_fields, named_parts
from torchrl_video.core.recorder import Stats
from torchrl_video.loggers.routing import as_folder
from torchrl_video.runs.clip import Clip
from torchrl_video.sinks.video.options import Timing, VideoOptions
from torchrl_video.sinks.video.sink import VideoSink
from torchrl_video.sinks.video.wrapper_schedule import NextClip, WrapperSchedule


def follows_episodes(options: dict[str, Any]) -> bool:
    """Whether the user's options replace the library's schedule with clips of episodes."""
    return bool(options.get("per_env")) or chooses_episodes(options)


def chooses_episodes(options: dict[str, Any]) -> bool:
    return options.get("keep") is not None or options.get("episodes") is not None


def renders(options: dict[str, Any]) -> bool:
    """Whether the env's ``render`` is called."""
    return options.get("in_keys") is None and not options.get("render_later")


def check_render_mode(mode: Any, allows_lists: bool = False) -> None:
    is_list = str(mode).endswith("_list")
    if mode in (None, "human", "ansi", "ansi_list") or (is_list and not allows_lists):
        raise ValueError(
            f"The env has render_mode={mode!r}, which gives no image to record. Build it with "
            "render_mode='rgb_array', or film an observation that is an image, as with "
            "in_keys=['observation']."
        )


class EnvRecorder(Recorder):
    """A `Recorder` that a wrapper drives.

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
        aspect: float | None = None,
        **options: Any,
    ) -> None:
        self._aspect = aspect
        self.follows_library = not follows_episodes(options)
        self.films_env = options.get("render_later") is True
        self.films_observations = not self.films_env and not renders(options)
        loggers = options.pop("logger", None)
        loggers = (
            [] if loggers is None else loggers if isinstance(loggers, list | tuple) else [loggers]
        )
        if taken := [name for name in ("dump_on_done", "dump_on_reset") if options.get(name)]:
            raise ValueError(f"A wrapper ends its clips by its own schedule. Leave out {taken[0]}.")
        super().__init__([as_folder(folder), *loggers], prefix, **options)
        parsed = self._core.options
        if parsed.timing.keep is not None and self._envs.size > 1 and not parsed.timing.per_env:
            raise ValueError("keep chooses among single episodes, so a batch needs per_env=True.")
        self._env_info = replace(
            self._env_info,
            frame_rate=frame_rate,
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

    def source(self, env: Any, observation: Any, render: Callable[[list[int]], Any]) -> Any:
        """What a wrapper is to hand over as the frames."""
        return env if self.films_env else observation if self.films_observations else render

    def filmed(self) -> list[int]:
        """The envs that have an open clip."""
        stream = self._core.streams.get(None)
        return [] if stream is None else cast(VideoSink, stream.sink).filmed()

    def may_end_clips(self) -> list[int]:
        """The envs whose last frame may be wanted in the next step."""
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
        rows, info = self._reset_rows(mask), Info(self._envs, result[1], result[0])
        if not self._has_begun:
            self._learn(frames)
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
        step = self._move(reward, terminated, truncated, final is not None)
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

    def switch(self, to: NextClip, at_once: bool = False) -> None:
        """Or else with the next step."""
        if not self.follows_library:
            raise RuntimeError(
                "With per_env, keep or episodes, triggers alone start clips, and episodes end "
                "them. Use `with env.paused():` to leave steps out."
            )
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


class Filming:
    """The methods that each video wrapper has beyond the one that it replaces."""

    _recorder: EnvRecorder

    @property
    def recording(self) -> bool:
        return bool(self._recorder.filmed())

    @property
    def stats(self) -> Stats:
        return self._recorder.stats

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> list[Clip]:
        """End the open clips and the ``keep`` contest, as `VideoRecorder.dump` does."""
        return self._recorder.dump(suffix, step, wait=wait, split=split)

    def flush(self) -> None:
        """Return once the clips that have ended are delivered."""
        self._recorder.flush()

    def paused(self) -> AbstractContextManager[None]:
        """Record nothing inside the block."""
        return self._recorder.paused()
