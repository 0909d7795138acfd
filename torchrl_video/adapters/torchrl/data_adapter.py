"""Turns tensordicts that come from no env into steps."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any, cast

from tensordict import TensorDictBase

from torchrl_video.adapters.torchrl.steps import StepReader
from torchrl_video.adapters.torchrl.values import TensorDictValues
from torchrl_video.arrays.keys import Key
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Step
from torchrl_video.core.stream import Adapter
from torchrl_video.core.values import NOTHING
from torchrl_video.frames.origin import Bounds
from torchrl_video.sinks.video.options import VideoOptions


class DataAdapter(Adapter):
    """For an overlay, the rows since the last dump are taken as steps that follow each other."""

    def __init__(self, core: RecorderCore[Any], bounds: Mapping[Key, Bounds]) -> None:
        self.stream = core.new_stream(EnvInfo(bounds=bounds), self)
        video = core.options if isinstance(core.options, VideoOptions) else None
        self._has_overlay = video is not None and bool(video.overlay)
        self._is_grid = video is not None and video.grid.is_used(in_env=False)
        self._image_is_result = video is not None and video.keys[0][0] == "next"
        self._is_one_picture = video is not None and not video.overlay  # No row has numbers.
        self._pauses = core.pauses
        self._reader: StepReader | None = None
        self._earlier: Step | None = None  # The flags and reward of the row before.

    def take(self, td: TensorDictBase) -> None:
        if self._pauses or not td.batch_size.numel():
            return
        indices = self.stream.sink.options.env_indices
        if self._has_overlay and td.batch_size and not self._is_grid:
            rows = td.reshape(-1)
            for row in EnvSelection(tuple(td.batch_size), indices).indices:
                self._take_row(rows[row], None)
        else:
            self._take_row(td, indices)

    def before_cut(self) -> None:
        self._reader = None  # The next data need not follow on from this.

    def _take_row(self, td: TensorDictBase, indices: tuple[int, ...] | None) -> None:
        began = perf_counter()
        if self._reader is None or self._reader.envs.shape != td.batch_size:
            batch = EnvSelection(tuple(td.batch_size), indices)
            self._reader, self._earlier = StepReader(batch, (), ()), None
            self.stream.envs = EnvSelection((), None) if self._is_one_picture else batch
        envs, counted = self._reader.envs, cast(EnvSelection, self.stream.envs)
        steps = [step := Step(has_frame=counted.everyone, moved=counted.everyone)]
        if self._has_overlay:
            result, earlier = td.get("next", td), self._earlier
            flags = result.select("reward", "done", "terminated", strict=False).clone()
            led_here = self._earlier = self._reader.move(flags, NOTHING)
            if result is not td and not self._image_is_result:  # That was in the row before.
                led_here = earlier or Step(moved=envs.nobody, reward=led_here.reward)
                step.moved, step.first = led_here.moved, led_here.done
            else:
                td = td if result is td else td.copy().update(result)
                if earlier is not None and earlier.done is not None:
                    steps.insert(0, Step(NOTHING, envs.nobody, first=earlier.done))
            step.done, step.terminated, step.reward = (
                led_here.done,
                led_here.terminated,
                led_here.reward,
            )
        step.frames = step.inputs = TensorDictValues(td, envs)
        self.stream.add(steps, began)
