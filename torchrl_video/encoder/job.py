"""Everything that the encoder process needs to know about one clip or episode."""

import base64
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torchrl_video._records import changed
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.media.encoding import RAW, Encoding, Size
from torchrl_video.overlays.layout import OverlayLayout
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.drafts import DRAFT_VERSION, JOB_FILE
from torchrl_video.runs.fields import clip_from, describe

VERSION = DRAFT_VERSION

DELIVERED = "delivered"  # A file in a draft whose clip is in its home already. It says where.

Shape = Size | OverlayLayout


@dataclass(frozen=True)
class Job:
    """Each command carries the whole job, so a new process can finish what a dead one began.

    Attributes:
        folder: The clip's draft folder.
        home: The run folder that gets the clip when it is published or its owner dies.
        shape: The size of the frames, or the layout of their overlay.
        name: That of the file at the top of ``home``, unless it goes by its tag and step.
    """

    folder: Path
    home: Path | None
    encoding: Encoding
    shape: Shape
    clip: Clip
    name: str | None = None

    @property
    def size(self) -> Size:
        """Of the video."""
        return self.shape.size if isinstance(self.shape, OverlayLayout) else self.shape

    @property
    def sent_size(self) -> Size:
        return self.shape.sent if isinstance(self.shape, OverlayLayout) else self.shape

    @property
    def videos(self) -> int:
        """How many files it keeps open."""
        return int(self.encoding.format != RAW)

    def to_json(self) -> dict[str, Any]:
        rewards, curves = self.clip._rewards, self.clip._curves
        return {
            "version": VERSION,
            "folder": str(self.folder),
            "home": self.home and str(self.home),
            "encoding": vars(self.encoding),
            "size": self.size,
            "overlay": asdict(self.shape) if isinstance(self.shape, OverlayLayout) else None,
            "clip": describe(self.clip),
            "name": self.name,
            "original": self.clip._original,
            "rewards": rewards and _to_text(rewards),
            "curves": {name: [_to_text(curve), curve.width] for name, curve in curves.items()},
        }

    @classmethod
    def from_json(cls, job: dict[str, Any]) -> "Job":
        clip = changed(
            clip_from(job["clip"]),
            _rewards=None if job["rewards"] is None else _from_text(job["rewards"]),
            _curves={name: _from_text(*curve) for name, curve in job["curves"].items()},
            _original=job["original"],
        )
        return cls(
            folder=Path(job["folder"]),
            home=job["home"] and Path(job["home"]),
            encoding=Encoding(**job["encoding"]),
            shape=OverlayLayout.from_json(job["overlay"])
            if job.get("overlay")
            else tuple(job["size"]),
            clip=clip,
            name=job.get("name"),
        )


@dataclass(frozen=True)
class EpisodeJob:
    """Its draft lies beside the stored episodes.

    Attributes:
        manifest: Without files and non-tensor entries.
        name: That of its folder, once it has ended.
        copies: The folders that hold its beginning, and that it replaces.
        has_gap: An earlier encoder process has died with some of its steps.
        in_bursts: Too many videos are open for it to keep its own so.
    """

    folder: Path
    identity: str
    manifest: Manifest
    name: str | None = None
    copies: tuple[str, ...] = ()
    has_gap: bool = False
    in_bursts: bool = False

    @property
    def videos(self) -> int:
        """How many files it keeps open."""
        return 0 if self.in_bursts else len(self.manifest.layout.images)

    def to_json(self) -> dict[str, Any]:
        plain = {"version": VERSION, "folder": str(self.folder)}
        return vars(self) | plain | {"manifest": self.manifest.to_json()}

    @classmethod
    def from_json(cls, job: dict[str, Any]) -> "EpisodeJob":
        folder, manifest = Path(job["folder"]), Manifest.from_json(job["manifest"])
        rest = tuple(job["copies"]), job["has_gap"], job.get("in_bursts", False)
        return cls(folder, job["identity"], manifest, job["name"], *rest)


def job_from_json(job: dict[str, Any]) -> Job | EpisodeJob:
    return (EpisodeJob if "manifest" in job else Job).from_json(job)


def _to_text(curve: Curve) -> str:
    return base64.b64encode(curve.read()).decode()


def _from_text(text: str, width: int = 1) -> Curve:
    return Curve(base64.b64decode(text), width)


def write_job(job: Job | EpisodeJob, owner: str) -> None:
    """Describe a draft inside its folder. The owner's lock keeps `recover` away."""
    (new := job.folder / f"{JOB_FILE}.new").write_text(json.dumps(job.to_json() | {"owner": owner}))
    new.replace(job.folder / JOB_FILE)


def as_made(clip: Clip, result: dict[str, Any]) -> Clip:
    """Correct a clip's description by what the encoder process says that it has made."""
    if result["lost"]:
        clip = changed(clip._without_curves(), complete=False)
    return changed(clip, path=Path(result["path"]), num_frames=result["num_frames"])
