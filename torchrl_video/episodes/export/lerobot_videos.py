"""One camera of a LeRobot dataset: files of whole episodes, end to end.

LeRobot has no place for an episode's last frame. It stays in the file, after the episode's time.
"""

import math
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.episodes.batches import read_episode
from torchrl_video.episodes.columns import to_pictures
from torchrl_video.episodes.export.lerobot_features import Camera
from torchrl_video.episodes.export.source import Source, Values
from torchrl_video.episodes.export.statistics import Statistics
from torchrl_video.episodes.pictures import pictures
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.media.encoding import UNFINISHED, Encoding
from torchrl_video.media.part import join_parts
from torchrl_video.media.seeking import IndexedVideo

VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_IN_A_CHUNK = 1000
VIDEO_MB = 200

_LONGEST_FILE = 800  # Seconds. Readers compare times as float32, to within 0.1 ms.
_SAMPLED_FRAMES, _SAMPLED_SIDE = 2000, 100  # For the statistics of pictures.
_LEAST_SAMPLED, _READ_AT_ONCE = 4, 8  # Frames of an episode.
_DEPTH_SHIFT, _DEPTH_CODES, _USUAL_DEPTH, _MOST_DEPTH = 3.5, 4095, 10.0, 1000.0
_BT601 = 6  # LeRobot's readers take this matrix, whatever a file says.


class Video(NamedTuple):
    """What the dataset says of a camera: once, and in each episode's row."""

    feature: dict[str, Any]
    statistics: Statistics
    places: list[dict[str, Any]]


def write_camera(
    source: Source, folder: Path, name: str, camera: Camera, fps: int, lossless: bool
) -> Video:
    if camera.is_depth:
        statistics = _depth_statistics(source, camera)
        info = _depth_info(camera, statistics.whole.table()[1, 0])
    else:
        statistics = _picture_statistics(source, camera)
        lossy = "yuv444p" if any(side % 2 for side in camera.size) else "yuv420p"
        # LeRobot's tools encode by this description, and refuse the RGB of the lossless videos.
        info = {"video.codec": "h264"} | ({} if lossless else {"video.pix_fmt": lossy})
    places = []
    for number, episodes in enumerate(_in_files(source, name, camera, fps)):
        chunk, file = divmod(number, FILES_IN_A_CHUNK)
        place = VIDEO_PATH.format(video_key=name, chunk_index=chunk, file_index=file)
        path = folder / f"{place}{UNFINISHED}"
        path.parent.mkdir(parents=True, exist_ok=True)
        counts = [episode.manifest.steps + 1 for episode in episodes]
        if camera.is_depth:
            counts = [episode.manifest.usable_steps for episode in episodes]
            codes = (f for episode in episodes for f in _depth_codes(source, episode, camera, info))
            _encode(path, codes, camera, fps, info["video.pix_fmt"])
        elif lossless:
            videos = [_video_of(episode, camera.key) for episode in episodes]
            counts = list(map(len, videos))  # A running episode may have grown.
            joined = join_parts(
                [video.path for video in videos],
                path,
                Encoding(fps=fps),
                parts_fps=episodes[0].clip.fps,
            )
            if joined != sum(counts):
                raise ValueError("A running episode has grown during the export. Try again.")
        else:
            frames = (frame for episode in episodes for frame in pictures(episode, camera.key))
            _encode(path, frames, camera, fps, info["video.pix_fmt"])
        start = 0
        for episode, count in zip(episodes, counts, strict=True):
            steps = episode.manifest.usable_steps
            times = {"from_timestamp": start / fps, "to_timestamp": (start + steps) / fps}
            places.append({"chunk_index": chunk, "file_index": file, **times})
            start += count
    shape = (*camera.size, 1 if camera.is_depth else 3)
    axes = ["height", "width", "channels"]
    info |= {f"video.{axis}": side for axis, side in zip(axes, shape, strict=True)}
    info |= {"video.fps": fps, "has_audio": False, "is_depth_map": camera.is_depth}
    return Video(
        {"dtype": "video", "shape": shape, "names": axes, "info": info}, statistics, places
    )


def copy_film(source: Source, folder: Path, key: Key) -> None:
    """The stored video of each episode that has one, as it is."""
    folder.mkdir(parents=True)
    for number, episode in enumerate(source.episodes):
        if any(image.key == key for image in episode.manifest.layout.images):
            path = folder / f"episode-{number:06d}.mp4{UNFINISHED}"
            with _video_of(episode, key).path.open("rb") as stored, path.open("wb") as copy:
                shutil.copyfileobj(stored, copy)


def _in_files(source: Source, name: str, camera: Camera, fps: int) -> Iterator[list[StoredEpisode]]:
    """Only videos with the same stream header can be joined without encoding."""
    group: list[StoredEpisode] = []
    size, steps, last = 0, 0, None
    for _, episode in source.with_progress(name):
        own_size, header = 0, None
        if not camera.is_depth:
            video = _video_of(episode, camera.key)
            own_size, header = video.path.stat().st_size, (video.header, episode.clip.fps)
        size, steps = size + own_size, steps + episode.manifest.steps
        if group and (header != last or size > VIDEO_MB << 20 or steps > _LONGEST_FILE * fps):
            yield group
            group, size, steps = [], own_size, episode.manifest.steps
        group.append(episode)
        last = header
    yield group


