"""The state that a recorder shares with its clones, and the events that reach it."""

import time
import weakref
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import cloudpickle
from tensordict import TensorDictBase
from torchrl.envs import EnvBase, Transform

from torchrl_video.recorders import lifetime
from torchrl_video.recorders.dispatch import Dispatch
from torchrl_video.recorders.interrupts import SteadyLock
from torchrl_video.recorders.survey import env_of

if TYPE_CHECKING:
    from torchrl_video.recorders.shortcut import Shortcut


class Observer(ABC):
    """What one recorder does with the resets and steps of one env.

    Attributes:
        reviews: Whether `after_step` is worth calling for the last step.
    """

    env: "weakref.ref[EnvBase] | None" = None
    reviews = False

    @property
    def switched_off(self) -> bool:
        return False

    @abstractmethod
    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None: ...

    @abstractmethod
    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None: ...

    def before_reset(self, td: TensorDictBase | None, paused: bool) -> None:  # noqa: B027
        """The last moment at which the old episode can be rendered."""

    def native_reset(self, td: TensorDictBase, paused: bool) -> None:  # noqa: B027
        """Learn which envs TorchRL takes to have reset themselves."""

    def before_step(self, td: TensorDictBase, paused: bool) -> None:  # noqa: B027
        """See what the policy wrote, before the env can overwrite it."""

    def after_step(self, td: TensorDictBase, paused: bool) -> None:  # noqa: B027
        """See a whole transition as the last transform left it."""


SettingsT = TypeVar("SettingsT")
ObserverT = TypeVar("ObserverT", bound=Observer)


class SharedState(ABC, Generic[SettingsT, ObserverT]):
    """Has an observer for each env that the recorder is in, so their data never mix."""

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings
        self.pauses = 0
        self.reviews = False
        self.start_over()
        lifetime.track(self)

    def start_over(self) -> None:
        self.lock = SteadyLock()
        self.observers: list[ObserverT] = []
        self.seconds = 0.0
        self.dispatch: Dispatch | None = None
        self.shortcut: Shortcut | None = None
        self._observer_of: weakref.WeakKeyDictionary[Transform, ObserverT]
        self._observer_of = weakref.WeakKeyDictionary()

    def twin(self) -> Self:
        """A new state with the same settings."""
        return type(self)(self.settings)

    def __reduce__(self) -> tuple[Any, ...]:
        # Settings often hold lambdas.
        return _unpickle, (type(self), cloudpickle.dumps(self.settings))

    @property
    def idle(self) -> bool:
        return self.dispatch is None or self.dispatch.idle

    @abstractmethod
    def close(self, transform: Transform | None = None, wait: bool = True) -> None: ...

    def tell(self, transform: Transform | None, event: str, *data: Any) -> None:
        """Pass an event to the observer of the transform's env, or to the one without an env."""
        started = time.perf_counter()
        with self.lock:
            observer = None if transform is None else self._observer_of.get(transform)
            if observer is None:
                # Before the first reset there is nothing to end, and workers may not run yet.
                observer = self._bind(transform, create=not event.startswith("before"))
                if observer is None:
                    return
            self.shortcut = None
            getattr(observer, event)(*data, self.pauses > 0 or observer.switched_off)
            self.reviews = observer.reviews
            if self.dispatch is not None and self.dispatch.due:
                self.dispatch.pump()
            if event == "step":
                self.shortcut = self._find_shortcut(transform, observer, data[1])
            self.seconds += time.perf_counter() - started

    def unbind(self, transform: Transform) -> None:
        self.shortcut = None
        self._observer_of.pop(transform, None)

    def find(self, transform: Transform | None) -> ObserverT | None:
        """The observer of the transform's env, if it has one yet."""
        wanted = env_reference(transform)
        return next((observer for observer in self.observers if observer.env == wanted), None)

    def shown(self, transform: Transform) -> ObserverT | None:
        """The observer that a user means when reading this recorder's attributes."""
        return self.find(transform) or (self.observers[-1] if self.observers else None)

    def closed_by(self, transform: Transform | None) -> list[ObserverT]:
        """Closing one env leaves the recorder's other envs alone."""
        if env_of(transform) is None:
            return self.observers
        return [observer for observer in self.observers if observer is self.find(transform)]

    @abstractmethod
    def _new_observer(self, transform: Transform | None) -> ObserverT: ...

    def _find_shortcut(
        self, owner: object, observer: ObserverT, next_td: TensorDictBase
    ) -> "Shortcut | None":
        return None

    def _bind(self, transform: Transform | None, create: bool) -> ObserverT | None:
        observer = self.find(transform)
        if observer is None and create:
            new = self._new_observer(transform)
            # Building the env's specs for it may have reset a clone of this recorder.
            if (observer := self.find(transform)) is None:
                observer, new.env = new, env_reference(transform)
                self.observers.append(new)
                lifetime.activate(self)
        if observer is not None and transform is not None:
            self._observer_of[transform] = observer
        return observer


def env_reference(transform: Transform | None) -> "weakref.ref[EnvBase] | None":
    env = env_of(transform)
    return None if env is None else weakref.ref(env)


def _unpickle(kind: type[SharedState[Any, Any]], settings: bytes) -> SharedState[Any, Any]:
    return kind(cloudpickle.loads(settings))
