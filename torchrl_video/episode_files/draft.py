"""An episode in the making: files that only grow, from which any beginning can be stored."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrl_video.episode_files import arrays
from torchrl_video.episode_files.layout import ROWS, Layout, Series
from torchrl_video.episode_files.manifest import NAME, Manifest, fingerprint
from torchrl_video.media.bursts import BurstDraft
from torchrl_video.media.draft import Draft, give_final_names
from torchrl_video.media.encoding import UNFINISHED, Encoding
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.raw import Appender
from torchrl_video.runs.names import sync


class LostStepsError(Exception):
    pass


class Stage(NamedTuple):
    """How far a draft had come at a cut. Each video has the number of its parts."""

    draft: "EpisodeDraft"
    layout: Layout
    videos: dict[str, tuple[Draft, int]]


class EpisodeDraft:
    """All that was written is in the folder, so another process can finish it.

    Args:
        layout: It may be given more series between two records.
        in_bursts: Its videos keep no encoder open.
    """

    def __init__(
        self, folder: Path, layout: Layout, fps: float, max_threads: int, in_bursts: bool
    ) -> None:
        self.folder, self.layout, self.records = folder, layout, 0
        self._max_threads, self._in_bursts = max_threads, in_bursts
        self._encoding = Encoding(fps=fps, lossless=True, is_for_sampling=True)
        self._rows = Appender(folder / ROWS)
        self._writers: dict[str, Draft | Appender] = {}

    def anew(self, folder: Path, layout: Layout) -> "EpisodeDraft":
        return EpisodeDraft(folder, layout, self._encoding.fps, self._max_threads, self._in_bursts)

    def add(self, record: Pixels) -> None:
        layout = self.layout
        places = layout.places[len(layout.columns) :]
        for (name, series), (_, place) in zip(layout.files.items(), places, strict=True):
            writer = self._writers.get(name) or self._open(name, series)
            if isinstance(writer, Draft):
                assert series.image is not None
                writer.add(series.image.to_frames(record[place])[0])
            elif self.records or series.is_paired:
                writer.add(arrays.to_block(record[place]))
        if self.records:
            self._rows.add(record[: layout.row_width])
        self.records += 1

    def cut(self) -> None:
        """Put every step so far on disk."""
        with ExitStack() as each:
            for writer in (self._rows, *self._writers.values()):
                each.callback(writer.cut if isinstance(writer, Draft) else writer.close)

    def flush(self) -> None:
        """As `Draft.flush`."""
        for writer in (self._rows, *self._writers.values()):
            writer.flush() if isinstance(writer, Draft) else writer.close()

    def stage(self) -> Stage:
        """After a `cut`."""
        videos = {n: self._video(n, s) for n, s in self.layout.files.items() if s.image is not None}
        return Stage(self, self.layout, {name: (v, v.parts) for name, v in videos.items()})

    def read(self) -> Iterator[Pixels]:
        """Its records, after a `cut`."""
        layout, sources = self.layout, list[Iterator[Pixels]]()
        for name, series in layout.files.items():
            if series.image is None:
                file = arrays.ArrayFile(self.folder / name, series.column.width)
                sources.append(file.read(range(len(file))))
            else:
                sources.append(map(series.image.from_frame, self._video(name, series).frames()))
        for number in range(self.records):
            record, width = np.zeros(layout.record_width, np.uint8), layout.row_width
            if number:
                offset = (number - 1) * width
                record[:width] = np.fromfile(self.folder / ROWS, np.uint8, width, offset=offset)
            places = layout.places[len(layout.columns) :]
            for series, (_, place), source in zip(layout.series, places, sources, strict=True):
                if number or series.is_paired:
                    record[place] = next(source)
            yield record

    def count_steps(self) -> int:
        """Those that are whole in every file. Nothing may be adding to them."""
        layout, rows = self.layout, self.folder / ROWS
        counts = [rows.stat().st_size // layout.row_width if rows.exists() else 0]
        if not self.folder.exists():
            return 0
        for name, series in layout.files.items():
            path = self.folder / name
            if series.image is not None:
                count = self._video(name, series).count_frames()
            else:
                if not (series.is_paired or path.exists()):  # No step has had it yet.
                    self._begin_array(name, counts[0])
                count = len(arrays.block_ends(path)) - 1 if path.exists() else 0
            counts.append(count - series.is_paired)
        return max(0, min(counts))

    def earned(self, manifest: Manifest) -> float | None:
        """The return of the first steps, if NumPy can tell it from their rows."""
        layout, total = self.layout, 0.0
        rows = np.memmap(
            self.folder / ROWS, np.uint8, "r", shape=(manifest.steps, layout.row_width)
        )
        places = {column.key: place for column, place in layout.places[: len(layout.columns)]}
        for key in layout.counted_rewards(manifest.reward_key):
            if key not in places or (dtype := layout.entries[key].dtype) not in np.sctypeDict:
                return None
            total += float(np.array(rows[:, places[key]]).view(dtype).sum(dtype=float))
        return total

    def store(self, manifest: Manifest, target: Path, syncs: bool) -> int:
        """Make the folder of the first steps, whole or not at all, and return its size.

        More steps may be added meanwhile.
        """
        layout, steps, staging = manifest.layout, manifest.steps, self.folder / "episode"
        if not (self.folder / ROWS).exists():
            raise LostStepsError
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        _copy_start(self.folder / ROWS, steps * layout.row_width, staging / ROWS)
        staged = {ROWS: staging / ROWS}
        for name, series in layout.files.items():
            staged[name] = staging / f"{name}{UNFINISHED}"
            count, source = steps + series.is_paired, self.folder / name
            if series.image is not None:
                if self._video(name, series).copy_start(count, staged[name]) < count:
                    raise LostStepsError
            elif source.exists() and count < len(ends := arrays.block_ends(source)):
                _copy_start(source, ends[count], staged[name])
            else:
                raise LostStepsError
        files = {name: fingerprint(file) for name, file in staged.items()}
        (staging / NAME).write_text(json.dumps(replace(manifest, files=files).to_json()))
        for file in staging.iterdir() if syncs else ():
            sync(file)
        give_final_names(staging)
        size = sum(file.stat().st_size for file in staging.iterdir())
        staging.rename(target)
        return size

    def _open(self, name: str, series: Series) -> Draft | Appender:
        writer: Draft | Appender
        if series.image is not None:
            writer = self._video(name, series)
            writer.folder.mkdir()
        else:
            self._begin_array(name, max(0, self.records - 1))
            writer = Appender(self.folder / name)
        return self._writers.setdefault(name, writer)

    def _begin_array(self, name: str, steps: int) -> None:
        """An entry that comes in mid-episode is zero before that."""
        (self.folder / name).write_bytes(arrays.ZEROS * steps)

    def _video(self, name: str, series: Series) -> Draft:
        assert series.image is not None
        if isinstance(writer := self._writers.get(name), Draft):
            return writer
        folder, kind = (
            (self.folder / name).with_suffix(""),
            BurstDraft if self._in_bursts else Draft,
        )
        return kind(folder, self._encoding, series.image.size, self._max_threads)


def _copy_start(source: Path, size: int, target: Path) -> None:
    if source.stat().st_size < size:
        raise LostStepsError
    shutil.copyfile(source, target)
    with target.open("r+b") as file:
        file.truncate(size)
