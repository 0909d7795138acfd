"""The open clips of one sink, as a schedule sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.rollout import Outlook
from torchrl_video.core.tracker import Counts, Tracker
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.values import Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.encoder.client import Feed
from torchrl_video.encoder.job import Shape
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.sinks.video.camera import Rows
from torchrl_video.sinks.video.numbers import NumbersTable
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.takes import Describer, Take

Returns = NDArray[np.float64]


@dataclass(slots=True)
class Route:
    """Which takes get a frame of a step. It is used again until one begins or ends.

    Attributes:
        slots: A flag for each slot.
        rows: The envs whose images those are, or ``None`` for a grid.
        shapes, count: Those of the pictures that the rest was worked out for.
        places: The pictures that are sent, unless all are.
        frames: How many each slot gets.
        uses_left: Until a clip has ``max_frames``.
    """

    slots: Mask
    rows: Rows
    shapes: list[Shape] | None = None
    count: int = 0
    places: list[int] | None = None
    takes: list[Take] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)
    frames: Array = None
    uses_left: float = np.inf


class Film(ABC):
    """Has a *slot* for each env that gets clips of its own, or one for a grid of them all.

    One kind takes images, and the other takes states that are drawn later.

    Attributes:
        keys: What it reads of a step's values.
        takes: By their slots.
        is_full: The slots whose take wants no more frames.
        routes: For the schedule to keep its routes in. It is emptied when they no longer hold.
        describe: The schedule's: it gives what is known of a take's episode.
        render: Has images made on demand.
    """

    keys: tuple[Key, ...]
    takes: Mapping[int, Take]
    transfer: Transfer[Any]

    def __init__(self, options: VideoOptions, info: EnvInfo, delivery: Delivery, tracker: Tracker):
        self.is_full: Mask = np.zeros(1, bool)
        self.routes: dict[int, Any] = {}
        self.describe: Callable[[Take], dict[str, Any]] = lambda take: {}
        self.numbers: NumbersTable | None = None
        self.render: Callable[[Values, Mask], None] | None = None
        self.describer = Describer(options, info, tracker, delivery.numbering)
        self._options, self._delivery = options, delivery
        self._envs, self._is_grid = EnvSelection((), None), True

    @property
    def step_then(self) -> int | None:
        return self._delivery.numbering.step_then

    def rows_of(self, slots: Mask) -> Mask:
        return self._envs.everyone & slots[0] if self._is_grid else slots

    def route(self, slots: Mask) -> Route:
        return Route(slots, None if self._is_grid else slots.nonzero()[0])

    @abstractmethod
    def watch(self, envs: EnvSelection, is_grid: bool) -> None: ...

    @abstractmethod
    def check(self, values: Values) -> None:
        """Raise now what a kept frame would raise later."""

    @abstractmethod
    def show(self, fields: tuple[OverlayField, ...]) -> None:
        """The overlay of the clips that have no frame yet."""

    @property
    @abstractmethod
    def has_frames(self) -> bool: ...

    @abstractmethod
    def begin(
        self, slots: Mask, episodes: Counts | None, earned: Returns | None, is_whole: bool
    ) -> None:
        """``earned`` is each episode's return so far, if the clips are to have their rewards."""

    @abstractmethod
    def hold(self, values: Values, rows: Mask) -> None:
        """Copy what these envs show, which may be needed later."""

    @abstractmethod
    def write(self, route: Route, values: Values | None, returns: Returns) -> None:
        """Give the takes a frame of ``values``, or else of what is held."""

    def write_many(self, outlook: Outlook, firsts: Counts, counts: Counts, skip: int) -> None:
        """Give each slot so many frames of a rollout, from its first step on and ``skip`` apart."""
        if not counts.any():
            return
        stops, routes = firsts + counts * skip, dict[bytes, Route]()
        times = np.arange(firsts[counts > 0].min(), stops[counts > 0].max())[:, None]
        due = (times >= firsts) & (times < stops) & ((times - firsts) % skip == 0)
        for time, slots in zip(times[:, 0].tolist(), due, strict=True):
            if 1 in (name := slots.tobytes()):
                route = routes[name] = routes.get(name) or self.route(slots)
                self.write(route, outlook.rollout.frames_at(time), outlook.returns[time])

    def may_win(self, outlook: Outlook, is_filmed: Mask) -> Mask | None:
        """The ends whose take may become a clip, if the other takes need no work of their own."""
        return None

    def write_last(self, slots: Mask, returns: Returns) -> None:
        """Give these takes the held frame, which has turned out to be their last."""
        if (missing := self.unrendered()) is not None:
            slots = slots & ~missing
        if 1 in slots.tobytes():
            self.write(self.route(slots), None, returns)

    @abstractmethod
    def end(self, slots: Mask, has_run_out: Mask) -> None:
        """A clip is complete if it has run out, and nothing of it was missed."""

    @abstractmethod
    def drop(self, slots: Mask) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """End all takes after an exception, which may have left them half changed."""

    def settle(self) -> None:
        """Put all that waits where it outlives this process."""
        self.transfer.drain()

    def unrendered(self) -> Mask | None:
        """The slots that were to hold an image that has not been rendered."""
        return None

    def _last_fields(self, take: Take, has_run_out: bool) -> dict[str, Any]:
        """Those of a take's `Clip` that are known only at its end."""
        is_complete = has_run_out and take.is_whole
        fields = self.describe(take) | {"num_frames": take.num_frames, "complete": is_complete}
        total = fields.pop("earned", None)
        if fields.get("episode_return") is not None and take.returns is not None:
            fields["_rewards"] = take.rewards(None if self.is_full[take.slot] else total)
        if self.numbers is not None and self._options.curves:
            fields["_curves"] = self.numbers.curves(take.numbers, take.slot)
        return fields

    def _last_numbers(self, take: Take) -> Array:
        """An overlay needs the numbers that follow its last frame."""
        if self.numbers is None or not self._options.overlay:
            return None
        row = None if self._is_grid else take.slot
        return self.numbers.after_last(row, self.is_full.item(take.slot))
