"""TorchRL transforms that record what an agent did.

The names are imported on first use, so that reading a run folder does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULES = {
    "Best": "recorders.keep",
    "CSVLogger": "loggers.csv",
    "Clip": "runs.clip",
    "PixelRenderTransform": "recorders.render",
    "VideoRecorder": "recorders.video",
    "VideoWriter": "video",
    "Worst": "recorders.keep",
    "dump_recorders": "recorders.dumping",
    "encode_gif": "video",
    "list_clips": "runs.index",
    "read_video": "video",
    "write_video": "video",
}

__all__ = list(_MODULES)

if TYPE_CHECKING:
    from torchrl_video.loggers.csv import CSVLogger as CSVLogger
    from torchrl_video.recorders.dumping import dump_recorders as dump_recorders
    from torchrl_video.recorders.keep import Best as Best
    from torchrl_video.recorders.keep import Worst as Worst
    from torchrl_video.recorders.render import PixelRenderTransform as PixelRenderTransform
    from torchrl_video.recorders.video import VideoRecorder as VideoRecorder
    from torchrl_video.runs.clip import Clip as Clip
    from torchrl_video.runs.index import list_clips as list_clips
    from torchrl_video.video import VideoWriter as VideoWriter
    from torchrl_video.video import encode_gif as encode_gif
    from torchrl_video.video import read_video as read_video
    from torchrl_video.video import write_video as write_video


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
