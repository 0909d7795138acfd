"""What a release of TorchRL, tensordict or Minari may lack."""

import re
from importlib import metadata
from pkgutil import resolve_name
from typing import NamedTuple

from torchrl_video._warnings import warn
from torchrl_video.compat.loggers import LOGGERS
from torchrl_video.compat.start_method import same_start_method


class Feature(NamedTuple):
    """Something that works if ``probe`` exists, as it does since a release of its package."""

    name: str
    probe: str
    since: str

    @property
    def is_present(self) -> bool:
        try:
            with same_start_method():
                resolve_name(self.probe)
        except (ImportError, AttributeError):
            return False
        return True

    @property
    def reason(self) -> str:
        package = re.split("[.:]", self.probe)[0]
        return (
            f"{self.name} needs {self.probe.replace(':', '.')}, which {package} "
            f"{metadata.version(package)} does not have. It is in {package} {self.since}."
        )

    def require(self) -> None:
        if not self.is_present:
            raise RuntimeError(self.reason)


_TRANSFORM = "torchrl.envs:Transform"
HOOKS = tuple(
    Feature("Recording an env", f"{_TRANSFORM}.{hook}", "0.11 to 0.15")
    for hook in ("_step", "_reset", "_inv_call", "_reset_env_preprocess", "set_container")
)
COLLECTOR_WORKERS = Feature(
    "Dumping the workers of a multi-process collector",
    "torchrl.collectors:MultiCollector.map_fn",
    "0.13 to 0.15",
)
ENV_WORKERS = Feature(
    "Reaching the workers of a ParallelEnv",
    "torchrl.envs.batched_envs:_dispatch_caller_parallel",
    "0.11 to 0.15",
)
NATIVE_RESETS = Feature(
    "Following an env that TorchRL leaves to reset itself",
    f"{_TRANSFORM}._reset_on_native_autoreset",
    "0.13 to 0.15",
)
PLAIN_LOAD = Feature(
    "Opening saved rows without weights_only=False",
    "tensordict._reductions:_LockedSchema",
    "0.15",
)
FEATURES = (
    *HOOKS,
    COLLECTOR_WORKERS,
    ENV_WORKERS,
    NATIVE_RESETS,
    PLAIN_LOAD,
    Feature(
        "The warning of a recorder in a worker that no dump reaches",
        f"{_TRANSFORM}._check_batched_worker_compat",
        "0.13 to 0.15",
    ),
    Feature("Dumping an evaluator", "torchrl.collectors:Evaluator", "0.12 to 0.15"),
    Feature("CSVLogger.log_metrics", f"{LOGGERS}:Logger.log_metrics", "0.12 to 0.15"),
    Feature("CSVLogger.state_dict", f"{LOGGERS}:Logger.state_dict", "0.14 to 0.15"),
    Feature("CSVLogger.with_prefix", f"{LOGGERS}:Logger.with_prefix", "0.15"),
    Feature("A logger in its own process", f"{LOGGERS}.process:ProcessLogger", "0.14 to 0.15"),
)


def lack_of(name: str) -> str | None:
    """Why the feature of this name is missing, if it is one and is missing."""
    return next((f.reason for f in FEATURES if f.name == name and not f.is_present), None)


def check_minari_reads_pixels() -> None:
    """One release of Minari takes every image for a JPEG file, whatever the dataset says."""
    if any(found.version == "0.5.3" for found in metadata.distributions(name="minari")):
        warn(
            "The installed Minari 0.5.3 reads images only as JPEG, so it cannot read the exact "
            "pixels of this export. Other releases can: pip install 'minari!=0.5.3'"
        )
