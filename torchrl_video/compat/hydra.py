"""Hydra catches a job's exception and calls ``sys.exit``, so Python does not know of it."""

import gc

from torchrl_video.compat.modules import loaded


def error_that_hydra_caught() -> BaseException | None:
    """The job's result holds it, and the two keep each other alive."""
    kind = loaded("hydra.core.utils.JobReturn")
    results = [each for each in gc.get_referrers(kind) if type(each) is kind] if kind else []
    errors = (each._return_value for each in results if each.status.name == "FAILED")
    return next(errors, None)
