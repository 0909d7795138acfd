"""What is given as a logger, and what is passed on to it."""

import inspect
from pathlib import Path

import gymnasium
import pytest
from torchrl.record.loggers import CSVLogger as TorchRLLogger

from test.envs import PaintedEnv, paint, steps
from test.helpers import TensorLogger
from test.loggers import stores
from torchrl_video import CSVLogger, RecordVideo, VideoRecorder, list_clips, log_video


@pytest.mark.parametrize(
    "make",
    [
        lambda run: CSVLogger("exp", run),
        lambda run: TorchRLLogger("exp", str(run)),
        lambda run: TensorLogger(),
        lambda run: [run, TensorLogger()],
        lambda run: run,
        lambda run: None,
    ],
)
def test_a_misspelt_argument_is_refused_by_any_logger(run, make):
    with pytest.raises(TypeError, match=r"'per_envs'\. Did you mean 'per_env'"):
        VideoRecorder(make(run), "t", per_envs=True)


def test_every_argument_is_known_when_misspelt():
    for name in inspect.signature(VideoRecorder).parameters.keys() - {"tag", "kwargs"}:
        with pytest.raises(TypeError, match=f"Did you mean '{name}'"):
            VideoRecorder(TensorLogger(), "t", **{f"{name}_": 1})


def test_a_logger_gets_only_what_it_takes():
    class Strict:
        def log_video(self, name, video, step, fonts=None):
            pass

    VideoRecorder(Strict(), "t", fonts=2)
    with pytest.raises(TypeError, match="'quality'"):
        VideoRecorder(Strict(), "t", quality=2)


def test_the_name_of_a_tracker_is_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"get_logger\('wandb'.*'./wandb'"):
        VideoRecorder("wandb", "t")
    with pytest.raises(ValueError, match="get_logger"):
        log_video("tensorboard", "t", paint(0, 0, range(2)))
    assert not {"wandb", "tensorboard"} & {path.name for path in tmp_path.iterdir()}
    log_video("./wandb", "t", paint(0, 0, range(2)))
    assert len(list_clips(Path("wandb"))) == 1
    RecordVideo(gymnasium.make("CartPole-v1", render_mode="rgb_array"), "csv").close()


@pytest.mark.parametrize("formats", [["csv"], ["csv", "tensorboard"]])
def test_the_logger_of_stable_baselines(run, formats):
    logger = pytest.importorskip("stable_baselines3.common.logger").configure(str(run), formats)
    logger.record("loss", 0.5)
    recorder = VideoRecorder([run, logger], "eval", skip=1)
    PaintedEnv([3]).append_transform(recorder).rollout(3)
    recorder.dump(step=100)
    log_video(logger, "dream", iter(paint(0, 0, range(2))), step=5)
    logger.dump(7)
    logger.close()
    clips = {clip.tag: (clip.step, steps(clip.read())) for clip in list_clips(run)}
    assert (clips, len(list_clips(run))) == ({"eval": (100, [0, 1, 2, 3]), "dream": (5, [0, 1])}, 2)
    assert (run / "progress.csv").read_text().split() == ["loss", "0.5"]
    if "tensorboard" in formats:
        videos = stores.tensorboard_videos(run)
        assert sorted(video[:2] for video in videos) == [("dream", 5), ("eval", 100)]


def test_a_logger_of_stable_baselines_that_shows_nothing():
    logger = pytest.importorskip("stable_baselines3.common.logger").Logger(None, [])
    with pytest.raises(ValueError, match="configure"):
        VideoRecorder(logger, "t")
