"""Decides which copies of a recorder share its state."""

import weakref
from dataclasses import replace
from typing import Any

import cloudpickle
from tensordict.utils import NestedKey

from torchrl_video.frames.levels import Bounds
from torchrl_video.loggers.destination import Destination
from torchrl_video.recorders import lifetime
from torchrl_video.recorders.session import Session
from torchrl_video.recorders.settings import Settings


class Handle:
    """TorchRL's clones are shallow, so they share one handle and with it one session.

    A pickled or deep-copied handle starts a session of its own, which logs to the same place.
    """

    def __init__(self, settings: Settings, bounds: dict[NestedKey, Bounds]) -> None:
        self.session = Session(settings, bounds)
        weakref.finalize(self, lifetime.abandon, self.session).atexit = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Handle":
        return Handle(self.session.settings, dict(self.session.bounds))

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.session.settings
        # Triggers are often lambdas. The logger may hold queues, which need the outer pickler.
        rest = cloudpickle.dumps(replace(settings, destination=Destination("")))
        return _unpickle, (rest, settings.destination, self.session.bounds)


def _unpickle(rest: bytes, destination: Destination, bounds: dict[NestedKey, Bounds]) -> Handle:
    return Handle(replace(cloudpickle.loads(rest), destination=destination), bounds)
