"""Draws the states of a clip, and encodes the frames that a recorder would have made of them."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrl_video._records import changed
from torchrl_video.arrays import host
from torchrl_video.arrays.keys import Key
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.values import Copies
from torchrl_video.encoder.job import Shape
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.media.draft import Draft
from torchrl_video.media.encoding import Encoding, Size
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.compositor import Compositor
from torchrl_video.overlays.layout import OverlayLayout
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.clip import Clip
from torchrl_video.sinks.later.look import options_for, overlay_of
from torchrl_video.sinks.video.cameras import Cameras
from torchrl_video.sinks.video.options import Draw, camera_name, camera_tag
from torchrl_video.states.description import Description
from torchrl_video.states.files import States

_FROZEN = (
    "render_later gave one picture for all states of a clip. It runs later, in another process, "
    "so it must draw the state that it is given, and cannot look at your env."
)


class Drawn(NamedTuple):
    """One video of a clip, as a draft that is ready to be sealed. A lone camera has no key."""

    camera: Key
    folder: Path
    size: Size
    num_frames: int

    def described(self, whole: Description, number: int) -> tuple[Clip, str | None]:
        """Its clip and the name of its file, if it is the ``number``-th of the ``whole``."""
        own = f"{whole.clip.id}.{number}" if number else whole.clip.id
        tag = camera_tag(whole.clip.tag, self.camera)
        clip = changed(whole.clip, id=own, tag=tag, num_frames=self.num_frames)
        return clip, camera_name(whole.name, self.camera)


def paint(
    states: States,
    draw: Draw,
    encoding: Encoding,
    folder: Path,
    on_frame: Callable[[], object],
    warn: Callable[[Warning], None],
) -> list[Drawn]:
    """Each video gets a folder inside ``folder``."""
    look, (frames, envs) = states.description.look, states.parts[0].shape[:2]
    cameras, reels = None, list[_Reel]()
    first, is_frozen = None, frames > 2 and any((p != p[:1]).any() for p in states.parts)
    for frame in range(frames):
        images = _images([_cameras(draw(states.of(frame, env))) for env in range(envs)])
        first = first or images
        is_frozen = is_frozen and all(map(np.array_equal, first.values(), images.values()))
        if cameras is None:
            options = options_for(look, tuple(images), encoding)
            cameras = Cameras(options, EnvInfo(in_env=True, count=envs), warn)
            cameras.watch(envs)
            cameras.show(overlay_of(look))
        if (pictures := cameras.pictures(Copies(images=images), None)) is None:
            raise KeyError(f"draw gave the cameras {options.keys}, and then {tuple(images)}.")
        reels = reels or [
            _Reel(camera, folder / f"drawn-{number}", shape, encoding)
            for number, (camera, shape) in enumerate(
                zip(options.videos, cameras.shapes, strict=True)
            )
        ]
        if [reel.shape for reel in reels] != cameras.shapes:
            raise ValueError("draw must give images of one size for all states of a clip.")
        for reel, own in zip(reels, pictures, strict=True):
            reel.add(np.asarray(own), None if states.numbers is None else states.numbers[frame])
        on_frame()
    assert cameras is not None
    if is_frozen:
        warn(UserWarning(_FROZEN))
    for camera in cameras.each:
        if (warning := camera.to_rgb.levels.range_warning()) is not None:
            warn(warning)
    last = states.description.last_numbers
    return [reel.finish(None if last is None else np.array(last, float)) for reel in reels]


def _cameras(drawn: Any) -> dict[Key, Any]:
    """Copies, since a renderer may draw into the same memory again."""
    found = dict(_leaves(drawn, ())) if isinstance(drawn, Mapping) else {("pixels",): drawn}
    if not found or any(image is None for image in found.values()):
        raise TypeError(f"draw must return an image, or a dict of them; got {drawn!r:.80}.")
    return {
        key: np.array(host.as_numbers(as_tensor(image, "What draw returns").cpu()))
        for key, image in found.items()
    }


def _leaves(drawn: Mapping[Any, Any], prefix: Key) -> Iterator[tuple[Key, Any]]:
    for name, value in drawn.items():
        key = (*prefix, str(name))
        yield from _leaves(value, key) if isinstance(value, Mapping) else [(key, value)]


def _images(envs: list[dict[Key, Any]]) -> dict[Key, Any]:
    return {key: np.stack([own[key] for own in envs]) for key in envs[0]}


class _Reel:
    def __init__(self, camera: Key, folder: Path, shape: Shape, encoding: Encoding) -> None:
        self.shape, self._camera, self._count = shape, camera, 0
        self._compositor = Compositor(shape) if isinstance(shape, OverlayLayout) else None
        self._sent = shape.sent if isinstance(shape, OverlayLayout) else shape
        shutil.rmtree(folder, ignore_errors=True)  # An earlier attempt may have left it.
        folder.mkdir()
        size = shape.size if isinstance(shape, OverlayLayout) else shape
        self._draft = Draft(folder, encoding, size)

    def add(self, pictures: Pixels, numbers: Numbers | None) -> None:
        for picture in np.ascontiguousarray(pictures).reshape(-1, *self._sent, 3):
            if self._compositor is None or numbers is None:
                self._write(picture)
            else:
                self._write(self._compositor.release(numbers))
                self._compositor.hold(picture, numbers)

    def finish(self, last: Numbers | None) -> Drawn:
        if self._compositor is not None:
            self._write(self._compositor.release(last, is_final=True))
        self._draft.cut()
        return Drawn(self._camera, self._draft.folder, self._draft.size, self._count)

    def _write(self, frame: Pixels | None) -> None:
        if frame is not None:
            self._draft.add(frame)
            self._count += 1
