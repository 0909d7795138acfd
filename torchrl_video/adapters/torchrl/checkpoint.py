"""A recorder's counters in a state dict, so that a resumed run numbers on.

They are no entry of it, since an env without this recorder would refuse that. They go into the
metadata that torch keeps for each module, and saves and loads with the state dict.
"""

from typing import Any, NamedTuple

import torch

from torchrl_video.compat.tensors import module_metadata
from torchrl_video.compat.workers import is_state_for_parent
from torchrl_video.core.sink import Progress
from torchrl_video.runs.fields import check_version

VERSION = 2

_NAME = "torchrl_video"
_ENTRY = "counters"
_ENTRY_VERSION = 1


class Counters(NamedTuple):
    """``clips`` also counts the empty dumps. ``last_step`` is the last that a dump gave."""

    clips: int
    progress: Progress
    last_step: int | None = None


def save(state_dict: dict[str, Any], prefix: str, kind: str, counters: Counters) -> None:
    clips, (steps, episodes), last_step = counters
    metadata = module_metadata(state_dict, prefix)
    if metadata is not None and not is_state_for_parent():
        metadata[_NAME] = {"version": VERSION, "kind": kind, "counters": [clips, steps, *episodes]}
        metadata[_NAME]["step"] = last_step
    elif steps:  # The metadata would be lost on the way.
        state_dict[prefix + _ENTRY] = torch.tensor([_ENTRY_VERSION, clips, steps, *episodes])


def load(
    state_dict: dict[str, Any], prefix: str, kind: str, metadata: dict[str, Any]
) -> Counters | None:
    """The state of an env without this kind of recorder in this place has none."""
    last_step = None
    if prefix + _ENTRY in state_dict:
        version, *values = state_dict[prefix + _ENTRY].tolist()
        check_version("The recorder's state", version, _ENTRY_VERSION)
    elif (saved := metadata.get(_NAME)) is not None:
        check_version("The recorder's state", saved["version"], VERSION)
        if saved["kind"] != kind:
            return None
        values, last_step = saved["counters"], saved.get("step")
    else:
        return None
    clips, steps, *episodes = values
    return Counters(clips, Progress(steps, tuple(episodes)), last_step)
