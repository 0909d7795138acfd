"""The VideoRecorder transform: a thin handle that passes TorchRL's calls to its core."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, cast

from tensordict import TensorDict, TensorDictBase
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor
from torchrl.data import TensorSpec
from torchrl.envs import ObservationTransform
from torchrl.record import VideoRecorder as TorchRLVideoRecorder

from torchrl_video._checks import dump_step
from torchrl_video._help import lists_options
from torchrl_video._warnings import warn
from torchrl_video.adapters.keywords import RecorderKeywords
from torchrl_video.adapters.torchrl import preview
from torchrl_video.adapters.torchrl.base import RecorderTransform
from torchrl_video.adapters.torchrl.inspect_env import action_field, declared_bounds
from torchrl_video.arrays.keys import as_key, parse_keys
from torchrl_video.compat.envs import container_of
from torchrl_video.core.columns import Mean, SummaryOptions
from torchrl_video.core.recorder import RecorderCore, Stats
from torchrl_video.core.stream import Stream
from torchrl_video.core.triggers import Trigger
from torchrl_video.delivery.keep import Keep, rankings_of
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.overlays.keys import with_parts
from torchrl_video.runs.clip import Clip
from torchrl_video.sinks.video.options import Later, VideoOptions, refuse_keys_for_mujoco, route_to
from torchrl_video.sinks.video.sink import VideoSink


@lists_options(RecorderKeywords)
class VideoRecorder(RecorderTransform, TorchRLVideoRecorder):
    """Records an env's images as video, while the env runs.

    It takes the arguments of TorchRL's recorder, and subclasses it only so that ``isinstance``
    finds it. Observations pass through unchanged.

    Args:
        logger: Any logger; the path of a run folder, which gets mp4 files; or ``None``.
        tag: The name of the clips.
        out_keys: Where the untouched images are also written. Defaults to ``in_keys``, which is
            ``"pixels"`` by default, or ``"observation"`` with a function as ``render_later``.
        **kwargs: The options below that the signature lacks. A logger that takes tensors also gets
            any others that its ``log_video`` accepts.

    Example:
        >>> env = env.append_transform(VideoRecorder("runs/demo", "eval", episode_trigger=1))
        >>> env.rollout(500, policy, break_when_any_done=False)
        >>> env.close()
    """

    _FIXED = RecorderTransform._FIXED | {
        *("tag", "skip", "center_crop", "make_grid", "max_frames", "dump_on_done"),
        *("video_kwargs", "iter", "count", "obs"),
    }

    def __init__(
        self,
        logger: Any,
        tag: str | None,
        in_keys: Sequence[NestedKey] | None = None,
        skip: int | None = None,
        center_crop: int | None = None,
        make_grid: bool | None = None,
        out_keys: Sequence[NestedKey] | None = None,
        fps: float | None = None,
        max_frames: int | None = None,
        dump_on_done: bool = False,
        *,
        layout: str | Mapping[NestedKey, str] | None = None,
        value_range: tuple[float, float] | str | Mapping[NestedKey, Any] | None = None,
        colormap: str | Mapping[NestedKey, str] | None = None,
        resize: tuple[int, int] | float | None = None,
        grid_cols: int | None = None,
        grid_padding: int = 0,
        overlay: Sequence[NestedKey] | bool | None = None,
        dump_on_reset: bool = False,
        per_env: bool = False,
        env_indices: Sequence[int] | None = None,
        episode_trigger: Trigger | int | None = None,
        step_trigger: Trigger | int | None = None,
        video_length: int | None = None,
        keep: Keep = None,
        step_fn: Callable[[], int] | None = None,
        success_key: NestedKey | None = None,
        info_keys: Sequence[NestedKey] | Mapping[str, Any] | None = None,
        reward_key: NestedKey | Mean | None = None,
        success_at: str | None = None,
        episodes: int | None = None,
        curves: Sequence[NestedKey] | None = None,
        mosaic: bool = False,
        font: str | os.PathLike[str] | None = None,
        render_later: Later | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_keys_for_mujoco(render_later or False, in_keys)
        usual = "observation" if render_later else "pixels"
        keys = parse_keys("in_keys", usual if in_keys is None else in_keys)
        copies = keys if out_keys is None else parse_keys("out_keys", out_keys)
        if len(copies) != len(keys):
            raise ValueError(f"out_keys needs one key for each of in_keys {keys}, got {copies}.")
        ObservationTransform.__init__(
            self, in_keys=list(map(unravel_key, keys)), out_keys=list(map(unravel_key, copies))
        )
        self._copies = [pair for pair in zip(keys, copies, strict=True) if pair[0] != pair[1]]
        self._kwargs = kwargs if fps is None else kwargs | {"fps": fps}
        options = VideoOptions.parse(
            logger,
            tag,
            keys,
            skip=skip,
            center_crop=center_crop,
            make_grid=make_grid,
            max_frames=max_frames,
            dump_on_done=dump_on_done,
            layout=layout,
            value_range=value_range,
            colormap=colormap,
            resize=resize,
            grid_cols=grid_cols,
            grid_padding=grid_padding,
            overlay=overlay,
            dump_on_reset=dump_on_reset,
            per_env=per_env,
            env_indices=env_indices,
            episode_trigger=episode_trigger,
            step_trigger=step_trigger,
            video_length=video_length,
            keep=keep,
            step_fn=step_fn,
            success_key=success_key,
            info_keys=info_keys,
            reward_key=reward_key,
            success_at=success_at,
            episodes=episodes,
            curves=curves,
            mosaic=mosaic,
            font=font,
            render_later=render_later,
            **self._kwargs,
        )
        if not render_later:  # Its cameras are not known yet.
            options.styles.check(keys)
        self.center_crop, self.max_frames = (
            options.styles.common.center_crop,
            options.timing.max_frames,
        )
        self.dump_on_done = dump_on_done
        self._start(RecorderCore(VideoSink, options.counting_on()))
        self._handle.logger = logger
        self._warn_of_overrides()

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> list[Clip]:
        """End the open clips and the ``keep`` contest, and return those clips once delivered.

        Args:
            suffix: Names the clips ``<tag>_<suffix>``.
            step: Outranks ``step_fn``. Without ``step_fn``, the clips and episodes that have ended
                since the last dump get it too.
            wait: If false, return ``[]`` at once and deliver later.
            split: If false, the clips of running episodes and windows stay open.

        Raises:
            RuntimeError: A write or a delivery has failed since the last call. What could be kept
                is kept, and a later call delivers it.
        """
        self._warn_if_unused("dumped")
        label = None if suffix is None else str(suffix)
        return self._handle.core.dump(label, dump_step(suffix, step), wait, splits=split)

    def flush(self) -> None:
        """Deliver the clips that have ended, and end none."""
        self._handle.core.flush()

    def to_animation(
        self,
        *,
        title: str | None = None,
        interval: int = 50,
        repeat_delay: int = 1000,
        clear: bool = False,
    ) -> Any:
        """Return `obs` as a matplotlib animation. ``clear`` then discards the open clips."""
        animation = preview.animate(self.obs, title, interval, repeat_delay)
        if clear:
            self._handle.core.discard()
        return animation

    @property
    def obs(self) -> preview.OpenFrames:
        """The frames of the open clip: exact for a tensor logger or ``None``, else decoded."""
        stream = self._shown()
        return preview.OpenFrames(None if stream is None else stream.run(_sink(stream).first_clip))

    @property
    def stats(self) -> Stats:
        return self._handle.core.stats

    @property
    def logger(self) -> Any:
        """Setting it sends the clips from now on there. A pickled copy has only a stand-in."""
        logger, destination = self._handle.logger, self._options.destination
        return (destination.run or destination) if logger is None and destination.home else logger

    @logger.setter
    def logger(self, logger: Any) -> None:
        handle, sinks = self._handle, list(map(_sink, self._handle.core.streams.values()))
        if logger is self.logger:
            return
        if any(sink.has_open_steps for sink in sinks):
            raise RuntimeError(
                "The open clip is being encoded for the present logger. Call dump() before setting "
                "recorder.logger, or set it before the rollout."
            )
        options = replace(self._options, **route_to(logger, self._kwargs))
        core = RecorderCore(VideoSink, options.counting_on())
        core.delivery.log.totals, core.pauses = handle.core.delivery.log.totals, handle.core.pauses
        core.delivery.numbering.count = max(self.iter, core.delivery.numbering.count)
        if (stream := self._shown()) is not None:
            handle.resumed = stream.sink.progress()
        handle.core.close()
        handle.core, handle.logger = core, logger

    @property
    def video_kwargs(self) -> Mapping[str, Any]:
        return MappingProxyType(self._kwargs)

    @property
    def tag(self) -> str:
        return self._options.tag

    @property
    def count(self) -> int:
        """The resets and steps since the last dump."""
        stream = self._shown()
        return 0 if stream is None else _sink(stream).schedule.count

    @property
    def iter(self) -> int:
        """The clips and empty dumps so far."""
        return self._handle.core.delivery.numbering.count

    @property
    def skip(self) -> int:
        env = container_of(self)
        return self._options.timing.skip_in(
            env is not None, env is not None and bool(env.batch_size)
        )

    @property
    def make_grid(self) -> bool:
        return self._options.grid.is_used(container_of(self) is not None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(tag={self.tag!r}, keys={self.in_keys})"

    @property
    def _options(self) -> VideoOptions:
        return cast(VideoOptions, self._handle.core.options)

    def _kind(self) -> str:
        return f"{super()._kind()} {self.tag}"

    def _follows_episodes(self) -> bool:
        return self._options.timing.is_episodic

    def _waits_for_dumps(self) -> bool:
        timing = self._options.timing
        return not timing.is_episodic or bool(rankings_of(timing.keep))

    def _warn_of_overrides(self) -> None:
        unused = {
            "_apply_transform": "Change the images with a transform before the recorder.",
            "_call": "Change the images with a transform before the recorder.",
        }
        if self._options.timing.is_episodic:
            unused["dump"] = "Use step_fn, keep or a logger of your own for the clips of episodes."
        for name, remedy in unused.items():
            if getattr(type(self), name) is not getattr(VideoRecorder, name):
                message = f"{type(self).__name__}.{name} is not called while an env is recorded."
                warn(f"{message} {remedy}")

    # What TorchRL calls

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Record the images in a tensordict, as a replay buffer's transform or by hand."""
        options = self._options
        if options.later:
            raise ValueError("render_later needs an env: use env.append_transform, or a Recorder.")
        if options.timing.is_episodic or options.curves or options.summary != SummaryOptions():
            raise ValueError(
                "This recorder follows episodes, which needs an env: use env.append_transform. "
                "To record plain tensordicts, leave out dump_on_done, dump_on_reset, per_env, "
                "keep, episodes, the triggers, curves and the keys of success, info and reward, "
                "and call dump() yourself."
            )
        self._take_data(tensordict)
        return self._pass_on(tensordict)

    def _apply_transform(self, observation: Tensor) -> Tensor:
        self.forward(TensorDict(dict.fromkeys(self.in_keys, as_tensor(observation, "The image"))))
        return observation

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        for in_key, out_key in zip(self.in_keys, self.out_keys, strict=True):
            if (spec := observation_spec.get(in_key, None)) is None:
                continue
            if (bounds := declared_bounds(spec)) is not None:
                self._handle.specs.bounds[as_key(in_key)] = bounds
            if out_key != in_key:
                observation_spec[out_key] = spec.clone()
        return observation_spec

    def transform_input_spec(self, input_spec: Any) -> Any:
        actions = input_spec["full_action_spec"]
        leaves = list(map(as_key, actions.keys(True, True)))
        for key in with_parts(self._options.overlay, leaves):
            if isinstance(spec := actions.get(key, None), TensorSpec):
                self._handle.specs.action_fields[key] = action_field(key, spec, actions.ndim)
        return input_spec


def _sink(stream: Stream) -> VideoSink:
    return cast(VideoSink, stream.sink)
