"""What the watched envs were given or gave back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set

from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.readings import Reading


class Values(ABC):
    """Nothing is read until it is asked for. The env may write into its arrays again.

    Attributes:
        present: The envs that `images` has a row for, if only some have been rendered.
    """

    __slots__ = ()
    present: Mask | None = None
    names: Set[str] | None = None

    @abstractmethod
    def images(self, key: Key) -> Array:
        """``(envs, ...)``, or ``(1, ...)`` for one picture of them all.

        Gives ``None`` for images that wait for `render`, and raises KeyError if there are none.
        """

    def render(self, rows: Mask) -> None:
        """Make at least these envs' images on demand, if that can be done from this thread."""

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        """Without ``copies`` they may be in the env's memory, for a caller that needs few rows."""
        return Entries()

    def reading(self, key: Key) -> Reading | None:
        return None

    def all_keys(self) -> list[Key]:
        return []


class Copies(Values):
    """Values that the env cannot overwrite."""

    __slots__ = ("_entries", "_images", "_keys")

    def __init__(
        self,
        entries: Entries | None = None,
        images: Mapping[Key, Array] | None = None,
        keys: list[Key] | None = None,
    ) -> None:
        self._entries, self._images, self._keys = entries or Entries(), images or {}, keys

    @property
    def size(self) -> int:
        arrays = (*self._images.values(), *self._entries.tensors.values())
        return sum(array.nbytes for array in arrays if array is not None)

    def images(self, key: Key) -> Array:
        return self._images.get(key)

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        return self._entries.select(wanted)

    def all_keys(self) -> list[Key]:
        return self._entries.all_keys() if self._keys is None else self._keys


class Luggage(Copies):
    """Entries that go to the host together with the flags of their step.

    Until they have left, they may be in the env's memory.
    """

    __slots__ = ()

    @property
    def size(self) -> int:
        return 0

    @property
    def tensors(self) -> dict[Key, Array]:
        return self._entries.tensors


NOTHING = Copies()


class Either(Values):
    """Has ``chosen`` for the envs in ``rows``, and ``others`` for the rest.

    The two are merged only when they are read, by which time ``rows`` has reached the host.
    """

    __slots__ = ("chosen", "others", "rows")

    def __init__(self, rows: Array, chosen: Values, others: Values) -> None:
        self.rows, self.chosen, self.others = rows, chosen, others

    def images(self, key: Key) -> Array:
        chosen, merged = self.chosen.images(key), host.copy(self.others.images(key))
        check_alike(chosen, merged)
        host.put(merged, self.rows, host.take(chosen, self.rows))
        return merged

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        chosen = self.chosen.entries(wanted)
        others = self.others.entries(wanted).filled(chosen, len(self.rows))
        return others.with_rows(self.rows, chosen)

    def reading(self, key: Key) -> Reading | None:
        return self.chosen.reading(key)

    def all_keys(self) -> list[Key]:
        return self.chosen.all_keys()


def check_alike(final: Array, others: Array) -> None:
    if final.shape[1:] != others.shape[1:]:
        raise ValueError(
            f"Some envs gave images of shape {tuple(others.shape[1:])}, and others of shape "
            f"{tuple(final.shape[1:])}. Final frames must look like the other frames."
        )
