"""Learns what a recorder must know about its env, without stepping or resetting it.

`Transform.parent` would clone the transforms before ours, so this reads the chain in place.
"""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torchrl.data import Categorical, MultiCategorical, OneHot
from torchrl.envs import (
    AutoResetTransform,
    Compose,
    EnvBase,
    FrameSkipTransform,
    Transform,
    TransformedEnv,
    VecGymEnvTransform,
)
from torchrl.record import PixelRenderTransform, TensorDictRecorder, VideoRecorder

from torchrl_video.adapters.rates import plausible, step_rate
from torchrl_video.adapters.torchrl import simulators
from torchrl_video.adapters.torchrl.image_history import trace_origins
from torchrl_video.adapters.wrappers.subenvs import agreed
from torchrl_video.arrays.keys import Key, as_key
from torchrl_video.compat.envs import (
    container_of,
    is_plain_function,
    resets_natively,
    simulator_of,
    wrapper_frame_skip,
)
from torchrl_video.compat.modules import is_a
from torchrl_video.compat.workers import calling_worker, has_workers, in_workers, is_in_batched_env
from torchrl_video.core.envs import EnvInfo
from torchrl_video.episode_files.spaces import Space, describe_env
from torchrl_video.frames.origin import Bounds, Origin
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.overlays.numbers import MAX_VALUES


class OnDone(enum.Enum):
    """What the observation of a done step is, in an env that resets itself."""

    BLANK = "black or NaN, unless the env has passed on the true one"
    FIRST = "the first of the next episode, and a reset follows"
    NATIVE = "the first of the next episode, and no reset follows"
    LATE = "black or NaN, and the next step is no step but the reset"


class EnvTraits(NamedTuple):
    """What only the adapter needs to know about an env.

    Attributes:
        done_keys: The root's flag, or else each group's.
        final_keys: The observations and flags that the policy sees.
        untouched_keys: The observations that reach the recorder as the env gave them.
        rewritten_keys: What the transforms after the recorder write.
    """

    on_done: OnDone | None = None
    is_batch_locked: bool = True
    done_keys: tuple[Key, ...] = (("done",),)
    final_keys: frozenset[Key] = frozenset()
    rewritten_keys: frozenset[Key] = frozenset()
    untouched_keys: frozenset[Key] = frozenset()


@dataclass
class Specs:
    """What the specs say at a recorder's place, filled in as TorchRL builds them."""

    bounds: dict[Key, Bounds] = field(default_factory=dict)
    action_fields: dict[Key, OverlayField] = field(default_factory=dict)
    spaces: dict[str, list[Space]] = field(default_factory=dict)  # Observations and actions.


def inspect_env(
    recorder: Transform,
    specs: Specs,
    image_keys: Sequence[Key] | None,
    on_demand_keys: Sequence[Key],
    reads_simulator: bool,
) -> tuple[EnvInfo, EnvTraits]:
    """Describe the env as ``recorder`` sees it. Without ``image_keys``, that takes every entry."""
    env = container_of(recorder)
    base, earlier = innermost(env), transforms_before(recorder)
    later = list(all_transforms(env))[len(earlier) + 1 :]
    renderers = [t for t in earlier if isinstance(t, PixelRenderTransform)]
    rendered = {*on_demand_keys, *(as_key(key) for t in renderers for key in t.out_keys)}
    image_keys = [*rendered] if image_keys is None else image_keys
    on_done, frame_rate = _traits(
        env, earlier, reads_simulator or not rendered.isdisjoint(image_keys)
    )
    info = EnvInfo(
        in_env=True,
        is_batched=bool(env.batch_size),
        count=env.batch_size.numel(),
        is_in_a_batch=is_in_batched_env(lambda member: innermost(member) is base),
        resets_itself=on_done is not None,
        loses_last=on_done is not None
        and not any(isinstance(t, VecGymEnvTransform) for t in earlier),
        hides_episodes=on_done is OnDone.LATE,
        omits_frames=on_done in (OnDone.BLANK, OnDone.LATE) or not env.batch_locked,
        on_demand_keys=tuple(on_demand_keys),
        action_keys=_keys(env.base_env.action_keys, env.action_keys, list(specs.action_fields)),
        reward_keys=_keys(env.base_env.reward_keys, env.reward_keys),
        observation_keys=_keys(env.observation_keys),
        state_keys=_keys(base.state_keys),
        bounds=specs.bounds,
        action_fields=specs.action_fields,
        origins=_origins(env, earlier),
        description=_description(base, specs),
        frame_rate=_step_rate(env, earlier) if specs.spaces else frame_rate,
        worker=calling_worker(lambda member: innermost(member) is base),
    )
    done_keys = tuple(key for key in _keys(env.done_keys) if key[-1] == "done")
    rewritten = {key for t in later for key in _written(t, info.observation_keys)}
    return info, EnvTraits(
        on_done,
        env.batch_locked,
        # Where there is a flag at the root, TorchRL resets by that alone.
        (("done",),) if ("done",) in done_keys else done_keys,
        frozenset(_keys(env.observation_keys, env.done_keys)),
        frozenset(rewritten.difference(info.action_keys)),
        frozenset(_keys(base.observation_keys)).difference(*(_written(t, ()) for t in earlier)),
    )


def _origins(env: EnvBase, earlier: list[Transform] | None = None) -> dict[Key, Origin]:
    given = in_workers(base, _origins)[0] if has_workers(base := innermost(env)) else {}
    return trace_origins(all_transforms(env) if earlier is None else earlier, given)


