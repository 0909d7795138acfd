"""Every episode of a run, filmed or not, and their numbers."""

import os
from collections.abc import Iterator
from typing import Any

from torchrl_video._checks import optional_whole_number
from torchrl_video._records import changed
from torchrl_video._warnings import warn
from torchrl_video.episode_files.clips import clips_of
from torchrl_video.episode_files.names import FOLDER, episode_folders
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip, episode_of, file_of
from torchrl_video.runs.clip_ledgers import ClipLedger
from torchrl_video.runs.index_reader import existing_run, read_index, warn_if_no_run
from torchrl_video.runs.outcomes import Outcomes
from torchrl_video.runs.summary import summarize_tables

_OF_THE_VIDEO = ("path", "num_frames", "fps", "caption", "_rewards", "_curves", "_bare", "_remote")


def read_outcomes(run: AnyPath) -> tuple[Outcomes, list[Clip]]:
    clips, problems = read_index(run)
    clips += _stored_without_ledger(run, problems)
    outcomes = Outcomes(run, clips)
    outcomes.problems.update(dict.fromkeys(problems))
    return outcomes, clips


def summarize(
    run: str | os.PathLike[str],
    *,
    by: str | None = None,
    tag: str | None = None,
    every: int | None = None,
) -> list[dict[str, Any]]:
    """Return the success rate, return and length of a run's episodes, for each tag and step.

    Episodes that wait for the step of a dump come last, under the step ``None``.

    Args:
        by: A name in ``info_keys``, or a field of `Clip` such as ``"seed"``. Each of its values
            gets rows of its own.
        tag: Leave out all other tags.
        every: Take so many steps together, under the first of them.
    """
    outcomes, _ = read_outcomes(folder := existing_run(run))
    rows = summarize_tables(outcomes.tables(), by, tag, optional_whole_number("every", every, 1))
    for problem in outcomes.problems:
        warn(problem)
    if not rows:
        warn_if_no_run(folder)
    return rows


def list_episodes(run: str | os.PathLike[str]) -> list[Clip]:
    """Return a `Clip` for each episode of each watched env of a run folder, in the order of steps.

    ``path`` is ``None`` for one that has no video. For millions of episodes, use `summarize`.
    """
    outcomes, clips = read_outcomes(folder := existing_run(run))
    videos: dict[str | None, Clip] = {}
    for clip in clips:
        if file_of(clip).exists() and (episode_of(clip) not in videos or _is_first(clip, videos)):
            videos[episode_of(clip)] = clip
    episodes = []
    for table in sorted(outcomes.tables(), key=lambda table: table.ledger.header.time_us):
        for episode in map(table.clip, range(len(table.rows))):
            if isinstance(table.ledger, ClipLedger):
                episode = episode if file_of(episode).exists() else episode._at(None)
            elif (video := videos.get(episode.id)) is not None:
                episode = changed(episode, **{name: getattr(video, name) for name in _OF_THE_VIDEO})
            episodes.append(episode)
    for problem in outcomes.problems:
        warn(problem)
    if not episodes:
        warn_if_no_run(folder)
    return sorted(episodes, key=lambda episode: (episode.pending, episode.step))


def _stored_without_ledger(run: AnyPath, problems: list[str]) -> Iterator[Clip]:
    """Those of versions 1 and 2 of the format, which name no job and are the oldest."""
    for folder in episode_folders(run / FOLDER):
        try:
            clips = clips_of(folder)
        except (OSError, ValueError) as error:
            problems.append(str(error))
            continue
        if clips[0].job is not None:
            return
        yield from clips


def _is_first(clip: Clip, videos: dict[str | None, Clip]) -> bool:
    """Whether it is the first camera's first part, and no converted copy of that."""
    return clip.id == episode_of(clip) and videos[clip.id].id != clip.id
