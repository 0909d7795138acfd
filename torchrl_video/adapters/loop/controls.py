"""What every wrapper of an env passes on to its recorder."""

from contextlib import AbstractContextManager

from torchrl_video._checks import unnamed
from torchrl_video.adapters.loop.events import Loop
from torchrl_video.core.recorder import Stats


@unnamed
class Controls:
    _recorder: Loop

    @property
    def stats(self) -> Stats:
        return self._recorder.stats

    def flush(self) -> None:
        """Return once what has ended is delivered, and end nothing."""
        self._recorder.flush()

    def paused(self) -> AbstractContextManager[None]:
        """Neither record nor count inside the block."""
        return self._recorder.paused()
