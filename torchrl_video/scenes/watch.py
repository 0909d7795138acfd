"""Finds the MuJoCo envs inside an env or a batch, and takes their states."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from torchrl_video.compat.modules import is_a
from torchrl_video.compat.simulations import Refusal, check_batch, under_wrappers
from torchrl_video.compat.subenvs import ResetHook, Workers, local_members, workers_of
from torchrl_video.scenes.single import Single
from torchrl_video.scenes.view import MujocoView

State = NDArray[np.float64]
_MEMBER = "_torchrl_video_member"


def watch(env: Any, like: "Scenes | None" = None) -> "Scenes":
    """Call it just after the env's first reset. It needs no OpenGL.

    Args:
        like: Those of an earlier env, whose view is to draw this one too.

    Raises:
        ValueError: If the pictures might not be those of the env's ``render``.
    """
    source = _source(env)
    looks = source.looks()
    if not looks:
        raise Refusal("it has no envs")
    for index, look in enumerate(looks):
        if look != looks[0]:
            raise Refusal(f"its envs 0 and {index} differ in their models, cameras or sizes")
    if like is not None and like.look != looks[0]:
        raise Refusal("it differs from the recorder's earlier env in its model, camera or size")
    return Scenes(env, source, looks[0])


class Scenes:
    """The envs are numbered from 0, through any batches within the batch.

    Attributes:
        view: Draws their states as ``render()`` would have.
    """

    def __init__(self, env: Any, source: "_Source", look: Any) -> None:
        self._source, self.look = source, look
        self._env = [*env] if isinstance(env, list | tuple) else env
        self.view = source.view()

    def is_of(self, env: Any) -> bool:
        if isinstance(env, list | tuple) and isinstance(self._env, list):
            return [*map(id, env)] == [*map(id, self._env)]
        return env is self._env

    def states(self, indices: list[int]) -> State:
        """The present states of these envs, in a new array of shape (len(indices), D)."""
        if len(indices) == 1:
            return self._source.states(indices)[0][None]
        return np.array(self._source.states(indices)) if indices else self.states([0])[:0]

    def last_states(self, indices: list[int]) -> list[State | None]:
        """For each env that its batch has reset in or since the last step, its state before."""
        return self._source.last_states(indices)


class _Source(Protocol):
    def looks(self) -> list[Any]: ...
    def view(self) -> MujocoView: ...
    def states(self, indices: list[int]) -> list[State]: ...
    def last_states(self, indices: list[int]) -> list[State | None]: ...


def _source(env: Any) -> _Source:
    if isinstance(env, list | tuple):
        return _Batch([_source(member) for member in env])
    env = under_wrappers(env)
    resets_in_step = not is_a(env, "torchrl.envs.EnvBase")
    if (members := local_members(env)) is not None:
        check_batch(env)
        return _Batch([_join(m, True) if resets_in_step else _source(m) for m in members])
    if (workers := workers_of(env)) is not None:
        check_batch(env)
        return _RemoteBatch(workers, resets_in_step)
    return _One(env)


class _One:
    def __init__(self, env: Any) -> None:
        self._single = Single(env)

    def looks(self) -> list[Any]:
        return [self._single.look]

    def view(self) -> MujocoView:
        return self._single.view()

    def states(self, indices: list[int]) -> list[State]:
        return [self._single.state() for _ in indices]

    def last_states(self, indices: list[int]) -> list[State | None]:
        return [None] * len(indices)


class _Batch:
    def __init__(self, members: list[_Source]) -> None:
        self._members = members
        self._number([member.looks() for member in members])

    def _number(self, looks: list[list[Any]]) -> None:
        self._looks = [look for own in looks for look in own]
        self._places = [(n, place) for n, own in enumerate(looks) for place in range(len(own))]

    def looks(self) -> list[Any]:
        return self._looks

    def view(self) -> MujocoView:
        return self._members[0].view()

    def states(self, indices: list[int]) -> list[State]:
        return self._gather("states", indices)

    def last_states(self, indices: list[int]) -> list[State | None]:
        return self._gather("last_states", indices)

    def _gather(self, method: str, indices: list[int]) -> list[Any]:
        places = (self._places[index] for index in indices)
        return [getattr(self._members[n], method)([place])[0] for n, place in places]


class _RemoteBatch(_Batch):
    def __init__(self, workers: Workers, resets_in_step: bool) -> None:
        self._workers = workers
        everyone = dict.fromkeys(range(len(workers)), (resets_in_step,))
        self._number(list(workers.call(_join_in_worker, everyone).values()))

    def view(self) -> MujocoView:
        """Built in the worker, since importing MuJoCo here may load OpenGL."""
        view: MujocoView = self._workers.call(_ask, {0: ("view",)})[0]
        return view

    def _gather(self, method: str, indices: list[int]) -> list[Any]:
        places = [self._places[index] for index in indices]
        requests: dict[int, tuple[str, list[int]]] = {}
        for n, place in places:
            requests.setdefault(n, (method, []))[1].append(place)
        replies = {n: iter(got) for n, got in self._workers.call(_ask, requests).items()}
        return [next(replies[n]) for n, _ in places]


class _Member:
    """Stays on an env of a batch, for all that watch it."""

    def __init__(self, source: _Source, hook: ResetHook | None) -> None:
        self.source, self._hook = source, hook

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the env gets a new one when it is watched."""
        return type(None), ()

    def looks(self) -> list[Any]:
        return self.source.looks()

    def view(self) -> MujocoView:
        return self.source.view()

    def states(self, indices: list[int]) -> list[State]:
        return self.source.states(indices)

    def last_states(self, indices: list[int]) -> list[State | None]:
        if self._hook is None:
            return self.source.last_states(indices)
        return [self._hook.seen.get(_MEMBER)] * len(indices)


def _join(env: Any, resets_in_step: bool) -> _Member:
    source, hook = _source(env), ResetHook.of(env) if resets_in_step else None
    member: _Member | None = vars(env).get(_MEMBER)
    if member is None:
        member = vars(env)[_MEMBER] = _Member(source, hook)
    elif member.looks() != source.looks():
        member.source = source
    if hook is not None:
        hook.looks[_MEMBER] = lambda: member.states([0])[0]
    return member


def _join_in_worker(env: Any, resets_in_step: bool) -> list[Any]:
    return _join(env, resets_in_step).looks()


def _ask(env: Any, method: str, *arguments: Any) -> Any:
    return getattr(vars(env)[_MEMBER], method)(*arguments)
