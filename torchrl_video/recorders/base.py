"""What all recorders have in common: they pass TorchRL's calls to a state that clones share."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch.compiler import disable, is_compiling, is_dynamo_compiling
from torchrl.envs import EnvBase, Transform

from torchrl_video.recorders import lifetime
from torchrl_video.recorders.interrupts import between_steps
from torchrl_video.recorders.shared import SharedState

_tell_uncompiled = disable(SharedState.tell)


class Handle:
    """TorchRL's clones are shallow, so they share one handle and with it one state.

    A pickled or deep-copied handle has a state of its own, which writes to the same place.
    """

    def __init__(self, state: SharedState[Any, Any]) -> None:
        self.state = state
        weakref.finalize(self, lifetime.abandon, state).atexit = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Handle":
        return Handle(self.state.twin())

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.state,)


class Recorder(Transform):
    _handle: Handle
    _copies: Sequence[tuple[NestedKey, NestedKey]] = ()  # Each in_key that has another out_key.

    @between_steps()
    def close(self) -> None:
        """A last ``dump``, which drops what has at most one step. Recording may go on after it."""
        self._handle.state.close(self)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Neither record nor count inside the block."""
        self._handle.state.pauses += 1
        try:
            yield
        finally:
            self._handle.state.pauses -= 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_container(self, container: Transform | EnvBase) -> None:
        Transform.set_container(self, container)
        self._handle.state.unbind(self)

    def _check_batched_worker_compat(self) -> None:
        """Recording in workers is fine, so this drops TorchRL's warning."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise RuntimeError(f"{type(self).__name__} needs an env. Use env.append_transform.")

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self.forward(next_tensordict)

    def _reset_env_preprocess(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._tell("before_reset", tensordict)
        return tensordict

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._tell("reset", tensordict, tensordict_reset)
        return self._pass_on(tensordict_reset)

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._tell("native_reset", tensordict)
        return tensordict_reset

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        shortcut = None if is_dynamo_compiling() else self._handle.state.shortcut
        if shortcut is None or not shortcut.step(self, tensordict, next_tensordict):
            self._tell("step", tensordict, next_tensordict)
        return self._pass_on(next_tensordict) if self._copies else next_tensordict

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        if self._handle.state.reviews:
            shortcut = None if is_dynamo_compiling() else self._handle.state.shortcut
            if shortcut is None or not shortcut.after_step(self, tensordict):
                self._tell("after_step", tensordict)
        return tensordict, tensordict_

    def _pass_on(self, td: TensorDictBase) -> TensorDictBase:
        for in_key, out_key in self._copies:
            if (value := td.get(in_key, None)) is not None:
                td.set(out_key, value)
        return td

    def _tell(self, event: str, *data: Any) -> None:
        tell = _tell_uncompiled if is_compiling() else SharedState.tell
        tell(self._handle.state, self, event, *data)


class DataRecorder(Recorder):
    """A recorder that also keeps what goes into a step."""

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._tell("before_step", tensordict)
        return tensordict
