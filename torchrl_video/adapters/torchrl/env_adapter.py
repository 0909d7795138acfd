"""Turns the calls that TorchRL makes to a transform into steps."""

import sys
import weakref
from dataclasses import replace
from functools import partial
from time import perf_counter
from types import FrameType
from typing import Any, cast

from tensordict import TensorDictBase
from torchrl.envs import EnvBase, Transform

from torchrl_video.adapters.torchrl.fillers import (
    lost_rows,
    rules_out_fillers,
    unmarked_filler_rows,
)
from torchrl_video.adapters.torchrl.inspect_env import OnDone, Specs, inspect_env
from torchrl_video.adapters.torchrl.own_resets import OwnResets
from torchrl_video.adapters.torchrl.renderers import Renderers
from torchrl_video.adapters.torchrl.seeds import Seeds, has_single_gymnasium_envs
from torchrl_video.adapters.torchrl.states import MakeValues, find_scene
from torchrl_video.adapters.torchrl.steps import RunningRows, StepReader, spread
from torchrl_video.adapters.torchrl.values import RenderedValues, TensorDictValues
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import without
from torchrl_video.compat.envs import (
    is_throwaway,
    is_trial,
    reset_options,
    truncating_rollout,
    was_step_broken_off,
)
from torchrl_video.compat.tensors import OWN_DICT
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Step
from torchrl_video.core.stream import Adapter
from torchrl_video.episode_files.spaces import describe_options
from torchrl_video.overlays.keys import with_parts
from torchrl_video.overlays.numbers import COLUMNS
from torchrl_video.sinks.episode_options import EpisodeOptions
from torchrl_video.sinks.video.options import VideoOptions

_STEP, _RESET = "step", "reset"
_NEXT_STEP = (
    "This Gymnasium vector env has autoreset_mode NEXT_STEP, as from GymEnv(num_envs=). TorchRL "
    "takes its resets for steps, so its episodes cannot be recorded. Use a SerialEnv, or a mode of "
    "SAME_STEP or DISABLED, as in GymWrapper(gymnasium.make_vec(name, 4, 'sync', "
    "vector_kwargs={'autoreset_mode': 'Disabled'}))."
)


