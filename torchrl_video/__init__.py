"""TorchRL transforms that record what an agent did.

The names are imported on first use, so that reading a run folder does not load torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULES = {
    "Best": "delivery.keep",
    "CSVLogger": "loggers.csv",
    "Clip": "runs.clip",
    "Connector": "genrl.connector",
    "Counter": "metrics.logger",
    "EpisodeDataset": "episodes.dataset",
    "EpisodeRecorder": "adapters.torchrl.episodes",
    "EpisodeWriter": "adapters.loop.writer",
    "FlightRecorder": "adapters.torchrl.flight",
    "GenRLAgent": "genrl.agent",
    "JSONLOutput": "metrics.text",
    "LogRLSamplesCallback": "reports.samples",
    "LoggerOutput": "metrics.trackers",
    "MetricsLogger": "metrics.logger",
    "PixelRenderTransform": "adapters.torchrl.render",
    "RSSMWorldModel": "reports.world_model",
    "RecordEpisodes": "adapters.wrappers.gymnasium_episodes",
    "RecordVectorVideo": "adapters.wrappers.gymnasium_video",
    "RecordVideo": "adapters.wrappers.gymnasium_video",
    "Recorder": "adapters.loop.recorder",
    "TensorBoardOutput": "metrics.trackers",
    "TensorDictRecorder": "adapters.torchrl.rows",
    "TerminalOutput": "metrics.text",
    "Tracker": "reports.samples",
    "VecVideoRecorder": "adapters.wrappers.sb3",
    "VideoRecorder": "adapters.torchrl.video",
    "VideoWriter": "video",
    "WorldModel": "reports.world_model",
    "Worst": "delivery.keep",
    "dump_recorders": "adapters.torchrl.dumping",
    "encode_gif": "video",
    "list_clips": "runs.index_reader",
    "log_video": "loggers.sending",
    "open_loop_report": "reports.rollouts",
    "prediction_video": "reports.prediction",
    "publish_clips": "loggers.publishing",
    "read_video": "video",
    "show": "notebook",
    "video_conditioned_report": "reports.rollouts",
    "write_video": "video",
}

_EXTRAS = {
    "RecordEpisodes": "gymnasium",
    "RecordVectorVideo": "gymnasium",
    "RecordVideo": "gymnasium",
    "VecVideoRecorder": "stable_baselines3",
}

_FOR_TORCHRL = ("adapters.torchrl", "genrl")  # Whoever asks for these uses TorchRL too.

# `from torchrl_video import *` loads no extra.
__all__ = [name for name in _MODULES if name not in _EXTRAS]

if TYPE_CHECKING:
    from torchrl_video.adapters.loop.recorder import Recorder as Recorder
    from torchrl_video.adapters.loop.writer import EpisodeWriter as EpisodeWriter
    from torchrl_video.adapters.torchrl.dumping import dump_recorders as dump_recorders
    from torchrl_video.adapters.torchrl.episodes import EpisodeRecorder as EpisodeRecorder
    from torchrl_video.adapters.torchrl.flight import FlightRecorder as FlightRecorder
    from torchrl_video.adapters.torchrl.render import PixelRenderTransform as PixelRenderTransform
    from torchrl_video.adapters.torchrl.rows import TensorDictRecorder as TensorDictRecorder
    from torchrl_video.adapters.torchrl.video import VideoRecorder as VideoRecorder
    from torchrl_video.adapters.wrappers.gymnasium_episodes import RecordEpisodes as RecordEpisodes
    from torchrl_video.adapters.wrappers.gymnasium_video import (
        RecordVectorVideo as RecordVectorVideo,
    )
    from torchrl_video.adapters.wrappers.gymnasium_video import RecordVideo as RecordVideo
    from torchrl_video.adapters.wrappers.sb3 import VecVideoRecorder as VecVideoRecorder
    from torchrl_video.delivery.keep import Best as Best
    from torchrl_video.delivery.keep import Worst as Worst
    from torchrl_video.episodes.dataset import EpisodeDataset as EpisodeDataset
    from torchrl_video.genrl.agent import GenRLAgent as GenRLAgent
    from torchrl_video.genrl.connector import Connector as Connector
    from torchrl_video.loggers.csv import CSVLogger as CSVLogger
    from torchrl_video.loggers.publishing import publish_clips as publish_clips
    from torchrl_video.loggers.sending import log_video as log_video
    from torchrl_video.metrics.logger import Counter as Counter
    from torchrl_video.metrics.logger import MetricsLogger as MetricsLogger
    from torchrl_video.metrics.text import JSONLOutput as JSONLOutput
    from torchrl_video.metrics.text import TerminalOutput as TerminalOutput
    from torchrl_video.metrics.trackers import LoggerOutput as LoggerOutput
    from torchrl_video.metrics.trackers import TensorBoardOutput as TensorBoardOutput
    from torchrl_video.notebook import show as show
    from torchrl_video.reports.prediction import prediction_video as prediction_video
    from torchrl_video.reports.rollouts import open_loop_report as open_loop_report
    from torchrl_video.reports.rollouts import video_conditioned_report as video_conditioned_report
    from torchrl_video.reports.samples import LogRLSamplesCallback as LogRLSamplesCallback
    from torchrl_video.reports.samples import Tracker as Tracker
    from torchrl_video.reports.world_model import RSSMWorldModel as RSSMWorldModel
    from torchrl_video.reports.world_model import WorldModel as WorldModel
    from torchrl_video.runs.clip import Clip as Clip
    from torchrl_video.runs.index_reader import list_clips as list_clips
    from torchrl_video.video import VideoWriter as VideoWriter
    from torchrl_video.video import encode_gif as encode_gif
    from torchrl_video.video import read_video as read_video
    from torchrl_video.video import write_video as write_video


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _EXTRAS and not find_spec(extra := _EXTRAS[name]):
        raise ImportError(f"{name} needs {extra}. Install it with: pip install {extra}")
    compat = import_module(f"{__name__}.compat.start_method")
    with compat.same_start_method():
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    if _MODULES[name].startswith(_FOR_TORCHRL):
        compat.redo_start_method()
    return value


def __dir__() -> list[str]:
    return [*__all__, *(name for name in _EXTRAS if find_spec(_EXTRAS[name])), "__version__"]
