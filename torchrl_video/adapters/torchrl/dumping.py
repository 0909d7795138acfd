"""Dumps recorders wherever they are."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from torchrl.collectors import BaseCollector, Collector, MultiCollector
from torchrl.envs import AsyncEnvPool, EnvBase, SerialEnv, ThreadingAsyncEnvPool, Transform
from torchrl.record import VideoRecorder as TorchRLVideoRecorder

from torchrl_video._checks import optional_step
from torchrl_video._warnings import warn
from torchrl_video.adapters.torchrl.base import RecorderTransform
from torchrl_video.adapters.torchrl.inspect_env import all_transforms, innermost
from torchrl_video.compat.envs import EVALUATOR, evaluated_by
from torchrl_video.compat.features import COLLECTOR_WORKERS
from torchrl_video.compat.modules import is_a
from torchrl_video.compat.workers import has_workers, in_workers
from torchrl_video.runs.clip import Clip


def dump_recorders(
    target: Any, *, suffix: str | None = None, step: int | None = None, split: bool = True
) -> list[Clip]:
    """Dump every recorder in an env, its workers, a collector or an evaluator.

    Returns the clips that this ended, once they are delivered. With ``split=False``, running
    episodes stay open. If one recorder fails, the others are dumped before the error is raised.
    """
    return _dump(target, _Arguments(suffix, optional_step(step), split), set())


class _Arguments(NamedTuple):
    suffix: str | None
    step: int | None
    split: bool


def _dump(target: Any, arguments: _Arguments, seen: set[int]) -> list[Clip]:
    clips: list[Clip] = []
    errors: list[Exception] = []
    transforms, pool = _contents(target)
    jobs: list[Callable[[], Any]] = []
    for recorder in (
        t for t in transforms if isinstance(t, RecorderTransform | TorchRLVideoRecorder)
    ):
        is_ours = isinstance(recorder, RecorderTransform)
        # Clones share their state, and a second dump would count as an empty one.
        if (identity := id(recorder._handle if is_ours else recorder)) not in seen:
            seen.add(identity)
            # A subclass's dump need not know an argument that means nothing to it.
            is_open = is_ours and not arguments.split and recorder._follows_episodes()
            more = {"split": False} if is_open else {}
            jobs.append(
                partial(recorder.dump, suffix=arguments.suffix, step=arguments.step, **more)
            )
    if isinstance(pool, list):
        jobs += [partial(_dump, env, arguments, seen) for env in pool]
    elif pool is not None:
        jobs.append(partial(_dump_workers, pool, arguments, seen))
    for job in jobs:
        try:
            clips += [result for result in job() or () if isinstance(result, Clip)]
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return clips


def _dump_workers(pool: Any, arguments: _Arguments, seen: set[int]) -> list[Clip]:
    if isinstance(pool, AsyncEnvPool):
        warn(
            "dump_recorders cannot reach the processes of an AsyncEnvPool. Let the recorders there "
            "end their own clips, with per_env=True and step_fn, or use backend='threading'."
        )
        return []
    if isinstance(pool, MultiCollector) and not COLLECTOR_WORKERS.is_present:
        raise RuntimeError(
            f"{COLLECTOR_WORKERS.reason} Without it, let the recorders there end their own clips, "
            "with per_env=True and step_fn."
        )
    # Ids mean nothing in another process.
    shared = seen if isinstance(pool, SerialEnv) else set()
    results = in_workers(pool, partial(_dump, arguments=arguments, seen=shared))
    return [clip for clips in results for clip in clips]


def _contents(target: Any) -> tuple[Iterable[Any], Any]:
    """The transforms right in ``target``, and its further envs or what holds its workers."""
    if isinstance(target, Transform):
        return target.modules(), None
    if isinstance(target, EnvBase):
        base, transforms = innermost(target), all_transforms(target)
        if isinstance(base, AsyncEnvPool):
            return transforms, list(base.envs) if isinstance(base, ThreadingAsyncEnvPool) else base
        return transforms, base if has_workers(base) and not base.is_closed else None
    if is_a(target, EVALUATOR):
        inner = evaluated_by(target)
        return ([], None) if inner is None else _contents(inner)
    if isinstance(target, BaseCollector):
        if isinstance(target, MultiCollector):
            return [], None if target.closed else target
        if hasattr(target, "remote_collectors") and hasattr(target, "map_fn"):
            return [], target if target.remote_collectors else None
        if isinstance(target, Collector):
            return _contents(target.env) if hasattr(target, "env") else ([], None)
    raise TypeError(
        f"Cannot reach the recorders in a {type(target).__name__}. Pass an env, a transform, an "
        "Evaluator, or a local, multi-process or Ray collector. Elsewhere, let the recorders end "
        "their own clips with dump_on_done or per_env."
    )