class EnvAdapter(Adapter):
    """TorchRL calls `before_step`, `take_step` and mostly `after_step`, or the two for a reset.

    From the inverse pass until its step arrives, `call` is the frame of that pass. It is
    looked at only if the step never comes.

    What TorchRL rolls out for itself is taken as a pause.
    """

    sees_every_call = True

    def __init__(
        self,
        core: RecorderCore[Any],
        recorder: Transform,
        env: "weakref.ref[EnvBase]",
        specs: Specs,
    ) -> None:
        video = self._video = core.options if isinstance(core.options, VideoOptions) else None
        keys, shown = ((), ()) if video is None else (video.keys, (*video.overlay, *video.curves))
        renderers = self._renderers = Renderers(recorder, env, video)
        later = getattr(core.options, "later", False)
        stores_episodes = isinstance(core.options, EpisodeOptions)
        used = core.options.in_keys if stores_episodes else keys
        info, self._traits = inspect_env(recorder, specs, used, renderers.lazy_keys, later is True)
        if stores_episodes and not is_throwaway():
            info = replace(info, trial_steps=0)
        self._values: MakeValues = TensorDictValues
        if later:
            scene, self._values = find_scene(later, keys, env(), info.observation_keys)
            info = replace(info, scene=scene)
            video = self._video = video and replace(video, keys=tuple(scene.parts))
        if self._traits.on_done is OnDone.LATE and (video is None or video.needs_episodes):
            raise ValueError(_NEXT_STEP)
        self.stream = core.new_stream(info, self)
        self._env, self._pauses, self._switches = env, core.pauses, renderers.switches
        if renderers.on_demand:
            self._values = partial(RenderedValues, renderers=renderers)
        self._shows_actions = any(
            key in info.action_keys for key in with_parts(shown, info.action_keys)
        )
        self._reads_inputs = video is None or any("/".join(key) not in COLUMNS for key in shown)
        self._stores_flags = video is None and not stores_episodes
        self._may_hide_fillers = (stores_episodes and not has_single_gymnasium_envs(env())) or (
            video is not None and later is not True and not renderers.on_demand
        )
        self._reader: StepReader | None = None
        self._own_resets: OwnResets | None = None
        self._running: RunningRows | None = None
        self._hidden: frozenset[Key] = frozenset()
        self._input: TensorDictBase | None = None  # As it passed the recorder.
        self._seeds, self._is_trial, self._may_pause = Seeds(), False, bool(self._switches)
        self._steps_to_truncation = -1  # While it is not negative, a rollout is to truncate.
        self._awaits_reset = False  # After that truncation.
        self._is_first_step = True

    @property
    def is_gone(self) -> bool:
        return self._env() is None

    def before_step(self, td: TensorDictBase) -> None:
        if self.call is not None:
            self._look_into_last_call()
        # Earlier transforms may put other actions into it.
        self._input = td.copy() if self._shows_actions else td
        if self._video is None and self._reader is not None:
            self._show_inputs(self._reader.envs, td)
        self.call = sys._getframe()

    def take_step(self, td: TensorDictBase, next_td: TensorDictBase) -> None:
        began, outer, self._input, self.call = perf_counter(), self._input, None, _STEP
        is_paused = self._is_paused() if self._pauses or self._may_pause else False
        if (reader := self._reader or self._read_anew(next_td, is_paused)) is None:
            return
        if self._is_first_step:  # Not at the reset, which may have come before the rollout.
            self._is_first_step = False
            self._steps_to_truncation = -1 if self._stores_flags else truncating_rollout() or -1
        self._steps_to_truncation -= 1
        if self._awaits_reset:
            self._awaits_reset = False
            self.stream.add([Step.reset(reader.envs.everyone, None, None, is_paused, True)], began)
        envs, mask, present = reader.envs, getattr(td, OWN_DICT, td).get("_step", None), None
        if self._reads_inputs and outer is not None:
            td = outer if self._shows_actions or td.batch_size != next_td.batch_size else td
        if not self._traits.is_batch_locked:
            if is_paused and next_td.batch_size != envs.shape:
                self.stream.miss()
                return
            td, next_td, present = self._as_whole_batch(reader, td, next_td)
        step = reader.move(next_td, outputs := self._values(next_td, envs))
        if present is not None:
            step.moved = step.has_frame = present
        elif mask is not None:
            step.moved = envs.table(mask.reshape(*envs.shape, -1)).any(1)
        if self._reads_inputs:
            step.inputs = TensorDictValues(td, envs, self._hidden)
        if is_paused:
            step.frames = None
        elif (
            step.done is not None
            and self._may_hide_fillers
            and self._own_resets is None
            and not rules_out_fillers(outputs, step.done, self._traits.untouched_keys)
        ):
            self._leave_out_fillers(step, outputs)
        self.stream.add(
            [step] if self._own_resets is None else self._own_resets.around(step, outputs), began
        )

    def after_step(self, td: TensorDictBase) -> None:
        """See the whole transition as the last transform left it."""
        reader, resets = self._reader, self._own_resets
        if reader is not None and (seen := reader.unreviewed) is not None:
            next_td, (flag, writes, count) = getattr(td, OWN_DICT, td).get("next"), seen
            entries = getattr(next_td, OWN_DICT, next_td)
            is_same = (
                writes is not None and entries.get("done", None) is flag and flag._version == writes
            )
            if self._stores_flags:
                is_same = is_same and not reader.has_groups and len(entries.keys()) == count
            if is_same:
                reader.unreviewed = None
            else:
                if reader.last is not None and next_td.batch_size == reader.last.batch_size:
                    reader.last = next_td
                self._review()
        if resets is not None and resets.unreset is not None and resets.on_done is OnDone.NATIVE:
            self.stream.add(resets.missing(self._is_paused()), perf_counter())

    def before_reset(self, td: TensorDictBase | None) -> None:
        """The last moment at which the old episode can be rendered."""
        if self.call is not None:
            self._look_into_last_call()
        if (reader := self._reader) is not None:
            if reader.unreviewed is not None:
                self._review()
            if self._renderers.on_demand and (td is None or td.batch_size == reader.envs.shape):
                self._render_last(reader.reset_rows(td)[0])
        self.call = _RESET

    def after_reset(self, td: TensorDictBase | None, reset_td: TensorDictBase) -> None:
        began, reader = perf_counter(), self._reader
        if self.call is not None and self.call is not _RESET:
            self._look_into_last_call()
        if reader is not None and reader.unreviewed is not None and (late := self._late_end()):
            self.stream.add([late], began)
        self.call, self._running, self._awaits_reset = _RESET, None, False
        is_same_batch = reader is not None and reader.envs.shape == reset_td.batch_size
        rows, is_masked = reader.reset_rows(td) if reader and is_same_batch else (None, False)
        if not is_masked:
            self._see_restart()
        is_paused = self._is_paused() if self._pauses or self._may_pause else False
        if self._renderers.unchecked and not is_paused:
            self._renderers.check(reset_td)
        if not is_same_batch:
            reader = self._read_anew(reset_td, is_paused)
            rows, is_masked = (None, False) if reader is None else reader.reset_rows(td)
        if reader is not None and rows is not None:
            shown = self._values(reset_td, reader.envs)
            first = shown if self._own_resets is None else self._own_resets.see_reset(rows, shown)
            step = Step.reset(rows, first, first, is_paused, is_masked)
            if not is_masked and self.stream.sink.ledger is not None:
                step.first_columns = self._seeds.take(self._env(), reader.envs)
                if self._video is None and (options := describe_options(reset_options())):
                    step.reset_options = [options] * reader.envs.size
            self.stream.add([step], began)
        self.call = None

    def before_cut(self) -> Step | None:
        late = self._late_end()
        if self._steps_to_truncation < 0 or self.call is not None or truncating_rollout():
            return late
        self._awaits_reset = True
        return self._truncation(late)

    def _see_restart(self) -> None:
        if self._steps_to_truncation >= 0 and (truncation := self._truncation(None)):
            self.stream.add([truncation], perf_counter())
        self._is_trial = is_trial()
        self._may_pause = self._is_trial or bool(self._switches)
        self._is_first_step = True

    def _truncation(self, late: Step | None) -> Step | None:
        self._steps_to_truncation = -1
        done = None if self._reader is None else self._reader.envs.everyone
        return late if done is None else Step(done=done, terminated=late and late.terminated)

    def _late_end(self) -> Step | None:
        reader = self._reader
        if reader is None or self.call is _STEP:  # The stream has yet to get that step.
            return None
        if (late := reader.review(self._stores_flags)) is None or self.call is _STEP:
            return None
        if self._own_resets is not None:
            self._own_resets.see_late_end(late)
        if self._stores_flags and not self._is_paused():
            late.frames = TensorDictValues(reader.last, reader.envs)
        return late

    def _review(self) -> None:
        if (late := self._late_end()) is not None:
            self._render_last(late.done)
            self.stream.add([late], perf_counter())

    def _render_last(self, rows: Array) -> None:
        if rows is not None and self.stream.sink.lacks_last_frames:
            self.stream.run(self.stream.sink.render_last, rows)

    def _look_into_last_call(self) -> None:
        if not isinstance(self.call, FrameType) or was_step_broken_off(self.call):
            self.stream.miss()
        self.call = None

    def _show_inputs(self, envs: EnvSelection, td: TensorDictBase) -> None:
        """Before the env can overwrite them."""
        began, mask = perf_counter(), getattr(td, OWN_DICT, td).get("_step", None)
        if mask is not None and not mask.any():  # No step will follow.
            return
        is_paused = self._is_paused() if self._pauses or self._may_pause else False
        steps = [] if self._own_resets is None else self._own_resets.missing(is_paused)
        if td.batch_size != envs.shape:
            self._input = td.clone()  # Its rows can be placed only after the step.
        elif not is_paused:
            steps.append(Step(inputs=TensorDictValues(td, envs, self._hidden)))
        self.stream.add(steps, began)

    def _leave_out_fillers(self, step: Step, outputs: TensorDictValues) -> None:
        """For an env that may reset itself without saying so."""
        ended, info = without(step.done, ~step.moved), self.stream.sink.info
        untouched = self._traits.untouched_keys
        if self._video is None:
            fillers = lost_rows(outputs, ended, untouched, cast(TensorDictValues, step.inputs))
        else:
            fillers = unmarked_filler_rows(outputs, ended, self._video, info, untouched)
        step.has_frame = step.has_frame if fillers is None else without(step.has_frame, fillers)

    def _as_whole_batch(
        self, reader: StepReader, td: TensorDictBase, next_td: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase, Array]:
        """For an env that may be given only its running rows. The mask has the watched ones."""
        last = None if self._running is None else reader.last
        if self._running is None:
            self._running = RunningRows(self._new_reader(EnvSelection(reader.envs.shape, None)))
        if (rows := self._running.follow(last, next_td)) is None:
            return td, next_td, None
        return spread(td, rows), spread(next_td, rows), reader.envs.pick(rows).numpy()

    def _is_paused(self) -> bool:
        self._is_trial = self._is_trial and is_trial()
        is_off = not all(switch.enabled for switch in self._switches)
        return bool(self._pauses) or self._is_trial or is_off

    def _read_anew(self, td: TensorDictBase, is_paused: bool) -> StepReader | None:
        """A paused env may be probed with any batch size, which is not followed."""
        sink, traits = self.stream.sink, self._traits
        if is_paused and not traits.is_batch_locked:
            self.stream.miss()
            return None
        envs = self.stream.envs = EnvSelection(tuple(td.batch_size), sink.options.env_indices)
        seen, observed = TensorDictValues(td, envs).all_keys(), sink.info.observation_keys
        self._hidden = traits.final_keys.difference(seen) | traits.rewritten_keys
        if traits.on_done is not None:
            on_done = OnDone.BLANK if traits.on_done is OnDone.LATE else traits.on_done
            lost = tuple(key for key in observed if key not in sink.options.summary.success_keys)
            blanked = () if self._stores_flags else lost
            first_keys = {*seen} & {*observed}
            self._own_resets = OwnResets(
                on_done, self._video, sink.info, first_keys, blanked, traits.untouched_keys
            )
        self._reader = self._new_reader(envs)
        return self._reader

    def _new_reader(self, envs: EnvSelection) -> StepReader:
        return StepReader(envs, self._traits.done_keys, self.stream.sink.info.reward_keys)
