"""Everything that the encoder process needs to know about one clip."""

import base64
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

from torchrl_video import system
from torchrl_video.media.encoding import Encoding, Size
from torchrl_video.overlays.layout import OverlayLayout
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.fields import clip_from, describe
from torchrl_video.runs.folder import JOB_FILE

VERSION = 1

Shape = Size | OverlayLayout


@dataclass(frozen=True)
class Job:
    """Each command carries the whole job, so a new process can finish what a dead one began.

    Attributes:
        folder: The clip's draft folder.
        home: The run folder that gets the clip when it is published or its owner dies.
        shape: The size of the frames, or the layout of their overlay.
    """

    folder: Path
    home: Path | None
    encoding: Encoding
    shape: Shape
    clip: Clip

    @property
    def size(self) -> Size:
        """Of the video."""
        return self.shape.size if isinstance(self.shape, OverlayLayout) else self.shape

    @property
    def sent_size(self) -> Size:
        return self.shape.sent if isinstance(self.shape, OverlayLayout) else self.shape

    def to_json(self) -> dict[str, Any]:
        rewards = self.clip._rewards
        return {
            "version": VERSION,
            "folder": str(self.folder),
            "home": self.home and str(self.home),
            "encoding": asdict(self.encoding),
            "size": self.size,
            "overlay": asdict(self.shape) if isinstance(self.shape, OverlayLayout) else None,
            "clip": describe(self.clip),
            "original": self.clip._original,
            "rewards": base64.b64encode(rewards).decode() if isinstance(rewards, bytes) else None,
        }

    @classmethod
    def from_json(cls, job: dict[str, Any]) -> "Job":
        rewards = job["rewards"] and base64.b64decode(job["rewards"])
        return cls(
            folder=Path(job["folder"]),
            home=job["home"] and Path(job["home"]),
            encoding=Encoding(**job["encoding"]),
            shape=OverlayLayout.from_json(job["overlay"])
            if job.get("overlay")
            else tuple(job["size"]),
            clip=replace(clip_from(job["clip"]), _rewards=rewards, _original=job.get("original")),
        )


def write_job(job: Job) -> IO[bytes]:
    """Describe a draft inside its folder. While the file is open, its lock keeps `recover` away."""
    file = open(os.open(job.folder / JOB_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0)  # noqa: SIM115
    try:
        with suppress(OSError):  # Some file systems have no locks.
            system.lock_file(file)
        file.write(json.dumps(job.to_json()).encode())
        file.truncate()
    except OSError:
        file.close()
        raise
    return file


def as_made(clip: Clip, result: dict[str, Any]) -> Clip:
    """Correct a clip's description by what the encoder process says that it has made."""
    if result["lost"]:  # The rewards would no longer line up with the frames.
        clip = replace(clip, complete=False, _rewards=None)
    return replace(clip, path=Path(result["path"]), num_frames=result["num_frames"])
