"""Tells whether a clip that runs from dump to dump has held exactly one whole episode."""

from typing import Any

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.step import Reset, Signals, Step
from torchrl_video.core.summary import Readings, arrays_of, with_arrays
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.core.transfer import DeviceBuffer


class LoneEpisode:
    """Follows one env behind the device buffer, so no step reads from an accelerator for it.

    Attributes:
        fields: Those of the clip, while it shows one whole episode and no other step.
        is_spoilt: The clip shows more than that, or less.
    """

    def __init__(self, buffer: DeviceBuffer, env_index: int) -> None:
        self.fields: dict[str, Any] = {}
        self.is_spoilt = False
        self._buffer, self._env_index = buffer, env_index
        self._tracker = EpisodeTracker(1)
        self._is_whole = False  # The clip has all steps of the running episode.

    @property
    def return_so_far(self) -> float:
        return float(self.fields.get("episode_return") or self._tracker.returns[0])

    def reset(self, reset: Reset) -> None:
        given = (reset.rows is not None, reset.is_whole, reset.readings)
        self._buffer.push(self._reset, reset.mask, *arrays_of(reset.readings), given=given)

    def step(self, step: Step) -> None:
        arrays = arrays_of(step.readings) if step.readings else ()
        self._buffer.push(self._step, *step.signals, *arrays, given=(step.is_paused, step.readings))

    def truncate(self, signals: Signals) -> None:
        self._buffer.push(self._truncate, signals.done, signals.terminated)

    def miss(self) -> None:
        self._buffer.push(self._leave_gap)

    def begin_clip(self) -> None:
        """Call this with the buffer drained."""
        self.fields, self.is_spoilt = {}, False
        self._is_whole &= not self._tracker.length[0]

    def _reset(
        self, truncates: bool, is_whole: bool, readings: Readings, rows: Mask, *arrays: Array
    ) -> None:
        if rows[0]:
            if truncates:
                self._truncate(rows, None)
            self._leave_gap()
            self._tracker.reset(rows, with_arrays(readings, arrays))
            self._is_whole = is_whole

    def _step(self, is_paused: bool, readings: Readings, *arrays: Array) -> None:
        signals = Signals(*arrays[:4])
        readings = readings and with_arrays(readings, arrays[4:])
        if is_paused:
            self._leave_gap()
        elif (self.fields or not self._is_whole) and signals.moved[0]:
            self.fields, self.is_spoilt = {}, True
        self._note(self._tracker.step(signals, not is_paused, readings))

    def _truncate(self, done: Mask, terminated: Mask | None) -> None:
        self._note(self._tracker.truncate(done, terminated))

    def _leave_gap(self) -> None:
        tracker = self._tracker
        self.is_spoilt |= bool(self._is_whole and tracker.length[0] and not tracker.is_over[0])
        self._is_whole = False

    def _note(self, ended: Mask | None) -> None:
        if ended is not None and self._is_whole and not self.is_spoilt:
            place = {"env_index": self._env_index, "episode": self._tracker.number.item()}
            self.fields = self._tracker.describe(0) | place
