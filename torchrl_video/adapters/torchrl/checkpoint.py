"""A recorder's counters in a state dict, so that a resumed run numbers on.

Open clips are not part of it. The counters are plain tensors, which also keeps them out of the
state that `EnvCreator` copies from its trial env into every worker.
"""

from typing import Any, NamedTuple

import torch

from torchrl_video.runs.fields import check_version

VERSION = 1

_KEY = "counters"


class Counters(NamedTuple):
    """The clips and empty dumps, the steps, and each env's episodes."""

    clips: int
    steps: int
    episodes: list[int]


def save(state_dict: dict[str, Any], prefix: str, counters: Counters) -> None:
    count, steps, episodes = counters
    state_dict[prefix + _KEY] = torch.tensor([VERSION, count, steps, *episodes])


def load(state_dict: dict[str, Any], prefix: str) -> Counters | None:
    """A state without our key, such as that of TorchRL's recorder, has none."""
    if prefix + _KEY not in state_dict:
        return None
    version, *values = state_dict[prefix + _KEY].tolist()
    check_version("The recorder's state", version, VERSION)
    count, steps, *episodes = values
    return Counters(count, steps, episodes)
