"""Video from a plain loop."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from typing_extensions import Unpack

from torchrl_video._checks import dump_step
from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import RecorderKeywords
from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.events import AutoReset, Loop, one_call
from torchrl_video.adapters.loop.frames import DEFAULT_KEYS, FinalFrames, Frames, Setting
from torchrl_video.adapters.loop.info import Info
from torchrl_video.adapters.loop.rollouts import Stacks
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import parse_keys
from torchrl_video.arrays.masks import Mask, on_host
from torchrl_video.core.envs import Scene
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Step
from torchrl_video.core.values import Either, Values
from torchrl_video.runs.clip import Clip
from torchrl_video.scenes.context import before_render
from torchrl_video.scenes.watch import Scenes, watch
from torchrl_video.sinks.video.leaps import Leaps, can_leap
from torchrl_video.sinks.video.options import VideoOptions, refuse_keys_for_mujoco
from torchrl_video.sinks.video.sink import VideoSink


@lists_options(RecorderKeywords)
class Recorder(Loop):
    """Records the frames that a loop hands it, as `VideoRecorder` does inside a TorchRL env.

    *Frames* are a NumPy, torch or JAX array; a dict of them for several cameras; or a function
    from a list of env indices to their frames, which is called only for frames that are kept. For
    a single env the function may take no argument, as ``env.render`` does. The env may overwrite
    an array once the call has returned.

    With ``render_later=draw`` they are states in place of images. With ``render_later=True`` they
    are the MuJoCo env itself, or a batch or list of them.

    Args:
        logger: Any logger, the path of a run folder, or a list of those.
        tag: The name of the clips.
        num_envs: The size of the batch. ``None`` is one env without a batch dimension.
        autoreset: Whether the envs reset themselves: ``"disabled"``, in the ``"next_step"`` after
            an episode's end, or in the ``"same_step"``.
        **options: See below. ``in_keys`` defaults to all keys of a dict of frames. Other keys, as
            of an ``overlay``, are those of ``info``.

    Example:
        >>> with Recorder("runs/demo", "eval", episode_trigger=1) as recorder:
        ...     recorder.reset(frame)
        ...     recorder.step(next_frame, reward, terminated, truncated)
    """

    def __init__(
        self,
        logger: Any,
        tag: str,
        *,
        num_envs: int | None = None,
        autoreset: str = "disabled",
        **options: Unpack[RecorderKeywords],
    ) -> None:
        self._in_keys = options.pop("in_keys", None)
        keys = DEFAULT_KEYS if self._in_keys is None else parse_keys("in_keys", self._in_keys)
        if options.get("skip") is None:
            options["skip"] = 1
        parsed = VideoOptions.parse(logger, tag, keys, **options)
        refuse_keys_for_mujoco(parsed.later, self._in_keys)
        self._start(
            RecorderCore(VideoSink, self._adapted(parsed).counting_on()), num_envs, autoreset
        )
        self._setting = Setting(self._envs, keys, is_lazy=False)
        self._takes_indices: dict[str, bool] = {}
        self._scenes: Scenes | None = None

    @one_call
    def reset(self, frames: Any, mask: Any = None, *, info: Any = None) -> None:
        """Begin new episodes: in all envs, or in those of ``mask``. ``frames`` are of all envs."""
        rows = self._reset_rows(mask)
        if not self._has_begun:
            self._refuse_non_frames(frames)
            self._learn(frames)
        said = Info(self._envs, info)
        self._reset(self._frames(frames, said), rows, said)

    @one_call
    def step(
        self,
        frames: Any,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        *,
        info: Any = None,
        final_frames: Any = None,
    ) -> None:
        """Record what a step of the envs gave.

        Args:
            info: A dict, or a list of one for each env, with what the options name.
            final_frames: With ``autoreset="same_step"``, the last frames of the episodes that have
                ended: like ``frames``, or a list with ``None`` for the other envs.
        """
        step = self._move(reward, terminated, truncated, final_frames is not None)
        if final_frames is None and self._scenes is not None:
            final_frames = self._last_states(step)
        said = Info(self._envs, info, None, (reward, terminated, truncated))
        step.inputs = outputs = self._frames(frames, said)
        final = None if final_frames is None else self._final(outputs, final_frames)
        self._step(step, outputs, said, final)

    def extend(
        self,
        frames: Any,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        *,
        info: Any = None,
        final_frames: Any = None,
    ) -> None:
        """Record a whole rollout, with the same result as a `step` for each of its steps.

        Each argument is a ``(steps, num_envs, ...)`` array or a dict of such, as ``jax.lax.scan``
        gives them. Episodes go on from one call to the next. ``final_frames`` are read only
        where an episode has ended.
        """
        if frames is None or callable(frames) or self._core.options.later is True:
            raise TypeError(
                "extend takes the images or states of all steps as an array. An env or a function "
                "shows only the present, so give that to step."
            )
        if isinstance(frames, Mapping):  # Whatever else it holds is none of our business.
            frames = arrays.select(frames, self._setting.keys) or frames
        if isinstance(final_frames, Mapping):
            final_frames = arrays.select(final_frames, self._setting.keys) or final_frames
        results = reward, terminated, truncated
        stacks = Stacks(self._envs, results, info, frames=frames, final_frames=final_frames)
        with self._extending(stacks.done):
            for times in stacks.stretches(self._mode):
                self._step_at(stacks, times[0])  # It settles what a dump or a gap has left open.
                self._add_stretch(stacks, times[1:])

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> list[Clip]:
        """End the open clips and return them once delivered, as `VideoRecorder.dump` does."""
        label = None if suffix is None else str(suffix)
        return self._core.dump(label, dump_step(suffix, step), wait, splits=split)

    def _step_at(self, stacks: Stacks, time: int) -> None:
        (frames, final, *results), info = stacks.at(time)
        self.step(frames, *results, info=info, final_frames=final)

    def _add_stretch(self, stacks: Stacks, times: range) -> None:
        began, stream, start = perf_counter(), self._stream(), 0
        leaps = stream.run(self._plan, stream.sink, stacks, times) if len(times) > 1 else None
        for stop in range(len(times)) if leaps is None else leaps.stops:
            if leaps is not None:
                stream.run(leaps.take, start, stop)
                stream.add([], began)
            if stop < len(times):
                self._step_at(stacks, times[stop])
            began, start = perf_counter(), stop + 1

    def _plan(self, sink: VideoSink, stacks: Stacks, times: range) -> Leaps | None:
        if self._core.pauses or not can_leap(sink):
            return None
        rollout = stacks.rollout(times, self._setting.keys, sink.columns)
        outlook = None if rollout is None else sink.tracker.foresee(rollout)
        return None if outlook is None else Leaps(sink, self._envs, outlook)

    def _adapted(self, options: VideoOptions) -> VideoOptions:
        """For a wrapper to change them."""
        return options

    def _refuse_non_frames(self, frames: Any) -> None:
        if self._core.options.later is True:
            return
        is_pair = isinstance(frames, tuple) and len(frames) == 2 and isinstance(frames[1], Mapping)
        if is_pair and not (self._envs.total == 2 and isinstance(frames[0], Mapping)):
            raise TypeError(
                "frames is the (observation, info) of an env's reset. Pass the image alone, such "
                "as env.render(), and the info as info=."
            )
        if hasattr(frames, "render") and not callable(frames):
            raise TypeError(
                "frames is the env itself. Pass env.render, or the image that it gives."
            )

    def _learn(self, frames: Any) -> None:
        """The first frames say which cameras there are, and whether they render on demand."""
        keys, later = self._setting.keys, self._core.options.later
        is_lazy, scene, self._scenes = callable(frames) and not later, None, None
        if callable(frames) and later and later is not True:
            frames = self._checked(frames, "frames")([self._envs.indices[0]])
            frames = frames[0] if arrays.is_per_env(frames) else frames
        if callable(later) and (hasattr(frames, "_fields") or is_dataclass(frames)):
            raise TypeError(
                f"A state is an array or a dict of them, and not a {type(frames).__name__}. Pass "
                'the fields that render_later needs, as in {"qpos": data.qpos}.'
            )
        if is_dict := self._in_keys is None and isinstance(frames, Mapping):
            keys = parse_keys("The keys of frames", [key for key, _ in arrays.leaves(frames)])
            self._core.options = replace(self._core.options, keys=keys)
        if later:
            scene = Scene.of(keys, is_dict, self._watch(frames).view if later is True else later)
        self._setting = Setting(self._envs, keys, is_lazy)
        self._env_info = replace(self._env_info, on_demand_keys=keys * is_lazy, scene=scene)
        self._core.streams.clear()  # A reset that was refused may have left one.

    def _watch(self, env: Any) -> Scenes:
        """A loop may build a new env for each evaluation."""
        if self._scenes is None or not self._scenes.is_of(env):
            self._scenes = watch(env, like=self._scenes)
        return self._scenes

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_scenes": None}  # A copy has envs of its own.

    def _frames(self, frames: Any, info: Info) -> Frames:
        if self._core.options.later is True:
            return Frames(self._setting, self._watch(frames).states, info)
        return Frames(self._setting, self._checked(frames, "frames"), info)

    def _last_states(self, step: Step) -> list[Any] | None:
        """Those of the MuJoCo envs that have reset themselves in this step."""
        if self._scenes is None or step.done is None or self._mode is not AutoReset.SAME_STEP:
            return None
        ended = [self._envs.indices[row] for row in on_host(step.done).nonzero()[0].tolist()]
        found = dict(zip(ended, self._scenes.last_states(ended), strict=True))
        return list(map(found.get, range(self._envs.total))) if self._envs.shape else None

    def _checked(self, frames: Any, what: str) -> Any:
        if not callable(frames):
            if "Tracer" in type(frames).__name__:  # It raises, also for a frame that is not kept.
                arrays.numbers(frames, what)
            if self._envs.shape and frames is not None:
                is_dict = isinstance(frames, Mapping)
                for batch in (
                    (arrays.lookup(frames, key) for key in self._setting.keys)
                    if is_dict
                    else [frames]
                ):
                    if batch is not None:
                        arrays.check_batch(batch, self._envs, what)
            return frames
        if self._envs.shape:
            return frames
        if (takes_indices := self._takes_indices.get(what)) is None:
            parameters = inspect.signature(frames).parameters.values()
            takes_indices = any(
                p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters
            )
            self._takes_indices[what] = takes_indices
        return frames if takes_indices else partial(_one_frame, frames)

    def _final(self, outputs: Frames, final: Any) -> Callable[[Array, Info], tuple[Values, Mask]]:
        envs, final = self._envs, self._checked(final, "final_frames")
        is_listed = bool(envs.shape) and arrays.is_per_env(final)

        def last_frames(ended: Array, info: Info) -> tuple[Values, Mask]:
            if not (is_listed or callable(final) or self._setting.is_lazy):
                return Either(ended, Frames(self._setting, final, info), outputs), envs.everyone
            ended, known = on_host(ended), envs.everyone
            if is_listed:
                known = np.array([final[index] is not None for index in envs.indices])
            return FinalFrames(outputs, final, ended & known, info), known | ~ended

        return last_frames


def _one_frame(render: Callable[[], Any], indices: list[int]) -> list[Any]:
    before_render(getattr(render, "__self__", None))
    return [render()]
