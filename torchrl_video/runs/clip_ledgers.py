"""Episodes that are known only by their clips.

Those are the clips of an earlier release, of a killed process, or from another folder.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.ledger_format import ROW, UNCOUNTED, UNKNOWN, Ending, Header
from torchrl_video.runs.ledger_reader import Block, Dump


class ClipLedger:
    """Reads like a ledger. In a row, ``episode`` is the place in `clips`.

    Attributes:
        parts: The clips of each episode, which dumps may have split.
        clips: The last of each, which knows how it came out.
    """

    def __init__(self, parts: list[list[Clip]], evaluations: list[int]) -> None:
        self.parts, self.clips = parts, [own[-1] for own in parts]
        first = self.clips[0]
        self.header = Header("", first.tag, first.job, first.source, first.fps)
        self.dumps = [Dump(None, None)] * len(evaluations)
        self._periods = [_nearest(evaluations, clip.step) for clip in self.clips]

    def blocks(self) -> Iterator[Block]:
        rows = np.array([_row(place, clip) for place, clip in enumerate(self.clips)], ROW)
        names = dict.fromkeys(name for clip in self.clips for name in clip.info)
        info = {name: [clip.info.get(name) for clip in self.clips] for name in names}
        yield Block(rows, info, np.array(self._periods))


def ledgers_of_clips(clips: Sequence[Clip]) -> list[ClipLedger]:
    """A clip's evaluation is the nearest step at which an episode has finished, or else its own."""
    episodes = _episodes(clips)
    finished, every, streams = defaultdict(set), defaultdict(set), defaultdict(list)
    for parts in episodes:
        last = parts[-1]
        every[last.tag].add(last.step)
        finished[last.tag].update([last.step] * last._is_finished)
        streams[last.tag, last.job, last.source].append(parts)
    return [
        ClipLedger(own, sorted(finished[tag] or every[tag])) for (tag, *_), own in streams.items()
    ]


def _episodes(clips: Sequence[Clip]) -> list[list[Clip]]:
    episodes: list[list[Clip]] = []
    unfinished: dict[tuple[Any, ...], list[Clip]] = {}
    originals = {(clip.tag, clip.id): clip for clip in reversed(clips)}  # Not converted copies.
    for clip in clips:
        is_episode = clip.episode is not None and clip.env_index is not None
        if is_episode and originals[clip.tag, clip.id] is clip:
            key = clip.tag, clip.job, clip.source, clip.env_index, clip.episode
            parts = unfinished.pop(key, [])
            if not parts or clip.complete or _length(clip) <= _length(parts[-1]):
                episodes.append(parts := [])
            parts.append(clip)
            if not clip._is_finished:
                unfinished[key] = parts
    return episodes


def _length(clip: Clip) -> int:
    return UNKNOWN if clip.episode_length is None else min(clip.episode_length, 2**31 - 1)


def _row(place: int, clip: Clip) -> tuple[Any, ...]:
    ending = Ending.TERMINATED if clip.terminated else Ending(clip._is_finished)
    success = UNKNOWN if clip.success is None else clip.success
    env, seed = (clip.env_index or 0) % 2**32, UNKNOWN if clip.seed is None else clip.seed
    is_given = clip.job is None or clip.episode_length is not None  # Else a kill has ended it.
    earned = UNCOUNTED if clip.episode_return is None else clip.episode_return
    return env, place, earned, _length(clip), clip.step, seed, ending, success, is_given


def _nearest(steps: list[int], step: int) -> int:
    place = bisect_left(steps, step)
    near = range(max(0, place - 1), min(place + 1, len(steps)))
    return min(near, key=lambda other: abs(steps[other] - step))
