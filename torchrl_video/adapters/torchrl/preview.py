"""Looking at the frames of a clip that is still open."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from torchrl_video.sinks.video.takes import Take


class OpenFrames(Sequence[Tensor]):
    """The ``(3, H, W)`` frames that a clip had when this was made. They are read on access."""

    def __init__(self, clip: Take | None) -> None:
        self._clip = clip
        self._length = 0 if clip is None else clip.num_frames

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Tensor]:
        if self._clip is None:
            return
        count = 0
        for frame in islice(self._clip.files[0].read(), self._length):
            count += 1
            yield torch.from_numpy(np.array(frame)).permute(2, 0, 1)
        if count < self._length:
            raise RuntimeError(
                "These frames are gone: their clip has ended. Read recorder.obs before the dump, "
                "or read() the Clip that dump() returns."
            )

    @overload
    def __getitem__(self, index: int) -> Tensor: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...

    def __getitem__(self, index: int | slice) -> Tensor | list[Tensor]:
        wanted = range(self._length)[index]
        if isinstance(wanted, int):
            return next(islice(self, wanted, None))
        found = {place: frame for place, frame in enumerate(self) if place in wanted}
        return [found[place] for place in wanted]

    def __eq__(self, other: object) -> bool:
        """Lets ``recorder.obs == []`` work as it does for a list."""
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(map(torch.equal, self, other))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Lets ``torch.stack(recorder.obs)`` work as it does for a list."""
        return func(*(list(a) if isinstance(a, cls) else a for a in args), **kwargs or {})

    def __repr__(self) -> str:
        return f"<{self._length} recorded frames>"


def animate(frames: OpenFrames, title: str | None, interval: int, repeat_delay: int) -> Any:
    if not frames:
        raise RuntimeError("There is no frame to animate. Step the env first, and dump afterwards.")
    try:
        from matplotlib import pyplot
        from matplotlib.animation import ArtistAnimation
    except ImportError as error:
        raise ImportError("to_animation needs matplotlib: pip install matplotlib") from error
    figure, axes = pyplot.subplots()
    axes.axis("off")
    axes.set_title(title or "")
    images = [[axes.imshow(frame.movedim(0, -1).numpy(), animated=True)] for frame in frames]
    return ArtistAnimation(figure, images, interval=interval, repeat_delay=repeat_delay, blit=True)
