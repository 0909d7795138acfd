"""A sink's way out: frames go to the encoder, and what has ended goes to delivery."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchrl_video.arrays.host import Array
from torchrl_video.core.transfer import Transfer
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.encoder.client import Feed, Remote, RemoteEpisode
from torchrl_video.episode_files.manifest import Manifest

_serials = itertools.count(1 << 24, 1 << 24)  # Those in between are for the parts of one send.


class _Frames(NamedTuple):
    feed: Feed
    serial: int


class _News(NamedTuple):
    file: RemoteEpisode
    content: Manifest | bytes


class _Ended(NamedTuple):
    parcels: Sequence[Parcel]
    step: int | None


class _Discarded(NamedTuple):
    files: Sequence[Remote[Any]]


_Record = _Frames | _News | _Ended | _Discarded


class Outlet:
    """Keeps the order, while frames from a device are on their way to the host."""

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self.transfer: Transfer[_Record] = Transfer(self._take, may_repeat=True)

    def send(self, feed: Feed, *parts: Array) -> None:
        """As `Feed.send`, but they may be on a device."""
        if self.transfer.waiting or {*map(type, parts)} != {np.ndarray}:
            self.transfer.put(_Frames(feed, next(_serials)), parts)
        else:
            feed.send(*parts)

    def tell(self, file: RemoteEpisode, content: Manifest | bytes) -> None:
        self.transfer.put(_News(file, content))

    def finish(self, parcels: Sequence[Parcel], step: int | None = None) -> None:
        numbering = self._delivery.numbering
        if (
            step := numbering.step_then if step is None else step
        ) is None and self.transfer.waiting:
            step = numbering.peek()
        self.transfer.put(_Ended(parcels, step))

    def discard(self, files: Sequence[Remote[Any]]) -> None:
        self.transfer.put(_Discarded(files))

    def _take(self, record: _Record, arrays: list[Array]) -> None:
        match record:
            case _Frames(feed, serial):
                feed.send(*arrays, serial=serial)
            case _News(file, content):
                file.note(content) if isinstance(content, bytes) else file.update(content)
            case _Ended(parcels, step):
                self._delivery.finish(*parcels, step=step)
            case _Discarded(files):
                self._delivery.discard(files)
