"""The readable copy of a running episode, to which each dump adds only the new steps."""

import json
import shutil
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from torchrl_video.episode_files import arrays
from torchrl_video.episode_files.draft import LostStepsError, Stage
from torchrl_video.episode_files.journal import Journal, to_bytes
from torchrl_video.episode_files.layout import ROWS
from torchrl_video.episode_files.manifest import NAME, OBJECTS, Manifest, blocks_of
from torchrl_video.media.encoding import UNFINISHED
from torchrl_video.media.fragments import Fragments
from torchrl_video.runs.names import sync


class RunningCopy:
    """Its files only grow, and its manifest says how much of them counts, so it is always whole.

    After a failure it is of no further use.
    """

    def __init__(self, stage: Stage, journal: Journal) -> None:
        self._draft, self._layout, self._journal = stage.draft, stage.layout, journal
        self._folder = self._staging = journal.path.with_name("copy")
        self._files = dict.fromkeys([ROWS, *stage.layout.files, OBJECTS], (0, 0))
        self._videos = {name: Fragments() for name in stage.videos}
        self._steps = self._journal_end = 0
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()

    def can_reach(self, stage: Stage, steps: int) -> bool:
        is_alike = stage.draft is self._draft and stage.layout == self._layout
        return is_alike and steps >= self._steps and self._folder.exists()

    def grow(self, stage: Stage, manifest: Manifest, target: Path, syncs: bool) -> None:
        """It gets the new name last, which sends its readers to the new manifest."""
        steps, is_new = manifest.steps, self._folder == self._staging
        for name in self._files:
            size, crc = self._files[name]
            path = self._folder / (f"{name}{UNFINISHED}" if is_new else name)
            with path.open("ab") as file:
                for block in self._news(name, stage, steps):
                    file.write(block)
                    size, crc = size + len(block), zlib.crc32(block, crc)
            self._files[name] = size, crc
            if syncs:
                sync(path)
        new = self._journal.path.with_name(NAME)
        manifest = replace(manifest, layout=self._layout, files=self._files)
        new.write_text(json.dumps(manifest.to_json()))
        if syncs:
            sync(new)
        new.replace(self._folder / NAME)
        for name in self._files if is_new else ():
            (self._folder / f"{name}{UNFINISHED}").rename(self._folder / name)
        self._folder, self._steps = self._folder.rename(target), steps

    def _news(self, name: str, stage: Stage, steps: int) -> Iterable[bytes]:
        if name == OBJECTS:
            return self._new_objects()
        if name in self._videos:
            return self._new_frames(name, stage, steps + 1)
        source, start = self._draft.folder / name, self._files[name][0]
        if not source.exists():
            raise LostStepsError
        if name == ROWS:
            end = steps * self._layout.row_width
        else:
            count = steps - self._steps + (self._layout.files[name].is_paired and not start)
            if count >= len(ends := arrays.block_ends(source, start)):
                raise LostStepsError
            end = ends[count]
        if source.stat().st_size < end:
            raise LostStepsError
        return blocks_of(source, start, end)

    def _new_frames(self, name: str, stage: Stage, count: int) -> Iterator[bytes]:
        video, parts = stage.videos[name]
        joined = self._videos[name]
        for number in range(joined.parts, parts):
            yield from joined.add(video.part(number), video.encoding)
        if joined.frames < count:
            raise LostStepsError

    def _new_objects(self) -> Iterator[bytes]:
        for line, end in self._journal.read(self._journal_end):
            self._journal_end = end
            if "key" in line:
                yield to_bytes([line])
