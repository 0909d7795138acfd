"""Turns the calls that TorchRL makes to a transform into steps."""

import sys
import weakref
from collections.abc import Callable
from functools import partial
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, Transform

from torchrl_video.adapters.torchrl.fillers import filler_rows, unmarked_filler_rows
from torchrl_video.adapters.torchrl.inspect_env import OnDone, Specs, inspect_env, transforms_before
from torchrl_video.adapters.torchrl.render import PixelRenderTransform
from torchrl_video.adapters.torchrl.steps import RunningRows, StepReader, spread
from torchrl_video.adapters.torchrl.values import BlankedValues, RenderedValues, TensorDictValues
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import unless_empty, without
from torchrl_video.compat.envs import was_step_broken_off
from torchrl_video.compat.tensors import OWN_DICT
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Step
from torchrl_video.core.stream import Adapter
from torchrl_video.core.values import NOTHING
from torchrl_video.overlays.numbers import COLUMNS
from torchrl_video.sinks.episodes import EpisodeSink
from torchrl_video.sinks.video.options import VideoOptions

_Taken = tuple[Tensor | None, int | None, int, Array]
"""A step's flag at the root, the writes to that so far, its count of entries, and who was done."""

_RESET = object()
_NEXT_STEP = (
    "This Gymnasium vector env has autoreset_mode NEXT_STEP, as from GymEnv(num_envs=). TorchRL "
    "takes its resets for steps, so its episodes cannot be recorded. Use a SerialEnv, or a mode of "
    "SAME_STEP or DISABLED, as in GymWrapper(gymnasium.make_vec(name, 4, 'sync', "
    "vector_kwargs={'autoreset_mode': 'Disabled'}))."
)


