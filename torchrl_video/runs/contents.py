"""All that a run folder holds, for those who look at it: indexed or not, whole or not."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from torchrl_video import system
from torchrl_video._records import changed
from torchrl_video.media.encoding import VIDEO_SUFFIXES, Encoding
from torchrl_video.paths import AnyPath, is_inside, name_in
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip, Source
from torchrl_video.runs.drafts import DRAFT, JOB_FILE
from torchrl_video.runs.index import Timed
from torchrl_video.runs.index_reader import Index
from torchrl_video.runs.labels import FOLDER as LABELS
from torchrl_video.runs.labels import Labels, subject_of
from torchrl_video.runs.layouts import read_name
from torchrl_video.runs.ledger_format import FOLDER, SUFFIX
from torchrl_video.runs.listing import Listing
from torchrl_video.runs.owner import check_is_gone, may_live_elsewhere, owner_of


class Contents:
    """A folder that TorchRL's own logger wrote has no index, so its files' names must do.

    Attributes:
        missing: The files that the index lists, and that are gone. Their `clips` still tell how
            their episodes came out.
        labels: Its clips are as they were recorded, without these.
    """

    def __init__(self, run: AnyPath) -> None:
        self.run, self.labels = run, Labels(run, skips_newer=True)
        self._start_over()
        self.refresh()

    def _start_over(self) -> None:
        self.missing: set[AnyPath] = set()
        self._index, self._listing = Index(self.run), Listing(self.run / "videos")
        self._found: dict[AnyPath, Timed] = {}
        self._copies: defaultdict[str, list[Timed]] = defaultdict(list)  # By their identity.
        self._unindexed: dict[AnyPath, tuple[int, int] | None] = {}  # With their time and size.
        self._unreadable: dict[AnyPath, str] = {}

    def refresh(self) -> set[str]:
        """Read what was added, and return the identities of the clips that have changed."""
        changed: set[str] = set()
        if not self._is_continued():
            changed = self.identities
            self._start_over()
        for path in dict.fromkeys(self._changed_files()):
            if (old := self._found.pop(path, None)) is not None:
                changed.add(identity := old.clip._identity(self.run))
                self._copies[identity].remove(old)
            if (new := self._look_at(path)) is not None:
                changed.add(identity := new.clip._identity(self.run))
                self._copies[identity].append(new)
                self._found[path] = new
        if relabelled := self.labels.refresh():
            clips = (clip for clip in self.clips if subject_of(clip, self.run) in relabelled)
            changed |= {clip._identity(self.run) for clip in clips}
        return changed

    def _is_continued(self) -> bool:
        return self._index.lines.is_continued()

    def _changed_files(self) -> list[AnyPath]:
        # The files are listed first, since a new clip gets its file before its entry.
        paths = self._listing.refresh() + self._index.refresh()
        return paths + [path for path, stamp in self._unindexed.items() if _stamp(path) != stamp]

    def _entry(self, path: AnyPath) -> Timed | None:
        return self._index.get(path)

    def _has(self, path: AnyPath) -> bool:
        return self._listing.has(path)

    def _covers(self, path: AnyPath) -> bool:
        """Whether a file without an entry is a clip."""
        return is_inside(path, self.run / "videos")

    @property
    def identities(self) -> set[str]:
        return set(self._copies)

    @property
    def clips(self) -> list[Clip]:
        """Oldest first."""
        return _in_order(self._found.values())

    @property
    def problems(self) -> list[str]:
        lines = self._index.lines
        problems = [*map(str, lines.too_new), *lines.problems, *self._unreadable.values()]
        if orphans := sum(map(is_orphaned, self.run.glob(f"{DRAFT}*/{JOB_FILE}"))):
            problems.append(
                f"{orphans} clip(s) of {self.run} were left unfinished by a kill. "
                "Run torchrl-video recover."
            )
        return problems

    def ledger_stamps(self) -> dict[AnyPath, tuple[int, int] | None]:
        """They change when an episode ends, filmed or not, and when one is labelled."""
        patterns = f"{FOLDER}/*{SUFFIX}", f"{LABELS}/*"
        return {path: _stamp(path) for pattern in patterns for path in self.run.glob(pattern)}

    def check_is_known(self) -> None:
        """Raise if a newer release has written here. Its clips would be guessed from names."""
        for error in self._index.lines.too_new:
            raise error

    def best_copy(self, identity: str) -> Timed | None:
        """Of a clip and its converted copies, the newest of those that play best."""

        def merit(copy: Timed) -> tuple[int, ...]:
            suffix = copy.path.suffix
            return (
                copy.clip._pictures is not None,
                suffix in VIDEO_SUFFIXES,
                suffix != ".gif",
                copy.time,
            )

        copies = [copy for copy in self._copies[identity] if copy.path not in self.missing]
        return copies[0] if len(copies) == 1 else max(copies, key=merit, default=None)

    def present(self) -> list[Clip]:
        """The best copy of each clip that has a file."""
        return _in_order(filter(None, map(self.best_copy, self._copies)))

    def _look_at(self, path: AnyPath) -> Timed | None:
        self.missing.discard(path)
        self._unindexed.pop(path, None)
        self._unreadable.pop(path, None)
        if (timed := self._entry(path)) is None and not self._covers(path):
            return None
        if leads_astray(self.run, path):
            self._unreadable[path] = astray(path)
            return None
        if timed is not None:
            if not self._has(path):
                self.missing.add(path)
            return timed
        if (stamp := _stamp(path)) is None:
            return None
        self._unindexed[path] = stamp
        return Timed(stamp[0], changed(self._guess(path), _size=stamp[1]))

    def _guess(self, path: AnyPath) -> Clip:
        fps, count = None, 0
        if path.suffix in VIDEO_SUFFIXES:
            from torchrl_video.media.playback import probe  # FFmpeg is slow to load.

            try:
                fps, count, _ = probe(path)
            except (ValueError, OSError) as error:
                self._unreadable[path] = str(error)
        return clip_by_name(self.run, path, fps, count)


def clip_by_name(run: AnyPath, path: AnyPath, fps: float | None, count: int) -> Clip:
    tag, step, episode = read_name(run, path)
    return Clip(
        id=name_in(run, path),
        tag=tag,
        step=step or 0,
        _has_step=step is not None,
        episode=episode,
        num_frames=count,
        fps=fps or Encoding.fps,
        source=Source(""),
    )._at(path)


def _in_order(found: Iterable[Timed]) -> list[Clip]:
    return [timed.clip for timed in sorted(found, key=lambda timed: timed.time)]


def _stamp(path: AnyPath) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns // 1000, status.st_size


def is_orphaned(job_file: AnyPath) -> bool:
    """The first release locked the description itself, as `recover` still does."""
    if not isinstance(job_file, Path):
        return False
    try:
        with job_file.open("rb") as file:
            if not (description := file.read()).endswith(b"}"):  # It is being written.
                return False
            system.lock_file(file, shared=True)
            check_is_gone(owner_of(job_file.parent, description))
            return job_file.exists() and not may_live_elsewhere(job_file.parent, description)
    except OSError:
        return False
