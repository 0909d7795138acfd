"""Every way in which a TorchRL env can reset itself ends here, as the flags of steps."""

from torchrl_video.adapters.torchrl.fillers import filler_rows, lost_rows
from torchrl_video.adapters.torchrl.inspect_env import OnDone
from torchrl_video.adapters.torchrl.values import BlankedValues, TensorDictValues
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import unless_empty, without
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.step import Step
from torchrl_video.sinks.video.options import VideoOptions


class OwnResets:
    """
    Args:
        first_keys: The observations that a true reset gives.
        blanked: Those to blank where they already belong to the next episode.
        untouched: Those that reach the recorder as the env gave them.

    Attributes:
        unreset: The envs that have reset themselves, and whose reset has not been seen.
    """

    def __init__(
        self,
        on_done: OnDone,
        video: VideoOptions | None,
        info: EnvInfo,
        first_keys: set[Key],
        blanked: tuple[Key, ...],
        untouched: frozenset[Key],
    ) -> None:
        self.on_done, self._video, self._info = on_done, video, info
        self._first_keys, self._blanked = first_keys, blanked
        # TorchRL passes on a vector env's final observation only under this name.
        self._witnesses = untouched or (() if info.loses_last else [("observation",)])
        self.unreset: Array = None
        self._restarted: Array = None  # The envs that began anew in the last move.

    def around(self, move: Step, outputs: TensorDictValues) -> list[Step]:
        """A move, with the resets before and in it."""
        is_paused, video = move.frames is None, self._video
        steps, self._restarted = [*self.missing(is_paused), move], None
        if move.done is None or (ended := unless_empty(without(move.done, ~move.moved))) is None:
            return steps
        if self.on_done is OnDone.BLANK or (self.on_done is OnDone.FIRST and video is None):
            self.unreset = ended
            if not is_paused and (lost := self._lost(outputs, ended)) is not None:
                move.has_frame = without(move.has_frame, lost)
        elif video is not None:
            move.first = self._restarted = ended
            move.first_info = outputs if self.on_done is OnDone.NATIVE else None
        else:  # The next step's input has the last word on the first observation.
            steps.append(Step(move.frames, outputs.envs.nobody, first=ended, done=ended))
            steps[-1].first_info, self._restarted = outputs, ended
            if not is_paused:
                move.frames = BlankedValues(outputs.td, outputs.envs, self._blanked, ended)
                move.has_frame = without(move.has_frame, ended)
        return steps

    def _lost(self, outputs: TensorDictValues, ended: Array) -> Array:
        """A transform may have ended an episode that the env has not, and so lost nothing."""
        if self._video is not None:
            return filler_rows(outputs, ended, self._video, self._info)
        if self.on_done is OnDone.FIRST:
            return ended
        return lost_rows(outputs, ended, self._witnesses)

    def see_late_end(self, late: Step) -> None:
        if late.done is not None and self._restarted is not None:
            late.done = unless_empty(without(late.done, self._restarted))
        self.unreset = host.copy(late.done)

    def see_reset(self, rows: Array, first: TensorDictValues) -> TensorDictValues | None:
        """Return ``first``, unless the env has gone on after a truncation and gives nothing."""
        if self.unreset is not None:
            self.unreset = without(self.unreset, rows)
        return first if self._first_keys <= {*first.all_keys()} else None

    def missing(self, is_paused: bool) -> list[Step]:
        rows, self.unreset = unless_empty(self.unreset), None
        return [] if rows is None else [Step.reset(rows, None, None, is_paused, is_masked=True)]
