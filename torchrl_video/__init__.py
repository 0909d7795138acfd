"""TorchRL transforms that record what an agent did.

The names in ``__init__.pyi`` are imported on first use, so reading a run folder loads no torch.
"""

from importlib import import_module
from importlib.util import find_spec

import lazy_loader

__version__ = "0.2.0"

_EXTRAS = {
    "RecordEpisodes": "gymnasium",
    "RecordVectorVideo": "gymnasium",
    "RecordVideo": "gymnasium",
    "VecVideoRecorder": "stable_baselines3",
}
# Whoever asks for these uses TorchRL too.
_FOR_TORCHRL = ("torchrl_video.adapters.torchrl", "torchrl_video.genrl")

_load, _, _names = lazy_loader.attach_stub(__name__, __file__)

# `from torchrl_video import *` loads no extra.
__all__ = [name for name in _names if name not in _EXTRAS]


def __getattr__(name: str) -> object:
    if name not in _names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _EXTRAS and not find_spec(extra := _EXTRAS[name]):
        raise ImportError(f"{name} needs {extra}. Install it with: pip install {extra}")
    start_method = import_module(f"{__name__}.compat.start_method")
    with start_method.same_start_method():
        value = globals()[name] = _load(name)
    if value.__module__.startswith(_FOR_TORCHRL):
        start_method.redo_start_method()
    return value


def __dir__() -> list[str]:
    return [*__all__, *(name for name in _EXTRAS if find_spec(_EXTRAS[name])), "__version__"]
