"""The style of each image of an observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchrl_video.frames.rgb import Style

Key = tuple[str, ...]

_BY_KEY = ("layout", "value_range", "colormap")


@dataclass(frozen=True)
class KeyStyles:
    """``common`` is for the keys that have no style of their ``own``."""

    common: Style = field(default_factory=Style)
    own: Mapping[str, Style] = field(default_factory=dict)

    @classmethod
    def parse(cls, **given: Any) -> "KeyStyles":
        dicts = {
            argument: {_name(key): value for key, value in given.pop(argument).items()}
            for argument in _BY_KEY
            if isinstance(given.get(argument), Mapping)
        }
        own = {
            name: Style.parse(**given, **{arg: values.get(name) for arg, values in dicts.items()})
            for values in dicts.values()
            for name in values
        }
        return cls(Style.parse(**given), own)

    def of(self, key: Key) -> Style:
        return self.own.get(_name(key), self.common)

    def check(self, keys: Sequence[Key]) -> None:
        names = list(map(_name, keys))
        if unknown := [name for name in self.own if name not in names]:
            raise KeyError(
                f"layout, value_range or colormap has an entry for {unknown[0]!r}, and the images "
                f"are {names}. Correct it, or add it to in_keys."
            )


def _name(key: Any) -> str:
    return "/".join(map(_name, key)) if isinstance(key, tuple) else str(key)
