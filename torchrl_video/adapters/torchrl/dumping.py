"""Dumps recorders wherever they are."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torchrl.collectors import BaseCollector, Collector, Evaluator, MultiCollector
from torchrl.envs import EnvBase, SerialEnv, Transform

from torchrl_video._checks import optional_whole_number
from torchrl_video.adapters.torchrl.base import Recorder
from torchrl_video.adapters.torchrl.inspect_env import all_transforms, innermost
from torchrl_video.compat import evaluated_by, has_workers, in_workers
from torchrl_video.runs.clip import Clip


def dump_recorders(
    target: Any, *, suffix: str | None = None, step: int | None = None
) -> list[Clip]:
    """Dump every recorder in an env, its workers, a collector or an evaluator.

    Returns the clips that this ended, once they are delivered. If one recorder fails, the others
    are still dumped before the error is raised.
    """
    return _dump(target, suffix, optional_whole_number("step", step), set())


def _dump(target: Any, suffix: str | None, step: int | None, seen: set[int]) -> list[Clip]:
    clips: list[Clip] = []
    errors: list[Exception] = []
    recorders, pool = _contents(target)
    # Clones share their state, and a second dump would count as an empty one.
    distinct = {id(r._handle): r for r in recorders if id(r._handle) not in seen}
    seen.update(distinct)
    jobs: list[Callable[[], Any]] = [
        partial(recorder.dump, suffix=suffix, step=step) for recorder in distinct.values()
    ]
    if pool is not None:
        jobs.append(partial(_dump_workers, pool, suffix, step, seen))
    for job in jobs:
        try:
            clips += [result for result in job() or () if isinstance(result, Clip)]
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return clips


def _dump_workers(pool: Any, suffix: str | None, step: int | None, seen: set[int]) -> list[Clip]:
    # Ids mean nothing in another process.
    shared = seen if isinstance(pool, SerialEnv) else set()
    results = in_workers(pool, partial(_dump, suffix=suffix, step=step, seen=shared))
    return [clip for clips in results for clip in clips]


def _contents(target: Any) -> tuple[list[Recorder], Any]:
    """The recorders right in ``target``, and what holds its running workers, if any."""
    if isinstance(target, Transform):
        return [module for module in target.modules() if isinstance(module, Recorder)], None
    if isinstance(target, EnvBase):
        base = innermost(target)
        recorders = [t for t in all_transforms(target) if isinstance(t, Recorder)]
        return recorders, base if has_workers(base) and not base.is_closed else None
    if isinstance(target, Evaluator):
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
