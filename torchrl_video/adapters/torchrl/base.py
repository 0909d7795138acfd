"""What all the transforms have in common: they pass TorchRL's calls to a core."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch.compiler import disable, is_dynamo_compiling
from torchrl.envs import EnvBase, Transform
from typing_extensions import Self

from torchrl_video._warnings import warn
from torchrl_video.adapters.torchrl import checkpoint
from torchrl_video.adapters.torchrl.attributes import StrictTransform
from torchrl_video.adapters.torchrl.compiled import Operator
from torchrl_video.adapters.torchrl.data_adapter import DataAdapter
from torchrl_video.adapters.torchrl.env_adapter import EnvAdapter
from torchrl_video.adapters.torchrl.inspect_env import Specs, env_of
from torchrl_video.compat.features import HOOKS
from torchrl_video.compat.workers import is_probing
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.sink import Progress
from torchrl_video.core.stream import Stream
from torchrl_video.delivery.keep import rankings_of
from torchrl_video.system.busy import queued_if_busy

EnvReference = weakref.ref[EnvBase]


class Handle:
    """TorchRL's clones are shallow, so they share one handle and with it one core.

    Attributes:
        logger: As the user gave it. It need not be picklable, so a copy has none.
        resumed: The progress in a checkpoint, for the streams that are yet to begin.
        is_unused: Nothing has passed the recorder, no copy has been made, and nobody was told.
    """

    def __init__(self, core: RecorderCore[Any], specs: Specs | None = None) -> None:
        self.core = core
        self.specs = specs or Specs()
        self.logger: Any = None
        self.resumed = Progress()
        self.is_unused = True

    def __reduce__(self) -> tuple[Any, ...]:
        self.is_unused = False
        return Handle, (self.core, self.specs)

    def find(self, transform: Transform) -> Stream | None:
        known: EnvAdapter | None = self.core.known.get(id(transform))
        return known.stream if known else self.core.streams.get(_env_reference(transform))


def _env_reference(transform: Transform) -> EnvReference | None:
    """The env that a transform and its clones have in common, which names their stream."""
    return None if (env := env_of(transform)) is None else weakref.ref(env)


class RecorderTransform(StrictTransform):
    _FIXED = frozenset({"in_keys", "out_keys"})
    _handle: Handle
    _operator: Operator | None = None
    _copies: Sequence[tuple[NestedKey, NestedKey]] = ()  # Each in_key that has another out_key.

    def close(self) -> None:
        """A last ``dump``, which drops what has at most one step. Recording may go on after it."""
        handle, stream = self._handle, self._handle.find(self)
        # Closing one env leaves the recorder's other envs alone.
        handle.core.close(None if env_of(self) is None else [stream] if stream else [])
        self._warn_if_unused("closed")

    def _warn_if_unused(self, how: str) -> None:
        if self._handle.is_unused and not is_probing():
            self._handle.is_unused = False
            warn(
                f"This {type(self).__name__} was {how} without having seen a frame, so it has "
                "recorded nothing. Append it to the env that is reset and stepped, and keep the "
                "result: env = env.append_transform(recorder)."
            )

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
        self._operator = None

    def _check_batched_worker_compat(self) -> None:
        """A recorder in a worker cannot know of a dump that misses it, so it must say so now."""
        if self._waits_for_dumps():
            warn(
                f"A {type(self).__name__} inside the workers of a batched env delivers at a dump, "
                "and neither an Evaluator nor a dump of the outer env's transforms reaches it "
                "there. Call dump_recorders(env), or append the recorder to the batched env."
            )

    def transform_output_spec(self, output_spec: Any) -> Any:
        if self._copies:
            return Transform.transform_output_spec(self, output_spec)
        self.transform_observation_spec(output_spec["full_observation_spec"])
        return output_spec

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        core, progress = self._handle.core, self._handle.resumed
        # One step is a trial env's.
        if (stream := self._shown()) and (now := stream.sink.progress()).steps > 1:
            progress = now
        numbering = core.delivery.numbering
        step = numbering.last_step if numbering.follows_dumps else None
        counters = checkpoint.Counters(numbering.count, progress, step)
        checkpoint.save(destination, prefix, self._kind(), counters)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
    ) -> None:
        if (counters := checkpoint.load(state_dict, prefix, self._kind(), metadata)) is not None:
            self._resume(counters)

    @queued_if_busy()
    def _resume(self, counters: checkpoint.Counters) -> None:
        core = self._handle.core
        self._handle.resumed = self._handle.resumed.at_least(counters.progress)
        if (stream := self._handle.find(self)) is not None:
            stream.run(stream.sink.resume, counters.progress)
        numbering = core.delivery.numbering
        numbering.count = max(numbering.count, counters.clips)
        if numbering.follows_dumps and (step := counters.last_step) is not None:
            numbering.last_step = (
                step if numbering.last_step is None else max(step, numbering.last_step)
            )

    def _start(self, core: RecorderCore[Any]) -> None:
        """The last thing that a constructor does."""
        for hook in HOOKS:
            hook.require()
        self._handle = Handle(core)
        self._is_built = True

    def _kind(self) -> str:
        """Only a recorder of the same kind takes the counters in a checkpoint."""
        return self._handle.core.sink_type.kind

    def _follows_episodes(self) -> bool:
        return False

    def _waits_for_dumps(self) -> bool:
        return bool(rankings_of(getattr(self._handle.core.options, "keep", None)))

    def _shown(self) -> Stream | None:
        """The stream that a user means when reading this recorder's attributes, up to date."""
        streams = list(self._handle.core.streams.values())
        if stream := self._handle.find(self) or (streams[-1] if streams else None):
            stream.peek()
        return stream

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise RuntimeError(f"{type(self).__name__} needs an env. Use env.append_transform.")

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self.forward(next_tensordict)

    def _reset_env_preprocess(self, tensordict: TensorDictBase) -> TensorDictBase:
        if is_dynamo_compiling() or (adapter := self._handle.core.known.get(id(self))) is None:
            self._before_reset(tensordict)
        else:
            adapter.before_reset(tensordict)
        return tensordict

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        if is_dynamo_compiling() or (adapter := self._handle.core.known.get(id(self))) is None:
            self._after_reset(tensordict, tensordict_reset)
        else:
            adapter.after_reset(tensordict, tensordict_reset)
        return self._pass_on(tensordict_reset) if self._copies else tensordict_reset

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return tensordict_reset  # The step has shown this reset already.

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        # `disable` costs microseconds, so steps go past it unless they are being compiled.
        if is_dynamo_compiling() or (adapter := self._handle.core.known.get(id(self))) is None:
            self._call_outside_graph("_before_step", tensordict)
        else:
            adapter.before_step(tensordict)
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        if is_dynamo_compiling() or (adapter := self._handle.core.known.get(id(self))) is None:
            self._call_outside_graph("_take_step", tensordict, next_tensordict)
        else:
            adapter.take_step(tensordict, next_tensordict)
        return self._pass_on(next_tensordict) if self._copies else next_tensordict

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        if is_dynamo_compiling() or (adapter := self._handle.core.known.get(id(self))) is None:
            self._call_outside_graph("_after_step", tensordict)
        else:
            adapter.after_step(tensordict)
        return tensordict, tensordict_

    def _pass_on(self, td: TensorDictBase) -> TensorDictBase:
        for in_key, out_key in self._copies:
            if (value := td.get(in_key, None)) is not None:
                td.set(out_key, value)
        return td

    def _call_outside_graph(self, method: str, *tds: TensorDictBase) -> None:
        """Through the operator if that can be done, and else by breaking the graph."""
        operator = self._operator if is_dynamo_compiling() else None
        if operator is None or not operator.call(method, *tds):
            getattr(self, method)(*tds)

    @disable
    def _before_reset(self, td: TensorDictBase | None) -> None:
        # Before the first reset there is nothing to end, and workers may not run yet.
        if (adapter := self._known_adapter()) is not None:
            adapter.before_reset(td)

    @disable
    def _after_reset(self, td: TensorDictBase | None, reset_td: TensorDictBase) -> None:
        self._env_adapter().after_reset(td, reset_td)

    @disable
    def _before_step(self, td: TensorDictBase) -> None:
        if (adapter := self._known_adapter()) is not None:
            adapter.before_step(td)

    @disable
    def _take_step(self, td: TensorDictBase, next_td: TensorDictBase) -> None:
        self._env_adapter().take_step(td, next_td)

    @disable
    def _after_step(self, td: TensorDictBase) -> None:
        if (adapter := self._known_adapter()) is not None:
            adapter.after_step(td)

    @disable
    def _take_data(self, td: TensorDictBase) -> None:
        cast(DataAdapter, self._stream(None).adapter).take(td)

    def _known_adapter(self) -> EnvAdapter | None:
        adapter = getattr(self._handle.find(self), "adapter", None)
        return adapter if isinstance(adapter, EnvAdapter) else None

    def _env_adapter(self) -> EnvAdapter:
        if (env := _env_reference(self)) is None:
            raise RuntimeError(
                f"{type(self).__name__} needs an env. Use env.append_transform, and append it by "
                "itself: TorchRL 0.11 parts the transforms of an appended Compose from their env."
            )
        stream = self._stream(env)
        adapter = self._handle.core.known[id(self)] = cast(EnvAdapter, stream.adapter)
        # To render on demand, the env must be in the state of that very step.
        if self._operator is None and not stream.sink.info.on_demand_keys:
            self._operator = Operator(self)
        return adapter

    def _stream(self, env: EnvReference | None) -> Stream:
        core, specs = self._handle.core, self._handle.specs
        self._handle.is_unused = False
        if not core.is_open:
            core.open()
        if (stream := core.streams.get(env)) is None:
            new = (
                DataAdapter(core, specs.bounds)
                if env is None
                else EnvAdapter(core, self, env, specs)
            )
            new.stream.sink.resume(self._handle.resumed)
            # Building the env's specs for the new stream may have reset a clone of this recorder.
            stream = core.streams.setdefault(env, new.stream)
        stream.is_closed = False
        return stream
