"""What a recorder does with the events of one env, or of one batch of envs."""

import enum
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.options import Options
from torchrl_video.core.step import Copies, Reset, Step, Truncation, Values
from torchrl_video.core.summary_reader import SummaryReader
from torchrl_video.delivery.delivery import Delivery

OptionsT = TypeVar("OptionsT", bound=Options)


class Tracking(enum.Enum):
    """Which `Signals` a sink needs."""

    NONE = "none"
    ON_DEVICE = "wherever they are, so that a step never waits for an accelerator"
    ON_HOST = "on the host"


class Cut(enum.Enum):
    """Why what is open must end now."""

    DUMP = "the user asks"
    CLOSE = "the recorder is closed, and what has only one step was a trial"
    EXIT = "the program is stopped, perhaps one step into an episode"
    DISCARD = "the user does not want it"
    ERROR = "an exception may have left the sink half changed"


class Progress(NamedTuple):
    """How many steps a sink has seen, and how many episodes each of its envs has begun."""

    steps: int = 0
    episodes: tuple[int, ...] = ()


class Sink(ABC, Generic[OptionsT]):
    """Its methods are called under the recorder's lock, and must not call the user's code.

    The ``prepare`` methods are for that. Each is called without the lock, just before its event.

    Attributes:
        kind: Names it in checkpoints.
        envs: The batch that it watches. With ``None``, the next event is preceded by `watch`.
        summary: Reads what its episodes say, if it follows any.
        late_step: While it takes a late event, the training step at which that happened.
        follows_episodes: What it records ends without a dump.
        keeps_flags: It wants every `Truncation`, also one in which no env is done.
        reads_inputs: It may look at a `Step`'s inputs.
        keeps_inputs: `take_inputs` is worth calling.
        may_break: A cut after an exception in `step` loses nothing but that step.
        prepares_steps: `prepare_step` is worth calling.
        reads_reset_rows: It needs the mask of a reset on the host.
    """

    kind: ClassVar[str]
    tracking = Tracking.NONE
    follows_episodes = False
    keeps_flags = False
    reads_inputs = True
    keeps_inputs = False
    may_break = False
    prepares_steps = False
    reads_reset_rows = True

    def __init__(self, options: OptionsT, info: EnvInfo, delivery: Delivery) -> None:
        self.options = options
        self.info = info
        self.delivery = delivery
        self.envs: EnvSelection | None = None
        self.summary: SummaryReader | None = None
        self.late_step: int | None = None

    @classmethod
    @abstractmethod
    def new_delivery(cls, options: OptionsT) -> Delivery: ...

    @abstractmethod
    def watch(self, envs: EnvSelection) -> None:
        """The events from now on are of this batch."""

    @abstractmethod
    def reset(self, reset: Reset) -> None: ...

    @abstractmethod
    def step(self, step: Step) -> None: ...

    @abstractmethod
    def truncate(self, truncation: Truncation) -> None: ...

    @abstractmethod
    def cut(self, why: Cut) -> None: ...

    def miss(self) -> None:
        """The envs may have taken steps that were not seen."""

    def lose_env(self) -> None:
        """The cut that follows is the last, since the env is gone."""

    def progress(self) -> Progress:
        return Progress()

    def resume(self, progress: Progress) -> None:
        """Number on from a checkpoint."""

    def can_wait(self, event: Reset | Step | Truncation, steps_before: int) -> bool:
        """Whether it can take an event late, from copies. This is called without the lock.

        Args:
            steps_before: The recorded steps that are still waiting.
        """
        return False

    def copy(self, values: Values, is_input: bool) -> Copies:
        """What it may read of the values of an event that can wait."""
        raise NotImplementedError

    def drain(self) -> None:
        """Pass on what is still on an accelerator."""

    @property
    def lacks_last_frames(self) -> bool:
        """Whether `prepare_end` may have to render."""
        return False

    def take_inputs(self, inputs: Values) -> None:
        """See what the policy wrote, before the env can overwrite it."""

    def prepare_reset(self, reset: Reset) -> None:
        pass

    def prepare_step(self, step: Step) -> None:
        pass

    def prepare_end(self, rows: Mask | None, is_env_unchanged: bool) -> None:
        """The episodes in ``rows``, or else all clips, are about to end.

        Args:
            is_env_unchanged: The envs still show what they showed in the last step.
        """

    @property
    def outlives_env(self) -> bool:
        """Whether it is of any use after a cut, once its env is gone."""
        return False
