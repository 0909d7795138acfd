"""What a recorder does with the steps of one env, or of one batch of envs."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.column_reader import ColumnReader
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.ledger import Ledger
from torchrl_video.core.options import Options
from torchrl_video.core.quota import Quota
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.values import Copies, Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.runs.job import current_job
from torchrl_video.runs.ledger_format import Header
from torchrl_video.runs.source import current_source

OptionsT = TypeVar("OptionsT", bound=Options)


class Cut(enum.Enum):
    """Why what is open must end now."""

    DUMP = "the user asks"
    DUMP_ENDED = "the user asks, and wants running episodes left alone"
    DUMP_LAST = "the user asks, and the env is gone"
    CLOSE = "the recorder is closed, and what has only one step was a trial"
    EXIT = "the program is stopped, perhaps one step into an episode"
    DISCARD = "the user does not want it"
    ERROR = "an exception may have left the sink half changed"

    @property
    def is_dump(self) -> bool:
        return self in (Cut.DUMP, Cut.DUMP_ENDED, Cut.DUMP_LAST)


class Progress(NamedTuple):
    """How many steps a sink has seen, and how many episodes each of its envs has begun."""

    steps: int = 0
    episodes: tuple[int, ...] = ()

    def at_least(self, other: "Progress") -> "Progress":
        episodes = map(max, zip_longest(self.episodes, other.episodes, fillvalue=0))
        return Progress(max(self.steps, other.steps), tuple(episodes))


class Follower(ABC):
    """Gets each step of one batch with its flags on the host, around the tracker's two changes.

    The order is `prepare`, `Tracker.advance`, `add`, and if episodes begin, `Tracker.begin` and
    `begin`. So `add` still sees the episodes that are ending.

    Attributes:
        is_waiting: `prepare` may have something to do.
    """

    is_waiting = True

    def prepare(self, step: Step) -> None:
        pass

    @abstractmethod
    def add(self, step: Step, ended: Mask | None) -> None: ...

    def begin(self, step: Step) -> None:
        pass


class Sink(ABC, Generic[OptionsT]):
    """It is used under the recorder's lock.

    Attributes:
        kind: Names it in checkpoints.
        outlives_env: It is still of use after a dump, once its env is gone.
        quota: Says which episodes are wanted, if only so many are.
        columns: Reads what its episodes say, if it cares.
        ledger: Gives each of them a row, if it cares.
        follows_episodes: A dump may leave them running.
        read: Adds `Step.extras`, while the env's values are still there. It returns true for a
            step that has `Luggage`.
        transfer: Brings to the host what it has taken on a device.
    """

    kind: ClassVar[str]
    outlives_env: ClassVar[bool] = False

    def __init__(self, options: OptionsT, info: EnvInfo, delivery: Delivery) -> None:
        self.options, self.info, self.delivery = options, info, delivery
        self.tracker = Tracker()
        episodes = options.summary.episodes
        self.quota = None if episodes is None else Quota(episodes, self.tracker)
        self.columns: ColumnReader | None = None
        self.ledger: Ledger | None = None
        self.follows_episodes = True
        self.read: Callable[[Step], bool | None] | None = None
        self.transfer: Transfer[Any] = Transfer(lambda *_: None)

    @classmethod
    @abstractmethod
    def new_delivery(cls, options: OptionsT) -> Delivery: ...

    @abstractmethod
    def watch(self, envs: EnvSelection) -> Follower:
        """The steps from now on are of this batch. The tracker starts over after this."""

    @abstractmethod
    def cut(self, why: Cut) -> None: ...

    def settle(self) -> None:
        """Put all that waits where it outlives this process."""
        self.transfer.drain()

    def progress(self) -> Progress:
        return Progress(self.tracker.steps)

    def resume(self, progress: Progress) -> None:
        """Number on from a checkpoint, and never backwards."""
        self.tracker.count_on(progress.steps, progress.steps * self.info.count)

    def open_ledger(
        self, folders: Sequence[Path], tag: str, fps: float, names_all: bool = False
    ) -> None:
        info, tracker = self.info, self.tracker
        source = current_source(info.worker)
        awaits_dumps = info.is_in_a_batch or self.delivery.numbering.last_step is not None
        header = Header(tracker.name, tag, current_job(), source, fps, awaits_dumps)
        self.ledger = Ledger(folders, header, tracker, self.delivery, self.quota, names_all)

    # For envs on a device

    @abstractmethod
    def copy(self, step: Step, values: Values, is_input: bool) -> Copies:
        """What it may read of the frames or inputs of a step that is delayed."""

    # For frames that are rendered on demand

    def may_render(self, step: Step, moves_before: int) -> bool:
        """Whether it might, so that this step cannot be delayed like so many before it."""
        return False

    @property
    def lacks_last_frames(self) -> bool:
        return False

    def render_last(self, rows: Array) -> None:
        """These envs, or all, still show the last step of episodes that are about to end."""
