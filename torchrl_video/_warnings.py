"""Warnings that point at the user's line."""

import sys
import warnings
from types import FrameType

# A warning's way from us to the user's program leads through these.
_LIBRARIES = {
    *("torchrl_video", "torchrl", "tensordict", "torch"),
    *("gymnasium", "stable_baselines3", "contextlib"),
}


class NoPicture(UserWarning):
    """Raised by a renderer that has nothing to show, where that must cost only the frame."""


def warn(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_from_thread(message: str) -> None:
    """A filter may make a warning an error, which nobody could catch there. It is shown instead."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning as error:
        warnings.showwarning(error, RuntimeWarning, __file__, 0)
