"""Renders only some envs of a batch, and catches the last frames of those that it resets.

Workers import this, so it needs no torch.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from torchrl_video._warnings import NoPicture
from torchrl_video.compat.subenvs import ResetHook, Workers, local_members, workers_of
from torchrl_video.scenes.context import rendered


def picture_in(frame: Any) -> Any:
    """Of what one env's ``render`` gave. With ``"rgbd_tuple"``, the colours come first."""
    frame = frame[0] if isinstance(frame, tuple) and frame else frame
    if frame is None or isinstance(frame, str):
        raise NoPicture(
            f"The env's render() gave {frame!r:.40} in place of an image, so the video goes "
            "without that frame. If it always does, build the env with render_mode='rgb_array', or "
            "film an observation, as with in_keys=['observation']."
        )
    return frame


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the env or batch that they are around."""
    base, layers = getattr(env, "unwrapped", env), []
    while env is not base and env is not None:
        layers.append(env)
        env = vars(env).get("venv", vars(env).get("env"))
    return [*layers, base]


def agreed(answers: Sequence[Any]) -> Any:
    """What all envs say, or ``None`` if they differ."""
    return answers[0] if answers.count(answers[0]) == len(answers) else None


class Subenvs:
    """The single envs of a batch, in this process or in its workers."""

    def __init__(self, batch: Any) -> None:
        self._batch, self._name = batch, secrets.token_hex(8)
        self._caught: set[int] = set()
        self._workers: Workers | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_caught": set()}  # The copies of its envs catch nothing yet.

    @classmethod
    def of(cls, batch: Any) -> "Subenvs | None":
        """``None`` if they are out of reach, as in a worker with a loop of the user's own."""
        subenvs = cls(batch)
        if local_members(batch) is not None:
            return subenvs
        with suppress(RuntimeError):
            subenvs._workers = workers_of(batch)
            if subenvs._workers is not None:
                subenvs.call(callable, [0])
                return subenvs
        return None

    def render(self, indices: list[int]) -> list[Any]:
        return list(map(picture_in, self.call(rendered, indices).values()))

    def catch(self, indices: Iterable[int]) -> None:
        """From now on these envs, and no others, are rendered just before they are reset."""
        if (wanted := set(indices)) != self._caught:
            self.call(_catch, wanted - self._caught, self._name)
            self.call(_release, self._caught - wanted, self._name)
            self._caught = wanted

    def let_go(self) -> None:
        """At a close. The envs in workers end with it, and may have done so already."""
        if self._workers is None:
            self.catch([])

    def last_frames(self, done: Any) -> list[Any]:
        """For each env its frame before the reset in this step, or ``None``."""
        ended = self._caught.intersection(np.flatnonzero(done).tolist())
        return list(map(self.call(_last_frame, ended, self._name).get, range(len(done))))

    def call(
        self, function: Callable[..., Any], indices: Iterable[int], *arguments: Any
    ) -> dict[int, Any]:
        if self._workers is None:
            return {index: function(self._batch.envs[index], *arguments) for index in indices}
        return self._workers.call(function, dict.fromkeys(indices, arguments))


def _catch(env: Any, name: str) -> None:
    ResetHook.of(env).looks[name] = lambda: deepcopy(picture_in(rendered(env)))


def _release(env: Any, name: str) -> None:
    ResetHook.of(env).forget(env, name)


def _last_frame(env: Any, name: str) -> Any:
    return ResetHook.of(env).seen.pop(name, None)
