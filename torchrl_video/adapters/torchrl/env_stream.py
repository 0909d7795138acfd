"""Turns the calls that TorchRL makes to a transform into resets, steps and truncations."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, Transform

from torchrl_video.adapters.torchrl.fillers import filler_rows, unmarked_filler_rows
from torchrl_video.adapters.torchrl.inspect_env import (
    AutoReset,
    Specs,
    inspect_env,
    transforms_before,
)
from torchrl_video.adapters.torchrl.render import PixelRenderTransform
from torchrl_video.adapters.torchrl.steps import (
    RunningRows,
    StepReader,
    spread,
)
from torchrl_video.adapters.torchrl.values import (
    BlankedValues,
    InputValues,
    RenderedValues,
    TensorDictValues,
)
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import may_be_set, on_host, without
from torchrl_video.compat.envs import is_inverse_of_step
from torchrl_video.compat.tensors import get_entry
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.sink import Tracking
from torchrl_video.core.step import Reset, Signals, Step, Truncation
from torchrl_video.core.stream import Stream
from torchrl_video.sinks.episodes import EpisodeSink
from torchrl_video.sinks.video.options import VideoOptions

_NEXT_STEP = (
    "This Gymnasium vector env has autoreset_mode NEXT_STEP, as from GymEnv(num_envs=). TorchRL "
    "takes its resets for steps, so its episodes cannot be recorded. Use a SerialEnv, or a mode of "
    "SAME_STEP or DISABLED, as in GymWrapper(gymnasium.make_vec(name, 4, 'sync', "
    "vector_kwargs={'autoreset_mode': 'Disabled'}))."
)


class EnvStream(Stream):
    """Every way in which an env can reset itself ends here, as masks and resets.

    Attributes:
        previews: `before_step` is of use.
        reviews: `after_step` is of use.
    """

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
        info, self._habits = inspect_env(recorder, specs, keys, list(on_demand))
        super().__init__(core.new_sink(info), core.lock)
        self._env, self._pauses, self._auto_reset = env, core.pauses, self._habits.auto_reset
        if self._auto_reset is AutoReset.LATE:
            if video is None or self.sink.tracking is not Tracking.NONE or video.summary.is_asked:
                raise ValueError(_NEXT_STEP)
            self._auto_reset = AutoReset.BLANK
        self._unchecked = [renderers[key] for key in self._renderers]
        self._video = video
        self._values: Callable[[TensorDictBase, EnvSelection], TensorDictValues] = (
            partial(RenderedValues, renderers=self._renderers)
            if self._renderers
            else TensorDictValues
        )
        self._shows_actions = video is not None and any(
            key in info.action_keys for key in (*video.overlay, *video.curves)
        )
        # Images that may be fillers are looked at when an env is done, so that must be known.
        self._fillers = video if self._auto_reset is AutoReset.BLANK else None
        self._reads_signals = self._fillers is not None or self.sink.tracking is not Tracking.NONE
        self._checks_for_fillers = (
            video is not None and self.sink.follows_episodes and not self._renderers
        )
        self._follows = self.sink.tracking is not Tracking.NONE
        self.previews = self._follows or self.sink.keeps_inputs
        self.reviews = self._follows or self.sink.keeps_flags or not self._habits.is_batch_locked
        self._reader: StepReader | None = None
        self._running: RunningRows | None = None
        self._hidden: frozenset[Key] = frozenset()
        self._first_keys: set[Key] = set()
        self._input: TensorDictBase | None = None  # As it passed the recorder.
        self._last: TensorDictBase | None = None  # Later transforms mostly write into this.
        self._is_reviewed = True
        self._restarted: Array = None  # The envs that were reset in the last step.
        self._unreset: Array = None  # Those that have reset themselves, unless a reset comes.

    @property
    def is_gone(self) -> bool:
        return self._env() is None

    def before_reset(self, td: TensorDictBase | None) -> None:
        """The last moment at which the old episode can be rendered."""
        self.truncate()
        reader = self._reader
        if not (self._renderers and reader and self.sink.lacks_last_frames):
            return
        if td is None or td.batch_size == reader.envs.shape:
            self.settle()
            rows = reader.reset_rows(td)
            self.sink.prepare_end(reader.envs.everyone if rows is None else on_host(rows), True)

    def after_reset(self, td: TensorDictBase | None, reset_td: TensorDictBase) -> None:
        self.begin()
        self.truncate(is_env_unchanged=False)
        self._last, is_paused = None, self._is_paused()
        while self._unchecked and not is_paused:
            self._unchecked[-1]._check_render_mode(self._env(), reset_td)
            self._unchecked.pop()
        if (reader := self._reader_for(reset_td, is_paused)) is not None:
            rows = reader.reset_rows(td)
            if self._unreset is not None:
                self._unreset = None if rows is None else without(self._unreset, rows)
            self._running = None
            first = self._values(reset_td, reader.envs)
            # An env that resets itself goes on after a truncation, and gives no observation.
            is_empty = self._auto_reset is not None and not self._first_keys <= {*first.all_keys()}
            known = None if is_empty else first
            self.reset(Reset(reader.envs, rows, known, is_paused, info=known))
        self.end()

    def before_step(self, td: TensorDictBase) -> None:
        reader, mask = self._reader, get_entry(td, ("_step",))
        if reader is None or (mask is not None and not mask.any()):  # No step will follow.
            return
        if self.sink.keeps_inputs:
            self.begin()
            self._make_up_reset(reader.envs, is_paused := self._is_paused())
            if td.batch_size != reader.envs.shape:
                self._input = td.clone()  # Its rows can be placed only after the step.
            elif not is_paused:
                self.take_inputs(InputValues(td, reader.envs, self._hidden))
            self.end()
        elif self._shows_actions:
            self._input = td.copy()  # Earlier transforms may put other actions into it.
        if not self._habits.may_skip and is_inverse_of_step():
            self.expect_step()

    def take_step(self, td: TensorDictBase, next_td: TensorDictBase) -> None:
        self.begin(is_step=True)
        self._is_reviewed = True
        is_paused = self._is_paused() if self._pauses or self._switches else False
        if self._input is not None:
            td, self._input = self._input, None
        if (reader := self._reader or self._reader_for(next_td, is_paused)) is None:
            pass
        elif self._habits.is_batch_locked:
            self._take(reader, td, next_td, None, is_paused)
        elif is_paused and next_td.batch_size != reader.envs.shape:
            self.miss()
        else:
            self._take_some_rows(reader, td, next_td, is_paused)
        self.end()

    def after_step(self, td: TensorDictBase) -> None:
        """See the whole transition as the last transform left it."""
        next_td, last = get_entry(td, ("next",)), self._last
        if last is not None and (next_td is last or next_td.batch_size == last.batch_size):
            self._last = next_td
        self.truncate()
        if (
            self._unreset is not None
            and self._auto_reset is AutoReset.NATIVE
            and self._reader is not None
        ):
            self._make_up_reset(self._reader.envs, self._is_paused())

    def late_truncation(self) -> Truncation | None:
        """A later transform, such as a step counter, may have written one into the last step."""
        reader, last, keeps_flags = self._reader, self._last, self.sink.keeps_flags
        if (
            self._is_reviewed
            or reader is None
            or last is None
            or not (self._follows or keeps_flags)
        ):
            return None
        self._is_reviewed = True
        if not keeps_flags and self._auto_reset is None and reader.has_read(last):
            return None
        done, terminated = reader.ends(last)
        if not keeps_flags and (done is reader.envs.nobody or not may_be_set(done)):
            return None
        signals = Signals(reader.envs.everyone, done, terminated)
        if self._restarted is not None:
            signals = signals._replace(done=without(signals.done, self._restarted))
        if self._auto_reset is not None and self._follows:
            self._unreset = without(signals.done, reader.envs.nobody)
        return Truncation(TensorDictValues(last, reader.envs), signals, self._is_paused())

    def _take_some_rows(
        self, reader: StepReader, td: TensorDictBase, next_td: TensorDictBase, is_paused: bool
    ) -> None:
        if self._running is None:
            self._running = RunningRows(self._new_reader(EnvSelection(reader.envs.shape, None)))
        if (rows := self._running.follow(self._last, next_td)) is None:
            self._take(reader, td, next_td, None, is_paused)
        else:
            present = reader.envs.pick(rows).numpy()
            self._take(reader, spread(td, rows), spread(next_td, rows), present, is_paused)

    def _take(
        self,
        reader: StepReader,
        td: TensorDictBase,
        next_td: TensorDictBase,
        present: Array,
        is_paused: bool,
    ) -> None:
        envs, signals = reader.envs, reader.nothing
        if self._reads_signals:
            signals = reader.signals(next_td, reader.moved(td) if present is None else present)
        outputs = self._values(next_td, envs)
        inputs = InputValues(td, envs, self._hidden) if self.sink.reads_inputs else outputs
        has_frame = envs.everyone if present is None else present
        step = Step(envs, inputs, outputs, signals, has_frame, is_paused)
        if self._auto_reset is not None:
            self._take_with_auto_reset(step, next_td)
        else:
            if signals.done is not envs.nobody and self._checks_for_fillers:
                self._leave_out_unmarked_fillers(step)
            self.step(step)
        self._last, self._is_reviewed = next_td, False

    def _leave_out_unmarked_fillers(self, step: Step) -> None:
        moved, ended, *_ = step.signals
        ended = ended if moved is step.envs.everyone else without(ended, ~moved)
        if self._video is not None and may_be_set(ended) and not step.is_paused:
            untouched = self._habits.untouched_keys
            step.has_frame = without(
                step.has_frame, unmarked_filler_rows(step.outputs, ended, self._video, untouched)
            )

    def _take_with_auto_reset(self, step: Step, next_td: TensorDictBase) -> None:
        envs, first, (moved, done, *_) = step.envs, step.outputs, step.signals
        self._make_up_reset(envs, step.is_paused)
        ended = without(done, ~moved)
        is_native, has_ends = self._auto_reset is AutoReset.NATIVE, may_be_set(ended)
        step.shows_next = self._auto_reset is not AutoReset.BLANK
        if has_ends and self._fillers is not None and not step.is_paused:
            step.has_frame = without(step.has_frame, filler_rows(first, ended, self._fillers))
        if has_ends and is_native and isinstance(self.sink, EpisodeSink):
            step.outputs = BlankedValues(next_td, envs, self.sink.info.observation_keys, ended)
        if has_ends and self._habits.loses_last:
            step.lost = ended
        self._restarted = None
        if has_ends and self._follows:
            self._unreset = ended
        self.step(step)
        if has_ends and self._follows and is_native:
            self._restarted, self._unreset = ended, None
            self.reset(Reset(envs, ended, first, step.is_paused, is_automatic=True, info=first))

    def _make_up_reset(self, envs: EnvSelection, is_paused: bool) -> None:
        rows, self._unreset = self._unreset, None
        if rows is not None and may_be_set(rows):
            self.reset(Reset(envs, rows, None, is_paused, is_automatic=True))

    def _is_paused(self) -> bool:
        for switch in self._switches:
            if not switch.enabled:
                return True
        return bool(self._pauses)

    def _reader_for(self, td: TensorDictBase, is_paused: bool) -> StepReader | None:
        """A paused env may be probed with any batch size, which is not followed."""
        if self._reader is not None and self._reader.envs.shape == td.batch_size:
            return self._reader
        if is_paused and not self._habits.is_batch_locked:
            self.miss()
            return None
        envs = EnvSelection(tuple(td.batch_size), self.sink.options.env_indices)
        seen = TensorDictValues(td, envs).all_keys()
        self._first_keys = {*seen}.intersection(self.sink.info.observation_keys)
        self._hidden = self._habits.final_keys.difference(seen) | self._habits.rewritten_keys
        self._reader, self._unreset, self._restarted = self._new_reader(envs), None, None
        return self._reader

    def _new_reader(self, envs: EnvSelection) -> StepReader:
        return StepReader(envs, self._habits.done_keys, self.sink.info.reward_keys)


def _render(
    renderer: PixelRenderTransform, env: "weakref.ref[EnvBase]", td: TensorDictBase
) -> Tensor | None:
    return None if (alive := env()) is None else renderer._render(alive, td)
