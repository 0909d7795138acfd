"""What has failed, and when it is tried again."""

from torchrl_video.delivery.parcel import Pending

_FEW = 4


class Retries:
    """While a logger refuses many clips, one at a time finds out whether it is back."""

    def __init__(self) -> None:
        self.failed: list[Pending] = []
        self._deferred: list[Pending] = []

    @property
    def waiting(self) -> list[Pending]:
        return [*self._deferred, *self.failed]

    def take(self, accepted: int, everything: bool) -> list[Pending]:
        """Those that are due. ``accepted`` counts the clips that the loggers have taken."""
        waiting = self.waiting
        doubtful = [pending for pending in waiting if pending.refused_at == accepted]
        if everything or len(doubtful) <= _FEW:
            doubtful = []
        else:
            doubtful.remove(min(doubtful, key=lambda pending: pending.strikes))
        self.failed, self._deferred, put_off = [], doubtful, set(doubtful)
        return [pending for pending in waiting if pending not in put_off]

    def take_deferred(self, accepted: int) -> list[Pending]:
        """All that were put off, once the logger has taken another."""
        if not self._deferred or self._deferred[0].refused_at == accepted:
            return []
        deferred, self._deferred = self._deferred, []
        return deferred
