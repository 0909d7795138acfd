"""An episode in the making: files that only grow, from which any beginning can be stored."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from torchrl_video.episode_files import arrays
from torchrl_video.episode_files.layout import ROWS, Layout, Series
from torchrl_video.episode_files.manifest import NAME, Manifest, fingerprint
from torchrl_video.media.draft import Draft, give_final_names
from torchrl_video.media.encoding import UNFINISHED, Encoding
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.raw import Appender
from torchrl_video.runs.names import sync


class LostStepsError(Exception):
    pass


class EpisodeDraft:
    """All that was written is in the folder, so another process can finish it."""

    def __init__(self, folder: Path, fps: float, max_threads: int = 1) -> None:
        self._folder, self._max_threads = folder, max_threads
        self._encoding = Encoding(fps=fps, lossless=True, is_for_sampling=True)
        self._rows = Appender(folder / ROWS)
        self._writers: dict[str, Draft | Appender] = {}
        self._records = 0

    def add(self, layout: Layout, record: Pixels) -> None:
        """The layout may have more series than it had for the record before."""
        places = layout.places[len(layout.columns) :]
        for (name, series), (_, place) in zip(layout.files.items(), places, strict=True):
            writer = self._writers.get(name) or self._open(name, series)
            if isinstance(writer, Draft):
                assert series.image is not None
                writer.add(series.image.to_frames(record[place])[0])
            elif self._records or series.is_paired:
                writer.add(arrays.to_block(record[place]))
        if self._records:
            self._rows.add(record[: layout.row_width])
        self._records += 1

    def cut(self) -> None:
        """Put every step so far on disk."""
        with ExitStack() as each:
            for writer in (self._rows, *self._writers.values()):
                each.callback(writer.cut if isinstance(writer, Draft) else writer.close)

    def flush(self) -> None:
        """As `Draft.flush`."""
        for writer in (self._rows, *self._writers.values()):
            writer.flush() if isinstance(writer, Draft) else writer.close()

    def count_steps(self, layout: Layout) -> int:
        """Those that are whole in every file. Nothing may be adding to them."""
        rows = self._folder / ROWS
        counts = [rows.stat().st_size // layout.row_width if rows.exists() else 0]
        for name, series in layout.files.items():
            path = self._folder / name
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
        layout, total = manifest.layout, 0.0
        rows = np.memmap(
            self._folder / ROWS, np.uint8, "r", shape=(manifest.steps, layout.row_width)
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
        layout, steps, staging = manifest.layout, manifest.steps, self._folder / "episode"
        if not (self._folder / ROWS).exists():
            raise LostStepsError
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        _copy_start(self._folder / ROWS, steps * layout.row_width, staging / ROWS)
        staged = {ROWS: staging / ROWS}
        for name, series in layout.files.items():
            staged[name] = staging / f"{name}{UNFINISHED}"
            count, source = steps + series.is_paired, self._folder / name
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
            self._begin_array(name, max(0, self._records - 1))
            writer = Appender(self._folder / name)
        return self._writers.setdefault(name, writer)

    def _begin_array(self, name: str, steps: int) -> None:
        """An entry that comes in mid-episode is zero before that."""
        (self._folder / name).write_bytes(arrays.ZEROS * steps)

    def _video(self, name: str, series: Series) -> Draft:
        assert series.image is not None
        folder = (self._folder / name).with_suffix("")
        return Draft(folder, self._encoding, series.image.size, self._max_threads)


def _copy_start(source: Path, size: int, target: Path) -> None:
    if source.stat().st_size < size:
        raise LostStepsError
    shutil.copyfile(source, target)
    with target.open("r+b") as file:
        file.truncate(size)