def _video_of(episode: StoredEpisode, key: Key) -> IndexedVideo:
    files = episode.manifest.layout.files
    name = next(name for name, series in files.items() if series.column.key == key)
    return episode.latest(lambda latest: IndexedVideo(latest.file(name)))


def _encode(path: Path, frames: Iterable[Values], camera: Camera, fps: int, pix_fmt: str) -> None:
    """With a keyframe every other frame, as LeRobot's own videos have."""
    with av.open(str(path), "w", "mp4", container_options={"movflags": "+faststart"}) as container:
        stream: Any = container.add_stream("libx265" if camera.is_depth else "libx264", rate=fps)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = camera.size, pix_fmt
        if camera.is_depth:
            exact = "lossless=1:keyint=2:bframes=0:open-gop=0:log-level=error"
            context.options = {"preset": "ultrafast", "x265-params": exact}
        else:
            context.options = {"preset": "veryfast", "crf": "20", "g": "2", "bf": "0"}
            context.colorspace = _BT601
        for number, values in enumerate(frames):
            frame = _to_frame(values)
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _to_frame(values: Values) -> av.VideoFrame:
    if values.ndim == 3:
        return av.VideoFrame.from_ndarray(values, format="rgb24")
    height, width = values.shape
    plane = (frame := av.VideoFrame(width, height, "gray12le")).planes[0]
    plane.update(np.pad(values, ((0, 0), (0, plane.line_size // 2 - width))).tobytes())
    return frame


def _picture_statistics(source: Source, camera: Camera) -> Statistics:
    """Of frames that are spread over the dataset, and a few of each episode, on the scale 0..1."""
    stride, thinning = -(-source.steps // _SAMPLED_FRAMES), -(-max(camera.size) // _SAMPLED_SIDE)
    pixels, start = math.prod(-(-side // thinning) for side in camera.size), 0
    statistics = Statistics((3, 1, 1), pixels, -(-source.steps // stride))
    for episode in source.episodes:
        length = episode.manifest.usable_steps
        steps = shared = np.arange(-start % stride, length, stride)
        if len(shared) < _LEAST_SAMPLED:
            steps = np.union1d(shared, (np.arange(_LEAST_SAMPLED) + 0.5) * length // _LEAST_SAMPLED)
        own = statistics.summary(len(steps))
        for some in np.array_split(steps.astype(np.int64), -(-len(steps) // _READ_AT_ONCE)):
            frames = to_pictures(read_episode(episode, some, camera.key.__eq__).tensors[camera.key])
            assert frames is not None
            own.add(values := frames[:, ::thinning, ::thinning].numpy() / 255)
            if (is_shared := np.isin(some, shared)).any():
                statistics.whole.add(values[is_shared])
        statistics.add_episode(own, length)
        start += length
    return statistics


def _depths(source: Source, episode: StoredEpisode, camera: Camera) -> Iterator[Values]:
    for piece in source.pieces(episode, {camera.key: camera.like}):
        yield from piece.values[camera.key].reshape(-1, *camera.size)


def _depth_statistics(source: Source, camera: Camera) -> Statistics:
    statistics = Statistics((1, 1, 1), math.prod(camera.size), source.steps)
    for _, episode in source.with_progress("depth"):
        own = statistics.summary(length := episode.manifest.usable_steps)
        for depth in _depths(source, episode, camera):
            own.add(depth)
            statistics.whole.add(depth)
        statistics.add_episode(own, length)
    nearest, furthest = statistics.whole.table()[:2, 0]
    if nearest < 0 or furthest * _metres(camera) > _MOST_DEPTH:
        raise ValueError(
            f"{quoted(camera.key)} runs from {nearest:g} to {furthest:g}, which is no depth in "
            "metres, or in millimetres for integers. To keep it as it is, map it to a name like "
            "'observation.depth' in keys."
        )
    return statistics


def _metres(camera: Camera) -> float:
    return 1.0 if camera.like.dtype.kind == "f" else 0.001


def _depth_info(camera: Camera, furthest: float) -> dict[str, Any]:
    """From 0, which often marks a missing reading, and far enough to clip nothing."""
    return {
        "video.codec": "hevc",
        "video.pix_fmt": "gray12le",
        "video.depth_min": 0.0,
        "video.depth_max": max(_USUAL_DEPTH, furthest * _metres(camera)),
        "video.shift": _DEPTH_SHIFT,
        "video.use_log": True,
        "depth_unit": "m" if _metres(camera) == 1 else "mm",
    }


def _depth_codes(
    source: Source, episode: StoredEpisode, camera: Camera, info: dict[str, Any]
) -> Iterator[Values]:
    limit = info["video.depth_max"]
    for depth in _depths(source, episode, camera):
        metres = np.nan_to_num(depth.astype(float) * _metres(camera)).clip(0, limit)
        share = np.log1p(metres / _DEPTH_SHIFT) / np.log1p(limit / _DEPTH_SHIFT)
        yield np.rint(share * _DEPTH_CODES).astype("<u2")
