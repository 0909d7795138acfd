"""Opens whatever a command is given as frames: a video, a tensor file or a stored episode."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from torchrl_video.episode_files.clips import camera_clip, clips_of
from torchrl_video.episode_files.contents import Watchable
from torchrl_video.episode_files.manifest import NAME, Manifest
from torchrl_video.frames.layout import guess_layout
from torchrl_video.frames.sequence import rgb_frames
from torchrl_video.media.encoding import TENSOR_SUFFIXES, TensorShape
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.playback import played_frames, probe
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.contents import Contents, clip_by_name


def frames_of(clip: Clip, shape: tuple[int, ...] | None = None) -> Iterable[Pixels]:
    """``shape`` is that of a frame in a memmap which has none on record."""
    path = file_of(clip)
    if clip._pictures is not None:
        return clip._pictures(path)
    if path.suffix not in TENSOR_SUFFIXES:
        return played_frames(path)
    if path.suffix == ".memmap" and clip._bare is None and shape is not None:
        count, rest = divmod(size := path.stat().st_size, math.prod(shape))
        if rest or not count:
            raise ValueError(
                f"{path} has {size} bytes, which are no whole number of uint8 frames of shape "
                f"{shape}. Correct --shape."
            )
        clip = replace(clip, _bare=TensorShape("uint8", (count, *shape)))
    video = clip.read()
    return rgb_frames(video, guess_layout(video.shape[1:], "chw"))


def clip_of_file(
    path: AnyPath, read: Callable[[AnyPath], Contents] = Watchable
) -> tuple[AnyPath | None, Clip]:
    """A file's run folder and what that says of it; or else what the file itself says."""
    path = path.parent.resolve() / path.name
    if is_episode(path.parent):
        for clip in clips_of(path.parent):
            if clip._file == path and clip._pictures:
                return None, clip
    # A wrapper's clips lie in the run itself.
    for run in (
        *(folder.parent for folder in path.parents if folder.name == "videos"),
        path.parent,
    ):
        if any((run / name).is_dir() for name in ("index", "scalars")):
            for clip in read(run).clips:
                if clip._file == path:
                    return run, clip
    fps, count = (None, 0) if path.suffix in TENSOR_SUFFIXES else probe(path)[:2]
    return None, clip_by_name(path.parent, path, fps, count)


def is_episode(folder: AnyPath) -> bool:
    return (folder / NAME).exists()


def clip_of_episode(folder: AnyPath, key: str | None) -> Clip:
    files = (manifest := Manifest.read(folder)).layout.files
    names = {"/".join(series.image.key): name for name, series in files.items() if series.image}
    if not names or key not in (None, *names):
        raise ValueError(f"{folder} has images under {[*names]}, and none under --key {key}.")
    return camera_clip(folder, manifest, names[key or next(iter(names))])
