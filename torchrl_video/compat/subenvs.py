"""Reaches the envs of a Gymnasium, Stable-Baselines3 or TorchRL batch, here or in its workers."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from torchrl_video.compat.envs import members_of
from torchrl_video.compat.features import ENV_WORKERS
from torchrl_video.compat.modules import is_a

_SB3 = "stable_baselines3.common.vec_env"
_CALL, _HOOK = "_torchrl_video_ask", "_torchrl_video_hook"


def local_members(env: Any) -> list[Any] | None:
    """The envs of a batch that steps them in this process."""
    if is_a(env, "gymnasium.vector.SyncVectorEnv") or is_a(env, f"{_SB3}.DummyVecEnv"):
        return list(env.envs)
    return members_of(env)


def workers_of(env: Any) -> "Workers | None":
    if is_a(env, "gymnasium.vector.AsyncVectorEnv"):
        env.set_attr(_CALL, _on_caller)
        return Workers(env.parent_pipes, lambda call: ("_call", (_CALL, call, {})), _from_gymnasium)
    if is_a(env, f"{_SB3}.SubprocVecEnv"):
        env.set_attr(_CALL, _on_caller)
        return Workers(env.remotes, lambda call: ("env_method", (_CALL, call, {})), lambda got: got)
    if is_a(env, "torchrl.envs.ParallelEnv"):
        ENV_WORKERS.require()
        resolve_name(ENV_WORKERS.probe)("__setattr__", env)(_CALL, _on_caller)
        return Workers(env.parent_channels, lambda call: (_CALL, (call, {})), lambda got: got[1])
    return None


class Workers:
    """Asks only some of them, each with arguments of its own, between two steps."""

    def __init__(
        self, pipes: Any, to_message: Callable[[Any], Any], from_reply: Callable[[Any], Any]
    ) -> None:
        self._pipes, self._to_message, self._from_reply = list(pipes), to_message, from_reply

    def __len__(self) -> int:
        return len(self._pipes)

    def call(self, function: Callable[..., Any], arguments: dict[int, Any]) -> dict[int, Any]:
        """``function(env, *arguments[n])`` in each worker ``n``. An error kills none of them."""
        for index, own in arguments.items():
            self._pipes[index].send(self._to_message((function, *own)))
        outcomes = {index: self._from_reply(self._pipes[index].recv()) for index in arguments}
        for index, (_, error) in outcomes.items():
            if isinstance(error, ValueError):
                raise error
            if error is not None:
                raise RuntimeError(f"In worker {index}: {error}")
        return {index: result for index, (result, _) in outcomes.items()}


class ResetHook:
    """Stays on an env that its batch resets inside a step, and looks at it just before that.

    Attributes:
        looks: Functions without arguments, each under a name that its owner has chosen.
        seen: What they gave, if the env has been reset in or since its last step.
    """

    def __init__(self, env: Any) -> None:
        self.looks: dict[str, Callable[[], Any]] = {}
        self.seen: dict[str, Any] = {}
        self._has_stepped = False
        self._step, self._reset = env.step, env.reset
        env.step, env.reset = self.step, self.reset

    @classmethod
    def of(cls, env: Any) -> "ResetHook":
        """An env has only one."""
        hook: ResetHook | None = vars(env).get(_HOOK)
        if hook is None:
            hook = vars(env)[_HOOK] = cls(env)
        return hook

    def __getstate__(self) -> dict[str, Any]:
        """In a copy of the env it only passes the calls on, until that is watched too."""
        return vars(self) | {"looks": {}, "seen": {}}

    def step(self, *arguments: Any, **options: Any) -> Any:
        self.seen, self._has_stepped = {}, True
        return self._step(*arguments, **options)

    def reset(self, *arguments: Any, **options: Any) -> Any:
        if self._has_stepped:
            self._has_stepped = False
            for name, look in self.looks.items():
                with suppress(Exception):  # It would end a worker. The next frame raises it.
                    self.seen[name] = look()
        return self._reset(*arguments, **options)


def _from_gymnasium(reply: tuple[Any, bool]) -> Any:
    return reply[0] if reply[1] else (None, "it has failed")


def _on_caller(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """In a worker, which calls attributes by name and does not pass them its env."""
    if (env := sys._getframe(1).f_locals.get("env")) is None:
        return None, "its loop is not one that is supported"
    try:
        return function(env, *arguments), None
    except ValueError as error:
        return None, ValueError(str(error))
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"
