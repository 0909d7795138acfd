"""How many steps an env takes in a second of its own time, for the episodes that are stored.

Workers import this, so it needs no torch.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torchrl_video.adapters.wrappers.subenvs import Subenvs, agreed, layers_of
from torchrl_video.compat.modules import is_a

ATARI_RATE = 60.0  # Its metadata says 30, whatever it skips.
ATARI = "AtariEnv"
# The classes that repeat an action, and their argument that says how often.
REPEATS = {
    ATARI: "frameskip",
    "AtariPreprocessing": "frame_skip",
    "MaxAndSkipEnv": "skip",
    "MaxAndSkipObservation": "skip",
    "RepeatAction": "num_repeats",
}
_MAY_REPEAT = re.compile("skip|repeat", re.IGNORECASE)
# In these attributes Shimmy's and Gymnasium-Robotics' envs hold the env that keeps the time.
_HELD = ("_env", "point_env", "ant_env", "robot_env")


def step_rate(env: Any, indices: Sequence[int] | None = None) -> float | None:
    """``None`` if it is not known, or if these envs of a batch differ in it."""
    # These attributes belong to other libraries. A surprise only means that there is no rate.
    with suppress(Exception):
        *wrappers, base = layers_of(env)
        if (subenvs := Subenvs.of(base)) is not None:
            rate = agreed([*subenvs.call(step_rate, indices or range(base.num_envs)).values()])
        elif is_a(base, "ale_py.AtariVectorEnv"):
            rate = ATARI_RATE / base.spec.kwargs.get("frameskip", 4)
        elif repeater_of(base) == ATARI:
            rate = ATARI_RATE / _repeats(base)
        else:
            rate = _stated_rate(base, env)
        return plausible(rate / math.prod(map(_repeats, wrappers)))
    return None


def plausible(rate: float) -> float | None:
    """Also without the error of the divisions that gave it."""
    return round(rate, 9) if 0.1 <= rate <= 10_000 else None


def repeater_of(layer: Any) -> str:
    """Its class among `REPEATS`, if it has one."""
    return next((kind.__name__ for kind in type(layer).__mro__ if kind.__name__ in REPEATS), "")


def _repeats(layer: Any) -> int:
    """Raises if that is random, or up to a wrapper that we do not know."""
    if argument := REPEATS.get(repeater_of(layer)):
        return int(vars(layer).get(argument) or vars(layer)[f"_{argument}"])
    if _MAY_REPEAT.search(type(layer).__name__):
        raise LookupError
    return 1


def _stated_rate(base: Any, outermost: Any) -> float:
    """``render_fps`` comes last, since it may only be the speed at which the env looks good."""
    for owner in (*filter(None, map(getattr(base, "__dict__", {}).get, _HELD)), base):
        if period := getattr(owner, "control_timestep", None) or getattr(owner, "step_dt", None):
            return 1 / float(period() if callable(period) else period)
        if rate := getattr(owner, "control_freq", None) or getattr(owner, "control_hz", None):
            return float(rate)
        if period := getattr(owner, "dt", None):
            substeps = 1 / float(period) / (_render_fps(owner) or math.inf)
            if substeps > 1.5 and math.isclose(substeps, round(substeps), rel_tol=1e-6):
                raise LookupError  # It may be the time of a step, or of one of its substeps.
            return 1 / float(period)
    return float(_render_fps(base) or _render_fps(outermost))


def _render_fps(env: Any) -> Any:
    return (getattr(env, "metadata", None) or {}).get("render_fps")
