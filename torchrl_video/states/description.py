"""All that is needed to make a clip of some states, but the function that draws them."""

from dataclasses import dataclass
from typing import Any

from torchrl_video._records import changed
from torchrl_video.arrays.keys import Key
from torchrl_video.media.encoding import FORMATS
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.fields import check_version, clip_from, describe

VERSION = 1


@dataclass(frozen=True)
class Description:
    """
    Attributes:
        clip: A camera adds its name to the tag.
        parts: The key of each array in a state. One that is a bare array has the empty key.
        look: How the drawn images become frames, as plain values.
        name: That of the file at the top of the run, unless it goes by its tag and step.
        view: For MuJoCo, the name of the model's file and the settings of its view.
        last_numbers: What follows the last frame of an overlay.
    """

    clip: Clip
    parts: tuple[Key, ...]
    look: dict[str, Any]
    format: str
    is_lossless: bool
    name: str | None = None
    view: dict[str, Any] | None = None
    last_numbers: list[list[float]] | None = None

    def to_json(self) -> dict[str, Any]:
        rewards, curves = self.clip._rewards, self.clip._curves
        return vars(self) | {
            "version": VERSION,
            "clip": describe(self.clip),
            "rewards": rewards and rewards.to_text(),
            "curves": {name: [curve.to_text(), curve.width] for name, curve in curves.items()},
        }

    @classmethod
    def from_json(cls, entry: dict[str, Any], what: object) -> "Description":
        """A damaged one raises one of `DAMAGE`."""
        check_version(what, entry["version"], VERSION)
        clip = changed(
            clip_from(entry["clip"]),
            _rewards=None if entry["rewards"] is None else Curve.from_text(entry["rewards"]),
            _curves={name: Curve.from_text(*curve) for name, curve in entry["curves"].items()},
        )
        if entry["format"] not in FORMATS or not clip.id:
            raise ValueError(f"there is no clip of the format {entry['format']!r} and this id")
        return cls(
            clip,
            tuple(tuple(map(str, key)) for key in entry["parts"]),
            dict(entry["look"]),
            entry["format"],
            bool(entry["is_lossless"]),
            None if entry["name"] is None else str(entry["name"]),
            None if entry["view"] is None else dict(entry["view"]),
            entry["last_numbers"],
        )