class EnvAdapter(Adapter):
    """Every way in which an env can reset itself ends here.

    From the inverse pass until its step has been taken, `call` is the frame of that pass. It is
    looked at only if the step never comes.
    """

    sees_every_call = True

    def __init__(
        self,
        core: RecorderCore[Any],
        recorder: Transform,
        env: "weakref.ref[EnvBase]",
        specs: Specs,
    ) -> None:
        video = core.options if isinstance(core.options, VideoOptions) else None
        keys = () if video is None else video.keys
        earlier = [t for t in transforms_before(recorder) if isinstance(t, PixelRenderTransform)]
        renderers = {t._key: t for t in earlier if t._key in keys}
        self._switches = [renderer._shared for renderer in renderers.values()]
        self._renderers = {k: partial(_render, t, env) for k, t in renderers.items() if t.on_demand}
        on_demand = self._renderers if video else [t._key for t in earlier if t.on_demand]
        info, self._traits = inspect_env(recorder, specs, keys, list(on_demand))
        self._env, self._pauses, self._video = env, core.pauses, video
        self._on_done = self._traits.on_done
        if self._on_done is OnDone.LATE:
            if video is None or video.needs_episodes:
                raise ValueError(_NEXT_STEP)
            self._on_done = OnDone.BLANK
        self.stream = core.new_stream(info, self)
        self._unchecked = [renderers[key] for key in self._renderers]
        self._values: Callable[[TensorDictBase, EnvSelection], TensorDictValues] = (
            partial(RenderedValues, renderers=self._renderers)
            if self._renderers
            else TensorDictValues
        )
        shown = () if video is None else (*video.overlay, *video.curves)
        self._shows_actions = any(key in info.action_keys for key in shown)
        self._reads_inputs = video is None or any("/".join(key) not in COLUMNS for key in shown)
        self._stores_flags = video is None and not isinstance(self.stream.sink, EpisodeSink)
        self._looks_for_fillers = (
            video is not None and video.timing.is_episodic and not self._renderers
        )
        self._has_groups = any(len(key) > 1 for key in info.reward_keys + self._traits.done_keys)
        self._reader: StepReader | None = None
        self._running: RunningRows | None = None
        self._hidden: frozenset[Key] = frozenset()
        self._first_keys: set[Key] = set()
        self._input: TensorDictBase | None = None  # As it passed the recorder.
        self._last: TensorDictBase | None = None  # Later transforms mostly write into this.
        self._taken: _Taken | None = None  # Until it has been reviewed.
        self._restarted: Array = None  # The envs that were reset in the last step.
        self._unreset: Array = None  # Those that have reset themselves, unless a reset comes.

    @property
    def is_gone(self) -> bool:
        return self._env() is None

    def before_reset(self, td: TensorDictBase | None) -> None:
        """The last moment at which the old episode can be rendered."""
        if self.call is not None:
            self._look_into_last_call()
        if self._taken is not None:
            self._review()
        reader = self._reader
        if self._renderers and reader and (td is None or td.batch_size == reader.envs.shape):
            self._render_last(reader.reset_rows(td)[0])
        self.call = _RESET

    def after_reset(self, td: TensorDictBase | None, reset_td: TensorDictBase) -> None:
        began = perf_counter()
        if self.call is not None and self.call is not _RESET:
            self._look_into_last_call()
        if self._taken is not None and (late := self.before_cut()) is not None:
            self.stream.add([late], began)
        is_paused = self._is_paused() if self._pauses or self._switches else False
        self.call, self._last, self._running = _RESET, None, None
        while self._unchecked and not is_paused:
            self._unchecked[-1]._check_render_mode(self._env(), reset_td)
            self._unchecked.pop()
        reader = self._reader
        if reader is None or reader.envs.shape != reset_td.batch_size:
            reader = self._read_anew(reset_td, is_paused)
        rows, is_masked = (None, False) if reader is None else reader.reset_rows(td)
        if reader is None or rows is None:
            self.call = None
            return
        if self._unreset is not None:
            self._unreset = without(self._unreset, rows)
        first = self._values(reset_td, reader.envs)
        # An env that resets itself goes on after a truncation, and gives no observation.
        is_empty = self._on_done is not None and not self._first_keys <= {*first.all_keys()}
        step = self._reset(reader.envs, rows, None if is_empty else first, is_paused)
        step.done = rows if is_masked else None
        self.stream.add([step], began)

    def before_step(self, td: TensorDictBase) -> None:
        if self.call is not None:
            self._look_into_last_call()
        # Earlier transforms may put other actions into it.
        self._input = td.copy() if self._shows_actions else td
        if self._video is None and self._reader is not None:
            self._show_inputs(self._reader.envs, td)
        self.call = sys._getframe()

    def take_step(self, td: TensorDictBase, next_td: TensorDictBase) -> None:
        began, outer, self._input = perf_counter(), self._input, None
        is_paused = self._is_paused() if self._pauses or self._switches else False
        reader = self._reader or self._read_anew(next_td, is_paused)
        mask, whole, present = getattr(td, OWN_DICT, td).get("_step", None), next_td, None
        if self._reads_inputs and outer is not None:
            td = outer if self._shows_actions or td.batch_size != next_td.batch_size else td
        if reader is None:
            return
        envs = reader.envs
        if not self._traits.is_batch_locked:
            if is_paused and next_td.batch_size != envs.shape:
                self.stream.miss()
                return
            if (rows := self._running_rows(reader, next_td)) is not None:
                td, whole, present = (
                    spread(td, rows),
                    spread(next_td, rows),
                    envs.pick(rows).numpy(),
                )
        outputs = self._values(whole, envs)
        step = reader.move(whole, outputs)
        if present is not None:
            step.moved = step.has_frame = present
        elif mask is not None:
            step.moved = envs.table(mask.reshape(*envs.shape, -1)).any(1)
        if self._reads_inputs:
            step.inputs = TensorDictValues(td, envs, self._hidden)
        if is_paused:
            step.frames = None
        flag, done = outputs.own.get("done", None), step.done
        writes = None if flag is None or flag.is_inference() else flag._version
        entries = len(outputs.own.keys()) if self._stores_flags else 0
        self._last, self._taken = (
            whole,
            (flag, writes, entries, None if done is None else host.copy(done)),
        )
        steps = [step]
        if self._on_done is not None:
            steps = self._with_own_resets(envs, step, outputs)
        elif done is not None and self._looks_for_fillers and not is_paused:
            assert self._video is not None
            ended = done if mask is None and present is None else without(done, ~step.moved)
            fillers = unmarked_filler_rows(outputs, ended, self._video, self._traits.untouched_keys)
            step.has_frame = step.has_frame if fillers is None else without(step.has_frame, fillers)
        self.stream.add(steps, began)

    def after_step(self, td: TensorDictBase) -> None:
        """See the whole transition as the last transform left it."""
        next_td, last = getattr(td, OWN_DICT, td).get("next"), self._last
        if self._taken is not None and self._taken[1] is not None:
            own, (flag, writes, entries, _) = getattr(next_td, OWN_DICT, next_td), self._taken
            is_same = own.get("done", None) is flag and flag._version == writes
            if is_same and not (
                self._stores_flags and (len(own.keys()) != entries or self._has_groups)
            ):
                self._taken = None
        if self._taken is not None:
            self._last = (
                next_td if last is not None and next_td.batch_size == last.batch_size else last
            )
            self._review()
        if self._unreset is not None and self._on_done is OnDone.NATIVE:
            self.stream.add(self._missing_reset(), perf_counter())

    def _review(self) -> None:
        if (late := self.before_cut()) is not None:
            self._render_last(late.done)
            self.stream.add([late], perf_counter())

    def before_cut(self) -> Step | None:
        """A later transform, such as a step counter, may have written flags into the last step."""
        reader, last, seen, self._taken = self._reader, self._last, self._taken, None
        if seen is None or reader is None or last is None:
            return None
        (*_, entries, known), done = seen, reader.flag(last, "done", True)
        if self._stores_flags:
            is_news = done is not None or self._has_groups or len(last.keys()) != entries
        else:
            is_news = done is not None and not _is_same(done, known)
        if not is_news:
            return None
        terminated = None if done is None else reader.flag(last, "terminated", True)
        if done is not None and self._restarted is not None:
            done = unless_empty(without(done, self._restarted))
        if self._on_done is not None:
            self._unreset = host.copy(done)
        is_stored = self._stores_flags and not self._is_paused()
        frames = TensorDictValues(last, reader.envs) if is_stored else None
        return Step(frames, done=done, terminated=terminated)

    def _look_into_last_call(self) -> None:
        if not isinstance(self.call, FrameType) or was_step_broken_off(self.call):
            self.stream.miss()
        self.call = None

    def _show_inputs(self, envs: EnvSelection, td: TensorDictBase) -> None:
        """Before the env can overwrite them."""
        began, mask = perf_counter(), getattr(td, OWN_DICT, td).get("_step", None)
        if mask is not None and not mask.any():  # No step will follow.
            return
        steps = [] if self._unreset is None else self._missing_reset()
        if td.batch_size != envs.shape:
            self._input = td.clone()  # Its rows can be placed only after the step.
        elif not ((self._pauses or self._switches) and self._is_paused()):
            steps.append(Step(inputs=TensorDictValues(td, envs, self._hidden)))
        self.stream.add(steps, began)

    def _with_own_resets(
        self, envs: EnvSelection, step: Step, outputs: TensorDictValues
    ) -> list[Step]:
        steps, self._restarted = [*self._missing_reset(), step], None
        if step.done is None or (ended := unless_empty(without(step.done, ~step.moved))) is None:
            return steps
        is_paused, video = step.frames is None, self._video
        if video is not None and self._on_done is not OnDone.BLANK:
            step.first = self._restarted = ended
            step.first_info = outputs if self._on_done is OnDone.NATIVE else None
        elif self._on_done is OnDone.NATIVE:
            if not (is_paused or self._stores_flags):
                keys = self.stream.sink.info.observation_keys
                step.frames = BlankedValues(outputs.td, envs, keys, ended)
            reset = self._reset(envs, ended, outputs, is_paused)
            reset.has_frame, self._restarted = envs.nobody, ended  # Transforms may yet change it.
            steps.append(reset)
        else:
            self._unreset = ended
            if video is not None and not is_paused:
                step.has_frame = without(step.has_frame, filler_rows(outputs, ended, video))
        return steps

    def _missing_reset(self) -> list[Step]:
        """That of the envs which have reset themselves, and were not reset."""
        rows, self._unreset = unless_empty(self._unreset), None
        if rows is None or self._reader is None:
            return []
        step = self._reset(self._reader.envs, rows, None, self._is_paused())
        step.done = rows
        return [step]

    @staticmethod
    def _reset(
        envs: EnvSelection, rows: Array, first: TensorDictValues | None, is_paused: bool
    ) -> Step:
        has_frame = envs.nobody if first is None else envs.everyone
        return Step(
            None if is_paused else first or NOTHING, has_frame, first=rows, first_info=first
        )

    def _render_last(self, rows: Array) -> None:
        if rows is not None and self.stream.sink.lacks_last_frames:
            self.stream.run(self.stream.sink.render_last, rows)

    def _running_rows(self, reader: StepReader, next_td: TensorDictBase) -> Tensor | None:
        if self._running is None:
            self._running = RunningRows(self._new_reader(EnvSelection(reader.envs.shape, None)))
        return self._running.follow(self._last, next_td)

    def _is_paused(self) -> bool:
        return bool(self._pauses) or not all(switch.enabled for switch in self._switches)

    def _read_anew(self, td: TensorDictBase, is_paused: bool) -> StepReader | None:
        """A paused env may be probed with any batch size, which is not followed."""
        sink = self.stream.sink
        if is_paused and not self._traits.is_batch_locked:
            self.stream.miss()
            return None
        envs = self.stream.envs = EnvSelection(tuple(td.batch_size), sink.options.env_indices)
        seen = TensorDictValues(td, envs).all_keys()
        self._first_keys = {*seen}.intersection(sink.info.observation_keys)
        self._hidden = self._traits.final_keys.difference(seen) | self._traits.rewritten_keys
        self._reader, self._unreset, self._restarted = self._new_reader(envs), None, None
        return self._reader

    def _new_reader(self, envs: EnvSelection) -> StepReader:
        return StepReader(envs, self._traits.done_keys, self.stream.sink.info.reward_keys)


def _is_same(first: Array, second: Array) -> bool:
    """False unless that is known without reading from an accelerator."""
    return type(first) is type(second) is np.ndarray and first.tobytes() == second.tobytes()


def _render(
    renderer: PixelRenderTransform, env: "weakref.ref[EnvBase]", td: TensorDictBase
) -> Tensor | None:
    return None if (alive := env()) is None else renderer._render(alive, td)
