from .adapters.loop.recorder import Recorder as Recorder
from .adapters.loop.simulator import RecordSimulator as RecordSimulator
from .adapters.loop.writer import EpisodeWriter as EpisodeWriter
from .adapters.torchrl.dumping import dump_recorders as dump_recorders
from .adapters.torchrl.episodes import EpisodeRecorder as EpisodeRecorder
from .adapters.torchrl.flight import FlightRecorder as FlightRecorder
from .adapters.torchrl.render import PixelRenderTransform as PixelRenderTransform
from .adapters.torchrl.rows import TensorDictRecorder as TensorDictRecorder
from .adapters.torchrl.video import VideoRecorder as VideoRecorder
from .adapters.wrappers.gymnasium_episodes import RecordEpisodes as RecordEpisodes
from .adapters.wrappers.gymnasium_video import (
    RecordVectorVideo as RecordVectorVideo,
)
from .adapters.wrappers.gymnasium_video import RecordVideo as RecordVideo
from .adapters.wrappers.sb3 import VecVideoRecorder as VecVideoRecorder
from .core.columns import Mean as Mean
from .delivery.keep import Best as Best
from .delivery.keep import Worst as Worst
from .episodes.dataset import EpisodeDataset as EpisodeDataset
from .evaluations import list_episodes as list_episodes
from .evaluations import summarize as summarize
from .genrl.agent import GenRLAgent as GenRLAgent
from .genrl.connector import Connector as Connector
from .loggers.csv import CSVLogger as CSVLogger
from .loggers.publishing import publish_clips as publish_clips
from .loggers.sending import log_video as log_video
from .metrics.logger import Counter as Counter
from .metrics.logger import MetricsLogger as MetricsLogger
from .metrics.text import JSONLOutput as JSONLOutput
from .metrics.text import TerminalOutput as TerminalOutput
from .metrics.trackers import LoggerOutput as LoggerOutput
from .metrics.trackers import TensorBoardOutput as TensorBoardOutput
from .notebook import show as show
from .reports.prediction import prediction_video as prediction_video
from .reports.rollouts import open_loop_report as open_loop_report
from .reports.rollouts import video_conditioned_report as video_conditioned_report
from .reports.samples import LogRLSamplesCallback as LogRLSamplesCallback
from .reports.samples import Tracker as Tracker
from .reports.world_model import RSSMWorldModel as RSSMWorldModel
from .reports.world_model import WorldModel as WorldModel
from .runs.clip import Clip as Clip
from .runs.index_reader import list_clips as list_clips
from .runs.labels import label as label
from .scenes.view import MujocoView as MujocoView
from .video import VideoWriter as VideoWriter
from .video import encode_gif as encode_gif
from .video import read_video as read_video
from .video import write_video as write_video

__version__: str
