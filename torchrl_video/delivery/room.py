"""How many clips may be open at once."""

from collections.abc import Callable

from torchrl_video.delivery.log import Log
from torchrl_video.encoder.client import clip_limit, describe_limit, has_room

_FEWER = "Record fewer envs at once with env_indices or a trigger, and close() unused recorders."


def check_could_fit(clips: int, cameras: int) -> None:
    """Refuse a recorder that would by itself always want more open clips than there can be."""
    if clips > clip_limit(cameras):
        raise ValueError(
            f"{clips} clips would be open at once, and {describe_limit(cameras)}. {_FEWER}"
        )


def find_room(cameras: int, finish_ended: Callable[[], None], log: Log) -> bool:
    """If there is none, the clip that asks is counted as skipped.

    Args:
        finish_ended: Finishes the clips whose last frames are still on an accelerator.
    """
    if has_room(cameras):
        return True
    finish_ended()
    if has_room(cameras):
        return True
    log.totals.skipped += 1
    if log.totals.skipped == 1:
        message = f"A clip is skipped, as too many are open: {describe_limit(cameras)}. {_FEWER}"
        log.warn(RuntimeWarning(message))
    return False
