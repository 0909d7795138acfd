"""Which episodes count. ``keep``, the summaries and the figures all ask here."""

from typing import Any

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.ledger_format import UNKNOWN


def counts(is_cut: Any, has_succeeded: Any, length: Any, longest: Any) -> Any:
    """For one episode, or for arrays of them. One that does not count is a *leftover*.

    Args:
        is_cut: Neither its env nor the loop has ended it.
        length: `UNKNOWN` if a step of it was missed.
        longest: The length of the longest episode in its evaluation.
    """
    return (length != UNKNOWN) & ((is_cut == 0) | has_succeeded | (length >= longest))


def clip_counts(clip: Clip, longest: float) -> bool:
    length = UNKNOWN if clip.episode_length is None else clip.episode_length
    return bool(counts(not clip._is_finished, bool(clip.success), length, longest))
