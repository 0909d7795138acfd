"""Turns a whole video, in any of the forms that users have, into RGB frames."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchrl_video.frames.layout import channels_last, find_layout
from torchrl_video.frames.origin import Origin
from torchrl_video.frames.rgb import RGBConverter, Style, as_tensor
from torchrl_video.media.encoding import Size, check_size
from torchrl_video.media.pixels import Pixels


class FrameConverter:
    """Converts the frames of one video to ``(H, W, 3)`` arrays."""

    def __init__(self, layout: str | None, value_range: Any) -> None:
        self._layout = layout
        self._size: Size | None = None
        self._style = Style.parse(layout, value_range)
        self.to_rgb = RGBConverter(self._style, "The video")

    def frames_of(self, video: Any) -> Any:
        """An iterable of its frames. If they are all at hand, they all decide the range."""
        if self._layout != "hw" and is_rgb_frame(video):
            raise ValueError(
                f"The video has shape {tuple(video.shape)}, which is one frame. Pass a list or "
                "a stack of frames, or layout='hw' for a grey video that is 3 pixels wide."
            )
        if hasattr(video, "shape") or isinstance(video, list | tuple):
            for frame in _split(video) if not isinstance(self._style.value_range, tuple) else ():
                if (image := self._image(frame)).dtype in (torch.uint8, torch.bool):
                    break
                self.to_rgb.levels.look_ahead(image)
        return _split(video)

    def convert(self, frame: Any) -> Pixels:
        image = self._image(frame)
        size = (image.shape[0], image.shape[1])
        check_size(size, "Resize the video.")
        if self._size not in (None, size):
            raise ValueError(
                f"A frame has height and width {size}, but the video has {self._size}. "
                "Resize it, or start another video."
            )
        self._size = size
        rgb: Pixels = self.to_rgb(image).cpu().numpy()
        return rgb

    def _image(self, frame: Any) -> Tensor:
        if self._size is None and str(getattr(frame, "mode", "")).startswith("I;16"):
            as_pillow_means_it = Origin((0, 65535))
            self.to_rgb = RGBConverter(self._style, "The video", as_pillow_means_it)
        tensor = as_tensor(frame, "A frame")
        image = channels_last(tensor, find_layout(tensor.shape, self._layout, "A frame"))
        if image.ndim != 3:
            raise ValueError(
                f"Expected one frame, got shape {tuple(tensor.shape)}. Add them one by one."
            )
        return image


def rgb_frames(video: Any, layout: str | None = None) -> Iterator[Pixels]:
    converter = FrameConverter(layout, None)
    yield from map(converter.convert, converter.frames_of(video))
    converter.to_rgb.levels.warn_of_range()


def is_rgb_frame(images: Any) -> bool:
    return tuple(getattr(images, "shape", ()))[2:] == (3,)


def refuse_tensordict(video: Any) -> None:
    if hasattr(video, "batch_size") and hasattr(video, "keys"):
        raise TypeError("A tensordict is not a video. Pass its images, as in rollout['pixels'].")


def _split(video: Any) -> Any:
    refuse_tensordict(video)
    if hasattr(video, "write_video"):
        raise TypeError("A dataset is not one video. Use dataset.write_video(index, path).")
    if not hasattr(video, "shape"):
        if not isinstance(video, Iterable):
            raise TypeError(f"A video is a tensor, array or list of frames, got {video!r:.80}.")
        return video
    if not 3 <= len(video.shape) <= 5:
        raise ValueError(
            f"A video has shape (T, C, H, W), (T, H, W, C), (T, H, W) or (N, T, C, H, W), "
            f"got {tuple(video.shape)}."
        )
    return (frame for clip in video for frame in clip) if len(video.shape) == 5 else video
