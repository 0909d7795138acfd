"""Videos that hold neither a file nor an encoder open, so that there can be thousands."""

from torchrl_video.media.draft import Draft
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.raw import Appender, map_raw

_FRAMES = 32  # Each burst begins with a keyframe, and its frames wait on disk at their raw size.
_WAITING = "waiting-"


class BurstDraft(Draft):
    """Frames wait in a file that has the number of their part, until that part is whole."""

    _waiting: Appender | None = None
    _count = 0

    def add(self, frame: Pixels) -> None:
        if self._waiting is None:
            self._waiting, self._count = Appender(self.folder / f"{_WAITING}{self.parts}.raw"), 0
        self._waiting.add(frame)
        self._count += 1
        if self._count == _FRAMES:
            self.cut()

    def flush(self) -> None:
        if self._waiting is not None:
            self._waiting.close()

    def cut(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting is not None:
            waiting.close()
            self._encode(self.parts)

    def count_frames(self) -> int:
        for left in self.folder.glob(f"{_WAITING}*.raw"):  # By a process that was killed.
            self._encode(int(left.stem.removeprefix(_WAITING)))
        return super().count_frames()

    def _encode(self, part: int) -> None:
        source = self.folder / f"{_WAITING}{part}.raw"
        draft = Draft(self.folder, self.encoding, self.size, self._max_threads)
        draft.parts = part
        for frame in map_raw(source, self.size):
            draft.add(frame)
        draft.cut()
        source.unlink()
        self.parts = draft.parts
