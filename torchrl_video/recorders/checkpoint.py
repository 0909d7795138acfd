"""A recorder's counters in a state dict, so that a resumed run numbers on.

Open clips are not part of it. The counters are plain tensors, which also keeps them out of the
state that `EnvCreator` copies from its trial env into every worker.
"""

from typing import Any

import torch
from torchrl.envs import Transform

from torchrl_video.recorders.session import Session
from torchrl_video.runs.fields import check_version

VERSION = 1

_KEY = "counters"  # The version, clips and dumps, steps, and then each env's episodes.


def save(session: Session, recorder: Transform, destination: dict[str, Any], prefix: str) -> None:
    with session.lock:
        steps, episodes = session.resumed
        stream = session.shown(recorder)
        if stream is not None and stream.steps > 1:  # A single step is a trial env's.
            steps, episodes = stream.steps, stream.episodes_begun()
        destination[prefix + _KEY] = torch.tensor([VERSION, session.outbox.count, steps, *episodes])


def load(session: Session, recorder: Transform, state_dict: dict[str, Any], prefix: str) -> None:
    """A state without our key, such as that of TorchRL's recorder, changes nothing."""
    counters = state_dict.get(prefix + _KEY)
    if counters is None:
        return
    version, *values = counters.tolist()
    check_version("The recorder's state", version, VERSION)
    count, steps, *episodes = values
    with session.lock:
        session.resumed, session.shortcut = (steps, episodes), None
        if (stream := session.find(recorder)) is not None:
            stream.resume(steps, episodes)
        session.outbox.count = count