def _step_rate(env: EnvBase, earlier: list[Transform] | None = None) -> float | None:
    """For stored episodes, which take no guess."""
    if has_workers(base := innermost(env)):
        rate = agreed(in_workers(base, _step_rate))
    else:
        simulator = simulator_of(base)
        rate = step_rate(base if simulator is None else simulator)
    repeats = wrapper_frame_skip(base)
    for transform in all_transforms(env) if earlier is None else earlier:
        if is_a(transform, "torchrl.envs.MultiAction"):
            return None
        repeats *= transform.frame_skip if isinstance(transform, FrameSkipTransform) else 1
    return rate and plausible(rate / repeats)


def _description(base: EnvBase, specs: Specs) -> dict[str, Any]:
    """TorchRL changes what a Gymnasium env gives, so its name is kept without its recipe."""
    if not specs.spaces:
        return {}
    spaces, name = specs.spaces, getattr(simulators.gymnasium_spec(base), "id", None)
    return describe_env(spaces.get("observations", ()), spaces.get("actions", ()), name)


def declared_bounds(spec: Any) -> Bounds | None:
    """A spec's bounds, unless they are only its dtype's limits or are not needed."""
    space: Any = getattr(spec, "space", None)
    if not hasattr(space, "low") or space.low.is_meta:
        return None
    if spec.dtype in (torch.uint8, torch.bool) or spec.dtype.is_complex:
        return None
    limits = torch.finfo(spec.dtype) if spec.dtype.is_floating_point else torch.iinfo(spec.dtype)
    low, high = space.low.cpu().double().min().item(), space.high.cpu().double().max().item()
    # A transform may have scaled or widened the limits of another dtype.
    huge = min(limits.max, 1e9)
    return (low, high) if -huge < low < high < huge else None


def env_of(transform: Transform | None) -> EnvBase | None:
    """The env under all transforms, which a transform and its clones have in common."""
    container = container_of(transform)
    return None if container is None else innermost(container)


def innermost(env: EnvBase) -> EnvBase:
    while isinstance(env, TransformedEnv):
        env = env.base_env
    return env


def transforms_before(transform: Transform | None) -> list[Transform]:
    chain = list(all_transforms(container_of(transform)))
    return chain[: next((i for i, other in enumerate(chain) if other is transform), 0)]


def all_transforms(env: EnvBase | None) -> Iterator[Transform]:
    """The transforms around an env, in the order in which a step passes them."""
    if isinstance(env, TransformedEnv):
        yield from all_transforms(env.base_env)
        yield from _flatten(env.transform)


def _flatten(transform: Transform) -> Iterator[Transform]:
    if isinstance(transform, Compose):
        for member in transform:
            yield from _flatten(member)
    else:
        yield transform


def _written(transform: Transform, observations: tuple[Key, ...]) -> tuple[Key, ...]:
    if isinstance(transform, VideoRecorder | TensorDictRecorder):
        return ()
    return observations if is_plain_function(transform) else _keys(transform.out_keys)


def _keys(*lists: Sequence[Any]) -> tuple[Key, ...]:
    return tuple(dict.fromkeys(as_key(key) for keys in lists for key in keys))


def action_field(key: Key, spec: Any, batch_dims: int) -> OverlayField:
    count = spec.shape[batch_dims:].numel()
    plain = OverlayField("/".join(key), is_action=True, values=count)
    if type(spec) is OneHot:
        return plain._replace(is_one_hot=count == spec.space.n, bounds=(0, 1))
    if type(spec) is MultiCategorical:
        return plain._replace(bounds=(0, int(spec.nvec.max()) - 1))
    if type(spec) is not Categorical:
        return plain._replace(bounds=declared_bounds(spec))
    if count == 1 and 0 < spec.space.n <= MAX_VALUES:
        return plain._replace(choices=int(spec.space.n))
    return plain._replace(bounds=(0, int(spec.space.n) - 1))


def _traits(
    env: EnvBase, earlier: list[Transform] | None = None, rendered: bool = False
) -> tuple[OnDone | None, float | None]:
    """How the env resets itself, and its steps per second of its own time."""
    earlier = list(all_transforms(env)) if earlier is None else earlier
    base = innermost(env)
    on_done = rate = None
    if has_workers(base):
        on_done, rate = in_workers(base, partial(_worker_traits, rendered=rendered))[0]
    else:
        rate = simulators.steps_per_second(base)
        if simulators.resets_in_next_step(base):
            on_done = OnDone.LATE
    if on_done is OnDone.LATE:  # No transform mends that.
        earlier = []
    for transform in earlier:
        if isinstance(transform, FrameSkipTransform) and rate is not None:
            rate /= transform.frame_skip
        elif isinstance(transform, AutoResetTransform) and transform.fill_int is None:
            on_done = OnDone.FIRST
        elif isinstance(transform, AutoResetTransform | VecGymEnvTransform):
            on_done = OnDone.FIRST if rendered else OnDone.BLANK
    if resets_natively(env):
        on_done = OnDone.NATIVE
    return on_done, rate if rate is not None and 0.1 <= rate <= 10_000 else None


def _worker_traits(env: EnvBase, rendered: bool) -> tuple[OnDone | None, float | None]:
    rendered = rendered or any(isinstance(t, PixelRenderTransform) for t in all_transforms(env))
    on_done, rate = _traits(env, rendered=rendered)
    # The env around the workers resets them, whatever they do by themselves.
    return OnDone.FIRST if on_done is OnDone.NATIVE else on_done, rate
