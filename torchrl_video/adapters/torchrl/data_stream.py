"""Turns tensordicts that come from no env into steps."""

from collections.abc import Mapping
from typing import Any

from tensordict import TensorDictBase

from torchrl_video.adapters.torchrl.steps import StepReader
from torchrl_video.adapters.torchrl.values import TensorDictValues
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import may_be_set
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.sink import Cut
from torchrl_video.core.step import Reset, Signals, Step
from torchrl_video.core.stream import Stream
from torchrl_video.frames.levels import Bounds
from torchrl_video.sinks.video.options import VideoOptions


class DataStream(Stream):
    """For an overlay, the rows since the last dump are taken as steps that follow each other."""

    def __init__(self, core: RecorderCore[Any], bounds: Mapping[Key, Bounds]) -> None:
        super().__init__(core.new_sink(EnvInfo(bounds=bounds)), core.lock)
        video = core.options if isinstance(core.options, VideoOptions) else None
        self._has_overlay = video is not None and bool(video.overlay)
        self._is_grid = video is not None and video.grid.is_used(in_env=False)
        self._image_is_result = video is not None and video.keys[0][0] == "next"
        self._pauses = core.pauses
        self._reader: StepReader | None = None
        self._earlier: Signals | None = None

    def take(self, td: TensorDictBase) -> None:
        if self._pauses or not td.batch_size.numel():
            return
        self.begin()
        indices = self.sink.options.env_indices
        if self._has_overlay and td.batch_size and not self._is_grid:
            rows = td.reshape(-1)
            for row in EnvSelection(tuple(td.batch_size), indices).indices:
                self._take_row(rows[row], None)
        else:
            self._take_row(td, indices)
        self.end()

    def cut(self, why: Cut, splits: bool = True) -> None:
        self._earlier = None
        super().cut(why, splits)

    def _take_row(self, td: TensorDictBase, indices: tuple[int, ...] | None) -> None:
        if self._reader is None or self._reader.envs.shape != td.batch_size:
            envs = EnvSelection(tuple(td.batch_size), indices)
            self._reader, self._earlier = StepReader(envs, (), ()), None
        envs, signals, is_before = self._reader.envs, self._reader.nothing, False
        if self._has_overlay:
            result, earlier = td.get("next", td), self._earlier
            flags = result.select("reward", "done", "terminated", strict=False).clone()
            signals = self._earlier = self._reader.signals(flags, envs.everyone)
            if is_before := result is not td and not self._image_is_result:
                # What led to this image was in the row before.
                signals = earlier or self._reader.nothing._replace(
                    moved=envs.nobody, reward=signals.reward
                )
            else:
                td = td if result is td else td.copy().update(result)
                if earlier is not None and may_be_set(earlier.done):
                    self.reset(Reset(envs, earlier.done, None, is_automatic=True))
        values = TensorDictValues(td, envs)
        self.step(Step(envs, values, values, signals, envs.everyone, shows_next=is_before))
