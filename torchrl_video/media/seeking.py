"""Reads single frames of our own lossless videos, at little more than the cost of decoding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from torchrl_video.media.pixels import Pixels
from torchrl_video.media.reader import open_video
from torchrl_video.media.versions import ONE_THREAD
from torchrl_video.paths import AnyPath

# Decoders that nobody is using, by the stream header that they were opened with. They have neither
# threads nor files, so there can be any number of videos, and a forked child can go on with them.
_idle: dict[bytes, list[tuple[Any, VideoReformatter]]] = defaultdict(list)


class IndexedVideo:
    """Knows where each frame lies in its file, and after which keyframe."""

    def __init__(self, path: AnyPath, size: int | None = None) -> None:
        self.path = path
        with open_video(path, size=size) as container:
            context: Any = container.streams.video[0].codec_context
            self.header: bytes = context.extradata or b""
            self.size = context.height, context.width
            packets = [(p.pos, p.size, p.is_keyframe) for p in container.demux(video=0) if p.size]
        table = np.array(packets, np.int64).reshape(-1, 3)
        table[:, 2] = np.maximum.accumulate(table[:, 2] * np.arange(len(table)))
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def read(self, indices: Iterable[int]) -> Iterator[Pixels]:
        """Yield the ``(H, W, 3)`` frames at rising ``indices``."""
        following = 0
        with self.path.open("rb", buffering=0) as file, self._decoder() as (decoder, reformatter):
            for index in indices:
                first = max(following, self._table.item(index, 2))
                for position, size, _ in self._table[first : index + 1].tolist():
                    file.seek(position)
                    file.readinto(packet := av.Packet(size))
                    frames = decoder.decode(packet)
                if len(frames) != 1:
                    raise ValueError(f"{self.path} is damaged: it has no frame {index}.")
                following = index + 1
                yield reformatter.reformat(frames[0], format="rgb24", **ONE_THREAD).to_ndarray()

    @contextmanager
    def _decoder(self) -> Iterator[Any]:
        idle = _idle[self.header]
        try:
            pair = idle.pop()
        except IndexError:
            decoder: Any = av.CodecContext.create("h264", "r")
            decoder.thread_count, decoder.extradata = 1, self.header
            pair = decoder, VideoReformatter()
        try:
            yield pair
        except av.FFmpegError as error:
            raise ValueError(f"{self.path} is damaged: {error}") from error
        pair[0].flush_buffers()
        idle.append(pair)
