"""Warnings from background threads."""

import warnings


def warn_from_thread(message: str) -> None:
    """A filter may make a warning an error, which nobody could catch there. It is shown instead."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning as error:
        warnings.showwarning(error, RuntimeWarning, __file__, 0)
