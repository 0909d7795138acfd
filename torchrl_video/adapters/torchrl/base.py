"""What all the transforms have in common: they pass TorchRL's calls to a core."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch.compiler import disable, is_dynamo_compiling
from torchrl.envs import EnvBase, Transform

from torchrl_video.adapters.torchrl.data_stream import DataStream
from torchrl_video.adapters.torchrl.env_stream import EnvStream
from torchrl_video.adapters.torchrl.inspect_env import env_of
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.stream import Stream
from torchrl_video.episodes.entries import Key
from torchrl_video.frames.levels import Bounds

EnvReference = weakref.ref[EnvBase]


class Handle:
    """TorchRL's clones are shallow, so they share one handle and with it one core.

    Attributes:
        bounds: Each image's bounds in the spec, filled in as TorchRL builds it.
        resumed: The steps and episodes of a checkpoint, for the streams that are yet to begin.
    """

    def __init__(self, core: RecorderCore[Any], bounds: dict[Key, Bounds] | None = None) -> None:
        self.core = core
        self.bounds = bounds or {}
        self.resumed: tuple[int, list[int]] = (0, [])

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.core, self.bounds)

    def find(self, transform: Transform) -> Stream | None:
        known: Stream | None = self.core.known.get(id(transform))
        return known or self.core.streams.get(_env_reference(transform))


def _env_reference(transform: Transform) -> EnvReference | None:
    """The env that a transform and its clones have in common, which names their stream."""
    return None if (env := env_of(transform)) is None else weakref.ref(env)


class Recorder(Transform):
    _handle: Handle
    _copies: Sequence[tuple[NestedKey, NestedKey]] = ()  # Each in_key that has another out_key.

    def close(self) -> None:
        """A last ``dump``, which drops what has at most one step. Recording may go on after it."""
        handle, stream = self._handle, self._handle.find(self)
        # Closing one env leaves the recorder's other envs alone.
        handle.core.close(None if env_of(self) is None else [stream] if stream else [])

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Neither record nor count inside the block."""
        with self._handle.core.paused():
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_container(self, container: Transform | EnvBase) -> None:
        Transform.set_container(self, container)
        self._handle.core.known.clear()

    def _check_batched_worker_compat(self) -> None:
        """Recording in workers is fine, so this drops TorchRL's warning."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise RuntimeError(f"{type(self).__name__} needs an env. Use env.append_transform.")

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self.forward(next_tensordict)

    def _reset_env_preprocess(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._before_reset(tensordict)
        return tensordict

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._after_reset(tensordict, tensordict_reset)
        return self._pass_on(tensordict_reset)

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return tensordict_reset  # The step has shown this reset already.

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        # `disable` costs microseconds, so steps go past it unless they are being compiled.
        if is_dynamo_compiling() or (stream := self._handle.core.known.get(id(self))) is None:
            self._before_step(tensordict)
        elif stream.previews:
            stream.before_step(tensordict)
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        if is_dynamo_compiling() or (stream := self._handle.core.known.get(id(self))) is None:
            self._take_step(tensordict, next_tensordict)
        else:
            stream.take_step(tensordict, next_tensordict)
        return self._pass_on(next_tensordict) if self._copies else next_tensordict

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        if is_dynamo_compiling() or (stream := self._handle.core.known.get(id(self))) is None:
            self._after_step(tensordict)
        elif stream.reviews:
            stream.after_step(tensordict)
        return tensordict, tensordict_

    def _pass_on(self, td: TensorDictBase) -> TensorDictBase:
        for in_key, out_key in self._copies:
            if (value := td.get(in_key, None)) is not None:
                td.set(out_key, value)
        return td

    @disable
    def _before_reset(self, td: TensorDictBase | None) -> None:
        # Before the first reset there is nothing to end, and workers may not run yet.
        if isinstance(stream := self._handle.find(self), EnvStream):
            stream.before_reset(td)

    @disable
    def _after_reset(self, td: TensorDictBase | None, reset_td: TensorDictBase) -> None:
        self._env_stream().after_reset(td, reset_td)

    @disable
    def _before_step(self, td: TensorDictBase) -> None:
        if isinstance(stream := self._handle.find(self), EnvStream) and stream.previews:
            stream.before_step(td)

    @disable
    def _take_step(self, td: TensorDictBase, next_td: TensorDictBase) -> None:
        self._env_stream().take_step(td, next_td)

    @disable
    def _after_step(self, td: TensorDictBase) -> None:
        if isinstance(stream := self._handle.find(self), EnvStream):
            stream.after_step(td)

    @disable
    def _take_data(self, td: TensorDictBase) -> None:
        cast(DataStream, self._stream(None)).take(td)

    def _env_stream(self) -> EnvStream:
        if (env := _env_reference(self)) is None:
            raise RuntimeError(f"{type(self).__name__} needs an env. Use env.append_transform.")
        stream = self._handle.core.known[id(self)] = cast(EnvStream, self._stream(env))
        return stream

    def _stream(self, env: EnvReference | None) -> Stream:
        core = self._handle.core
        if not core.is_open:
            core.open()
        if (stream := core.streams.get(env)) is None:
            # Building the env's specs for the new stream may reset a clone of this recorder.
            stream = core.streams.setdefault(env, self._new_stream(env))
        return stream

    def _new_stream(self, env: EnvReference | None) -> Stream:
        core, bounds = self._handle.core, self._handle.bounds
        return DataStream(core, bounds) if env is None else EnvStream(core, self, env, bounds)
