"""All that has arrived of an episode: its steps, in the layout that holds them, and its journal."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.draft import EpisodeDraft
from torchrl_video.episode_files.dtypes import InexactError, common_layout, convert
from torchrl_video.episode_files.journal import Journal, Line
from torchrl_video.episode_files.layout import Layout
from torchrl_video.episode_files.manifest import Manifest, changes_in, describe_layout, layout_from
from torchrl_video.media.pixels import Pixels


class Transcript:
    """An entry that needs a wider dtype has the steps written anew, into the folder of a new take.

    One line of the journal then makes that the valid one, so a kill finds one or the other. An
    entry that no dtype holds exactly moves into the journal, and becomes a non-tensor entry.

    Args:
        draft: That of the first take, with the layout to assume if the journal names none.
    """

    def __init__(self, draft: EpisodeDraft) -> None:
        self.draft, self._folder = draft, draft.folder
        self.journal = Journal(draft.folder)
        self._take = 0
        self._given: Layout | None = None
        self._fits = False  # The given layout is the draft's.
        self._in_journal: set[Key] = set()
        for line in self.journal:
            if "take" in line:
                self.draft = draft.anew(self._folder_of(line["take"]), layout_from(line))

    def add(self, given: Layout, record: Pixels) -> None:
        while True:
            try:
                if given is not self._given:
                    self._make_room(given)
                if not self._fits:
                    record, rest = convert(record, given, self.draft.layout)
                    self.journal.append(*_lines(given, self.draft.records, rest))
                return self.draft.add(record)
            except InexactError as error:
                self._in_journal.add(error.args[0])
                self._given = None

    def describing(self, manifest: Manifest) -> Manifest:
        """With what only the steps can tell."""
        lines, steps = list(self.journal), manifest.steps
        return replace(
            manifest,
            layout=self.draft.layout,
            objects=changes_in(lines, steps),
            has_last_observation={"unobserved": steps - 1} not in lines,
        )

    def _make_room(self, given: Layout) -> None:
        draft, kept = self.draft, self.draft.layout
        layout = common_layout(kept, given, self._in_journal) if draft.records else given
        if draft.records and not layout.extends(kept):
            self._rewrite(layout)
        elif not draft.records or layout != kept:
            self.journal.append({"take": self._take, **describe_layout(layout)})
            draft.layout = layout
        self._given, self._fits = given, given == layout

    def _rewrite(self, layout: Layout) -> None:
        """The old take stays, since a dump may still be reading it."""
        self._take += 1
        old, new, lines = self.draft, self.draft.anew(self._folder_of(self._take), layout), []
        new.folder.mkdir()
        old.cut()
        try:
            for number, record in enumerate(old.read()):
                converted, rest = convert(record, old.layout, layout)
                new.add(converted)
                lines += _lines(old.layout, number, rest)
        finally:
            new.cut()
        self.journal.append(*lines, {"take": self._take, **describe_layout(layout)})
        self.draft = new

    def _folder_of(self, take: int) -> Path:
        return self._folder / f"take-{take:d}" if take else self._folder


def _lines(layout: Layout, number: int, values: dict[Key, Any]) -> list[Line]:
    """For values of the record with this number. That of the reset is 0."""
    paired = {series.column.key for series in layout.series if series.is_paired}
    found = [(number, key, value) for key, value in values.items() if key in paired]
    for key, value in values.items() if number else ():
        found.append((number - 1, ("next", *key) if key in paired else key, value))
    return [{"step": step, "key": key, "value": value} for step, key, value in found]
