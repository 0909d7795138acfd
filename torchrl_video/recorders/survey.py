"""Learns what a recorder must know about its env, without stepping or resetting it.

`Transform.parent` would clone the transforms before ours, so this reads the chain in place.
"""

import enum
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from tensordict.utils import NestedKey
from torchrl.collectors import BaseCollector
from torchrl.envs import (
    AutoResetTransform,
    Compose,
    EnvBase,
    FrameSkipTransform,
    SerialEnv,
    Transform,
    TransformedEnv,
    VecGymEnvTransform,
)
from torchrl.record import PixelRenderTransform, TensorDictRecorder, VideoRecorder

from torchrl_video.frames.levels import Bounds
from torchrl_video.recorders.workers import has_workers, in_workers


class AutoReset(enum.Enum):
    """What the observation of a done step is, in an env that resets itself."""

    BLANK = "black or NaN, unless the env has passed on the true one"
    FIRST = "the first of the next episode, and a reset follows"
    NATIVE = "the first of the next episode, and no reset follows"


@dataclass(frozen=True)
class EnvFacts:
    """Holds no reference to the env. The defaults describe use without one."""

    in_env: bool = False
    batched: bool = False
    batch_locked: bool = True
    auto_reset: AutoReset | None = None
    done_keys: tuple[NestedKey, ...] = ("done",)
    reward_keys: tuple[NestedKey, ...] = ("reward",)
    action_keys: tuple[NestedKey, ...] = ("action",)
    observation_keys: tuple[NestedKey, ...] = ()
    rewritten_keys: tuple[NestedKey, ...] = ()  # By the transforms after the recorder.
    frame_rate: float | None = None
    worker: int | None = None


def survey(transform: Transform | None, rendered: bool) -> EnvFacts:
    """Describe the env as ``transform`` sees it.

    Args:
        rendered: Whether the frames come from ``render()`` and not from the observation.
    """
    env = container_of(transform)
    if env is None:
        return EnvFacts()
    chain, earlier = list(all_transforms(env)), transforms_before(transform)
    auto_reset, frame_rate = _habits(env, earlier, rendered)
    done_keys = [key for key in env.done_keys if _last(key) == "done"]
    return EnvFacts(
        in_env=True,
        batched=bool(env.batch_size),
        batch_locked=env.batch_locked,
        auto_reset=auto_reset,
        # Where there is a flag at the root, TorchRL resets by that alone.
        done_keys=("done",) if "done" in done_keys else tuple(done_keys),
        reward_keys=tuple(dict.fromkeys([*env.base_env.reward_keys, *env.reward_keys])),
        action_keys=tuple(dict.fromkeys([*env.base_env.action_keys, *env.action_keys])),
        observation_keys=tuple(env.observation_keys),
        rewritten_keys=tuple(key for later in chain[len(earlier) + 1 :] for key in _written(later)),
        frame_rate=frame_rate,
        worker=_worker_index(innermost(env)),
    )


def declared_bounds(spec: Any) -> Bounds | None:
    """A spec's bounds, unless they are only its dtype's limits or are not needed."""
    space: Any = getattr(spec, "space", None)
    if spec.dtype in (torch.uint8, torch.bool) or not hasattr(space, "low") or space.low.is_meta:
        return None
    limits = torch.finfo(spec.dtype) if spec.dtype.is_floating_point else torch.iinfo(spec.dtype)
    low, high = space.low.min().item(), space.high.max().item()
    # A transform may have scaled or widened the limits of another dtype.
    huge = min(limits.max, 1e9)
    return (low, high) if -huge < low < high < huge else None


def container_of(transform: Transform | None) -> TransformedEnv | None:
    """Like `Transform.container`, which raises for a Compose that is in no env."""
    holder = transform
    while isinstance(holder, Transform):
        reference = holder.__dict__.get("_container")
        holder = None if reference is None else reference()
    return holder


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


def _written(transform: Transform) -> list[NestedKey]:
    only_reads = isinstance(transform, VideoRecorder | TensorDictRecorder)
    return [] if only_reads else list(transform.out_keys)


def _last(key: NestedKey) -> str:
    return key if isinstance(key, str) else key[-1]


def _habits(
    env: EnvBase, earlier: list[Transform] | None = None, rendered: bool = False
) -> tuple[AutoReset | None, float | None]:
    """How the env resets itself, and its steps per second of its own time."""
    earlier = list(all_transforms(env)) if earlier is None else earlier
    base = innermost(env)
    auto_reset = rate = None
    if has_workers(base):
        auto_reset, rate = in_workers(base, partial(_worker_habits, rendered=rendered))[0]
    else:
        # These attributes belong to other libraries. A surprise only means that there is no rate.
        with suppress(Exception):
            rate = _simulator_rate(base) / base.__dict__.get("wrapper_frame_skip", 1)
    for transform in earlier:
        if isinstance(transform, FrameSkipTransform) and rate is not None:
            rate /= transform.frame_skip
        elif isinstance(transform, AutoResetTransform) and transform.fill_int is None:
            auto_reset = AutoReset.FIRST
        elif isinstance(transform, AutoResetTransform | VecGymEnvTransform):
            auto_reset = AutoReset.FIRST if rendered else AutoReset.BLANK
    if env.__dict__.get("_torchrl_native_autoreset"):
        auto_reset = AutoReset.NATIVE
    return auto_reset, rate if rate is not None and 0.1 <= rate <= 10_000 else None


def _worker_habits(env: EnvBase, rendered: bool) -> tuple[AutoReset | None, float | None]:
    rendered = rendered or any(isinstance(t, PixelRenderTransform) for t in all_transforms(env))
    auto_reset, rate = _habits(env, rendered=rendered)
    # The env around the workers resets them, whatever they do by themselves.
    return AutoReset.FIRST if auto_reset is AutoReset.NATIVE else auto_reset, rate


def _simulator_rate(env: Any) -> float:
    metadata = getattr(env, "metadata", None)
    if isinstance(metadata, dict) and metadata.get("render_fps"):
        return float(metadata["render_fps"])
    if hasattr(env, "control_timestep"):
        return 1 / float(env.control_timestep())
    return 1 / float(env.dt)


def _worker_index(env: EnvBase) -> int | None:
    """The env's place in a SerialEnv, or the number of the collector that steps it.

    An env has no link to either, but one of them is the caller.
    """
    frame: Any = sys._getframe()
    while (frame := frame.f_back) is not None:
        if frame.f_code.co_name == "_bootstrap":  # Frames above this are a forked parent's.
            break
        if not frame.f_globals.get("__name__", "").startswith("torchrl."):
            continue
        caller = frame.f_locals.get("self")
        if isinstance(caller, SerialEnv):
            for index, member in enumerate(caller.__dict__.get("_envs", ())):
                if innermost(member) is env:
                    return index
        elif isinstance(caller, BaseCollector):
            return cast(int | None, getattr(caller, "_worker_idx", None))
    return None
