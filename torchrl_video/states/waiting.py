"""The clips of a run that have their states, and no video yet."""

import json
from contextlib import suppress
from pathlib import Path

from torchrl_video.episode_files.contents import Watchable
from torchrl_video.paths import AnyPath
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.contents import is_orphaned
from torchrl_video.runs.drafts import DRAFT, JOB_FILE
from torchrl_video.runs.fields import DAMAGE
from torchrl_video.runs.index import Timed
from torchrl_video.states.description import Description
from torchrl_video.states.files import FOLDER, SUFFIX, read_description


class ContentsWithWaiting(Watchable):
    """The file of a clip that waits is that of its states, or the description of a dead draft.

    Attributes:
        waiting: By their files.
    """

    def __init__(self, run: AnyPath) -> None:
        self.waiting: dict[AnyPath, Timed] = {}
        self._unopened: dict[AnyPath, str] = {}
        super().__init__(run)

    def refresh(self) -> set[str]:
        changed, before = super().refresh(), self.waiting
        paths: list[AnyPath] = [*self.run.glob(f"{FOLDER}/*{SUFFIX}")]
        drawn = {timed.clip.id for timed in self._found.values()} if paths else set()
        paths = [path for path in paths if path.stem not in drawn]
        paths += filter(is_orphaned, self.run.glob(f"{DRAFT}*/{JOB_FILE}"))
        self._unopened = {}
        found = filter(None, (before.get(path) or self._read(path) for path in paths))
        firsts = {timed.clip.id: timed for timed in reversed(list(found))}
        self.waiting = {own.path: own for own in firsts.values() if own.clip.id not in drawn}
        differing = self.waiting.keys() ^ before.keys()
        return changed | {(self.waiting | before)[p].clip._identity(self.run) for p in differing}

    @property
    def identities(self) -> set[str]:
        return super().identities | {own.clip._identity(self.run) for own in self.waiting.values()}

    @property
    def clips(self) -> list[Clip]:
        return super().clips + [timed.clip for timed in sorted(self.waiting.values(), key=_time)]

    @property
    def problems(self) -> list[str]:
        return super().problems + list(self._unopened.values())

    def best_copy(self, identity: str) -> Timed | None:
        return self.waiting.get(self.run / identity) or super().best_copy(identity)

    def _read(self, path: AnyPath) -> Timed | None:
        try:
            if leads_astray(self.run, path):
                raise ValueError(astray(path))
            found = described_in(Path(path)) if path.name == JOB_FILE else read_description(path)
            time = path.stat().st_mtime_ns // 1000
            return None if found is None else Timed(time, found.clip._at(path))
        except (OSError, ValueError, RuntimeError) as error:
            self._unopened[path] = str(error)
            return None


def described_in(job_file: Path) -> Description | None:
    """That of a draft, if it is one of states."""
    with suppress(OSError, *DAMAGE):
        return Description.from_json(json.loads(job_file.read_bytes())["states"], job_file)
    return None


def _time(timed: Timed) -> int:
    return timed.time
