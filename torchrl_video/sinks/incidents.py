"""Saves the last steps of envs in which something went wrong, as data and as video."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from torchrl_video.arrays.entries import Entries
from torchrl_video.core.envs import EnvInfo
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.episodes.columns import to_pictures
from torchrl_video.frames.geometry import tile
from torchrl_video.frames.layout import guess_layout
from torchrl_video.frames.levels import Levels
from torchrl_video.frames.origin import Origin
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.sending import send_frames
from torchrl_video.runs.clip import Clip

MAX_AT_ONCE = 16
"""How many envs are saved when many fail together, as they do when the policy is the cause."""

_NO_IMAGES = (
    "The FlightRecorder has saved no clip, because a PixelRenderTransform with on_demand=True "
    "stores no images. Leave on_demand out, or give the recorder render_later."
)

Save = Callable[[Entries, int, Path], Path | str]
"""Writes entries with so many steps under a name like the one given, and returns the place."""


@dataclass
class History:
    clip: Clip
    entries: Entries
    steps: int
    info: EnvInfo
    is_drawn_later: bool = False
    path: Path | str | None = None


class HistoriesParcel(Parcel):
    """``news`` is what the user is warned of, together with where it has been saved."""

    def __init__(
        self, log: Log, histories: list[History], run: Path, save: Save, news: str | None = None
    ) -> None:
        super().__init__(log)
        self.histories = histories
        self._run, self._save, self._news = run, save, news

    def start(self) -> None:
        news, self._news = self._news, None
        try:
            while self.histories:
                self.results.append(self._write(self.histories[0]))
                del self.histories[0]
            result = f"Saved {', '.join(map(str, self.results)) or 'nothing more'}."
        except BaseException as error:
            result = f"Saving failed ({error}); save() and close() try again."
            raise
        finally:
            if news is not None:
                self.log.warn(RuntimeWarning(f"{news} {result}"))
        if news is not None:
            self.results = []

    def _write(self, history: History) -> Path | str:
        clip = history.clip
        wanted = self._run / "data" / f"{clip.tag}_{clip.step}.pt"
        history.path = history.path or self._save(history.entries, history.steps, wanted)
        if history.is_drawn_later:
            return history.path
        if (frames := _frames(history)) is not None:
            send_frames(Destination("mp4", self._run), clip, frames.numpy())
        elif history.info.on_demand_keys:
            self.log.warn(UserWarning(_NO_IMAGES))
        return history.path


def _frames(history: History) -> Tensor | None:
    """The image after each step that returned: ``"pixels"``, or else the first uint8 image."""
    tensors = history.entries.tensors
    steps = history.steps - (("completed",) in tensors)
    results = [
        (key, values[:steps]) for key, values in tensors.items() if key[0] == "next" and steps
    ]
    for key, values in sorted(results, key=lambda item: item[0][-1] != "pixels"):
        origin = history.info.origin(key[1:])
        if origin.stack is not None and origin.stack.fits(values.shape[1:]):
            values = tile(origin.stack.as_views(values))
        if values.dtype != torch.uint8 and key[-1] == "pixels" and values.ndim > 2:
            values = _to_uint8(values, origin)
        if (frames := to_pictures(values)) is not None:
            return frames
    return None


def _to_uint8(values: Tensor, origin: Origin) -> Tensor:
    """A fault may have put anything in the last frames, so the first one sets the range."""
    channels = {"hw": None, "chw": -3, "hwc": -1}[guess_layout(values.shape[1:], "hwc")]
    images = values[..., None] if channels is None else values.movedim(channels, -1)
    try:
        levels = torch.stack(list(map(Levels(None, origin, "pixels"), images)))
    except ValueError:
        levels = torch.stack(list(map(Levels("auto", origin, "pixels"), images)))
    return levels[..., 0] if channels is None else levels.movedim(-1, channels)
