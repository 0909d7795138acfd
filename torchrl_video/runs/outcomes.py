"""How the episodes of a run came out, each with its step and whether it counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video._records import changed
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip, episode_of, episode_tags, is_row_id
from torchrl_video.runs.clip_ledgers import ClipLedger, ledgers_of_clips
from torchrl_video.runs.labels import Fields, Labels, as_info, with_labels
from torchrl_video.runs.ledger_format import (
    UNKNOWN,
    Ending,
    Header,
    InfoColumns,
    Rows,
    episode_id,
    has_return,
)
from torchrl_video.runs.ledger_reader import Block, Dump, Ledger, find_ledgers
from torchrl_video.runs.rules import counts

Flags = NDArray[np.bool_]
Steps = NDArray[np.int64]
AnyLedger = Ledger | ClipLedger

_NO_DUMP = Dump(None, None)


class Table(NamedTuple):
    """Some episodes of one ledger and tag.

    Attributes:
        is_counted: It is no leftover, is not discarded, and no later job has repeated its step.
        has_success: Its job tells success, so an episode that has said nothing has failed.
        is_replaced: It would count, had no later job repeated its step.
        labels: By row. `rows` and `info` follow them already.
    """

    ledger: AnyLedger
    tag: str
    rows: Rows
    info: InfoColumns
    steps: Steps
    is_pending: Flags
    is_counted: Flags
    has_success: bool
    is_replaced: Flags
    run: AnyPath
    labels: dict[int, Fields]

    @property
    def is_judged(self) -> Flags:
        """It has succeeded or failed. A label says so of its own episode, and of no other."""
        return np.asarray((self.rows["success"] != UNKNOWN) | self.has_success)

    def column(self, name: str) -> Sequence[Any] | NDArray[Any] | None:
        """A name in ``info``, or a field of `Clip`. An episode without a value has ``None``."""
        rows, header = self.rows, self.ledger.header
        if name in self.info:
            return self.info[name]
        if name in (shared := header.source._asdict() | {"job": header.job}):
            return [shared[name]] * len(rows)
        if name == "success":
            return np.where(self.is_judged, rows["success"] == 1, np.array(None))
        if name == "seed":
            return np.where(rows["seed"] == UNKNOWN, np.array(None), rows["seed"])
        if name == "terminated":
            return np.asarray(rows["ending"] == Ending.TERMINATED)
        own = {"env_index": "env", "episode": "episode", "episode_length": "length"}
        return rows[own[name]] if name in own else None

    def clip(self, place: int) -> Clip:
        """The episode in a row, without a video unless it is known only as a clip."""
        env, number, earned, length, _, seed, ending, success, _ = self.rows[place].item()
        if isinstance(self.ledger, ClipLedger):
            return self.judged(self.ledger.clips[number], place)
        header, is_exact = self.ledger.header, length != UNKNOWN
        clip = Clip(
            tag=self.tag,
            step=0,
            fps=header.fps,
            env_index=env,
            episode=number,
            episode_return=earned
            if is_exact and (earned == earned or has_return(earned))
            else None,
            episode_length=length if is_exact else None,
            terminated=ending == Ending.TERMINATED,
            complete=ending != Ending.CUT,
            source=header.source,
            success=success == 1 if success != UNKNOWN or self.has_success else None,
            info={name: own[place] for name, own in self.info.items() if own[place] is not None},
            id=episode_id(header.name, env, number),
            job=header.job,
            seed=None if seed == UNKNOWN else seed,
        )
        return self.judged(clip, place)

    def judged(self, clip: Clip, place: int) -> Clip:
        return changed(
            with_labels(clip, self.run, self.labels.get(place, {})),
            step=self.steps.item(place),
            pending=self.is_pending.item(place),
            counted=self.is_counted.item(place),
            _is_replaced=self.is_replaced.item(place),
            _goes_on=not clip._is_finished
            and (clip.episode_length or 0) < self.rows["length"].item(place),
        )


class Outcomes:
    """The episodes in a run's ledgers, and those of its clips that have no ledger there.

    A first reading of the ledgers learns what the rules need, and `tables` reads them again. The
    clips must be as they were recorded, and what it gives follows the run's labels.

    Attributes:
        problems: What was left out.
    """

    def __init__(self, run: AnyPath, clips: Sequence[Clip], skips_newer: bool = False) -> None:
        self.labels = Labels(run, skips_newer)
        self.problems = dict.fromkeys(self.labels.problems)
        self._labelled = _numbers_of(self.labels.by_id)
        found = find_ledgers(run, self.problems.setdefault, skips_newer)
        self._names = {ledger.header.name for ledger in found}
        loose = [clip for clip in clips if _ledger_of(clip) not in self._names]
        self._ledgers: list[AnyLedger] = [*ledgers_of_clips(loose), *found]
        self._longest: defaultdict[tuple[Any, ...], int] = defaultdict(int)
        self._with_success: set[tuple[str, str | None]] = set()
        self._dumped_tags = set()
        for ledger in self._ledgers:
            self._survey(ledger)
            if any(dump.step is not None for dump in ledger.dumps):
                self._dumped_tags.add(ledger.header.tag)

    def tables(self) -> Iterator[Table]:
        """Those of later jobs come first."""
        jobs: dict[str | None, list[AnyLedger]] = defaultdict(list)
        for ledger in reversed(self._ledgers):  # Those of clips tell no time, and stand first.
            jobs[ledger.header.job].insert(0, ledger)
        repeated: dict[tuple[str, int | None], Steps] = {}  # Each rank is a job of its own.
        for place, ledgers in enumerate(jobs.values(), start=1):
            taken = defaultdict(list)
            for table in (t for ledger in ledgers for t in self._tables_of(ledger)):
                key = table.tag, table.ledger.header.source.rank
                if key in repeated:
                    is_repeated = np.isin(table.steps, repeated[key]) & ~table.is_pending
                    kept, lost = table.is_counted & ~is_repeated, table.is_counted & is_repeated
                    table = table._replace(is_counted=kept, is_replaced=lost)
                if place < len(jobs):
                    taken[key].append(np.unique(table.steps[table.is_counted & ~table.is_pending]))
                yield table
            for key, steps in taken.items():
                repeated[key] = np.union1d(np.concatenate(steps), repeated.get(key, steps[0]))

    def judge(self, clips: Sequence[Clip], tables: Iterable[Table] | None = None) -> list[Clip]:
        """Give clips the step of their episode, and say whether that counts or is pending.

        A clip of a grid or of a window only gets its labels. A caller who reads `tables` anyway
        can pass them on, which saves a reading.
        """
        judged, places = list(map(self.labels.applied, clips)), defaultdict(list)
        for place, clip in enumerate(clips):
            if (episode := episode_of(clip)) is not None:
                places[episode].append(place)
                judged[place] = changed(
                    judged[place], counted=False, pending=self._is_awaited(clip)
                )
        numbers = _numbers_of(places)
        for table in tables or self.tables():
            for row, episode in _episodes_in(table.ledger, table.rows, numbers):
                for place in places.get(episode, ()):
                    judged[place] = table.judged(clips[place], row)
        return judged

    def _is_awaited(self, clip: Clip) -> bool:
        """For an episode that has no row yet."""
        return clip.job is not None and not self._dumped_tags.isdisjoint(episode_tags(clip.tag))

    def _survey(self, ledger: AnyLedger) -> None:
        header = ledger.header
        longest: defaultdict[int, int] = defaultdict(int)
        for rows, _, periods in ledger.blocks():
            np.maximum.at(most := np.zeros(periods.max() + 1, np.int32), periods, rows["length"])
            for period in most.nonzero()[0].tolist():
                longest[period] = max(longest[period], most.item(period))
            if (rows["success"] != UNKNOWN).any():
                self._with_success.add((header.tag, header.job))
        for period, length in longest.items():
            key = _evaluation(header, period, _dump_after(ledger, period))
            self._longest[key] = max(self._longest[key], length)

    def _tables_of(self, ledger: AnyLedger) -> Iterator[Table]:
        header = ledger.header
        dumps = [*ledger.dumps, _NO_DUMP]
        dump_steps = np.array([dump.step or 0 for dump in dumps], np.int64)
        has_step = np.array([dump.step is not None for dump in dumps])
        names_all = np.array([dump.names_all for dump in dumps])
        longest = np.array([self._longest[_evaluation(header, *own)] for own in enumerate(dumps)])
        suffixes = np.array([dump.suffix for dump in dumps], object)
        awaits_dumps = header.awaits_dumps or header.tag in self._dumped_tags
        has_success = (header.tag, header.job) in self._with_success
        for block in ledger.blocks():
            for suffix, (rows, info, periods) in _by_suffix(block, suffixes):
                labels = self._labels_in(ledger, rows)
                rows, info, is_kept = _labelled(rows, info, labels)
                is_counted_step = rows["is_given"] == 0
                takes_dump = has_step[periods] & (is_counted_step | names_all[periods])
                is_cut, has_succeeded = rows["ending"] == Ending.CUT, rows["success"] == 1
                yield Table(
                    ledger,
                    header.tag if suffix is None else f"{header.tag}_{suffix}",
                    rows,
                    info,
                    np.where(takes_dump, dump_steps[periods], rows["step"]),
                    is_counted_step & ~takes_dump & awaits_dumps,
                    counts(is_cut, has_succeeded, rows["length"], longest[periods]) & is_kept,
                    has_success,
                    np.zeros(len(rows), bool),
                    self.labels.run,
                    labels,
                )

    def _labels_in(self, ledger: AnyLedger, rows: Rows) -> dict[int, Fields]:
        """Each part of an episode from an earlier release has an id of its own."""
        found: dict[int, Fields] = {}
        for row, episode in _episodes_in(ledger, rows, self._labelled) if self.labels.by_id else ():
            if fields := self.labels.by_id.get(episode):
                found[row] = {**found.get(row, {}), **fields}
        return found


def _labelled(
    rows: Rows, info: InfoColumns, labels: dict[int, Fields]
) -> tuple[Rows, InfoColumns, Flags]:
    """Also says which rows are not discarded."""
    is_kept, rows = np.ones(len(rows), bool), rows.copy() if labels else rows
    for row, fields in labels.items():
        is_kept[row] = not fields.get("discard")
        rows["success"][row] = fields.get("success", rows["success"][row])
        for name, value in as_info(fields).items():
            if name not in info:
                info[name] = [None] * len(rows)
            info[name][row] = value
    return rows, info, is_kept


def _numbers_of(episodes: Iterable[str]) -> dict[str, list[int]]:
    """By the name of its ledger, one number for the env and episode of each id."""
    numbers = defaultdict(list)
    for name, env, number in (episode.split("-") for episode in episodes if is_row_id(episode)):
        numbers[name].append(int(env) << 32 | int(number))
    return numbers


def _ledger_of(clip: Clip) -> str:
    return clip.id.partition(".")[0].partition("-")[0]


def _episodes_in(
    ledger: AnyLedger, rows: Rows, numbers: dict[str, list[int]]
) -> Iterator[tuple[int, str]]:
    """The rows that may be among these, with their ids."""
    if isinstance(ledger, ClipLedger):
        for row, number in enumerate(rows["episode"].tolist()):
            yield from ((row, episode_of(clip) or "") for clip in ledger.parts[number])
        return
    found = np.isin(
        rows["env"].astype(np.int64) << 32 | rows["episode"], numbers.get(ledger.header.name, [])
    )
    for row in found.nonzero()[0].tolist():
        yield row, episode_id(ledger.header.name, rows["env"].item(row), rows["episode"].item(row))


def _dump_after(ledger: AnyLedger, period: int) -> Dump:
    return ledger.dumps[period] if period < len(ledger.dumps) else _NO_DUMP


def _evaluation(header: Header, period: int, dump: Dump) -> tuple[Any, ...]:
    """That of a dump's step. Without one, workers share that of their first dump, and so on."""
    own = period, header.name if header.source.worker is None else None
    return header.tag, header.job, dump.step, dump.suffix, own if dump.step is None else None


def _by_suffix(block: Block, suffixes: NDArray[np.object_]) -> Iterator[tuple[str | None, Block]]:
    present = dict.fromkeys(suffixes[np.unique(block.periods)].tolist())
    if len(present) == 1:
        yield next(iter(present)), block
        return
    for suffix in present:
        own = (suffixes == suffix)[block.periods]
        info = {name: list(compress(values, own)) for name, values in block.info.items()}
        yield suffix, Block(block.rows[own], info, block.periods[own])
