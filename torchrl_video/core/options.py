"""The arguments that all recorders have."""

from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from torchrl_video._checks import whole_number
from torchrl_video.core.columns import SummaryOptions
from torchrl_video.loggers.destination import Destination


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the arguments of every recorder have in common.

    Attributes:
        counted: What the run folder held when the recorder was built: so many clips if it numbers
            those, and else so many env steps.
    """

    env_indices: tuple[int, ...] | None = None
    summary: SummaryOptions = field(default_factory=SummaryOptions)
    counted: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # Triggers are often lambdas. A logger may hold queues, which need the outer pickler.
        outer = {name: v for name, v in vars(self).items() if isinstance(v, Destination)}
        rest = {name: v for name, v in vars(self).items() if name not in outer}
        return _unpickle, (type(self), cloudpickle.dumps(rest), outer)


def _unpickle(kind: type[Options], rest: bytes, outer: dict[str, Any]) -> Options:
    return kind(**cloudpickle.loads(rest), **outer)


def parse_env_indices(indices: Any) -> tuple[int, ...] | None:
    if indices is None:
        return None
    listed = indices.tolist() if hasattr(indices, "tolist") else indices
    if not hasattr(listed, "__iter__"):
        listed = [listed]
    parsed = tuple(whole_number("Each of env_indices", index, 0) for index in listed)
    if not parsed or len(set(parsed)) < len(parsed):
        raise ValueError(f"env_indices must list one or more different envs, got {indices!r}.")
    return parsed
