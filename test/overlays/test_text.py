"""Text, numbers beside bars, mosaics, and overlays that are drawn afterwards."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from tensordict import TensorDict

from test.envs import paint, read
from test.helpers import TensorLogger, all_warnings
from test.loops.envs import MODES, run_vector, vector
from test.overlays import reading
from test.summaries.envs import LENGTHS, GymGoal, goal_env, roll, task
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    Recorder,
    RecordVectorVideo,
    VideoRecorder,
    list_clips,
    read_video,
)
from torchrl_video.media import lettering
from torchrl_video.overlays.widgets import lettered

WIDE = np.zeros((40, 256, 3), np.uint8)


def shows(frame, text, colour=lettering.BRIGHT, font=None, line=reading.LINE):
    piece = lettering.draw([text], lettering.font(12, font), line, colour)
    return len(reading.find(frame.permute(1, 2, 0).numpy(), piece))


def film(infos, frames=WIDE, **options):
    with Recorder(logger := TensorLogger(), "t", **options) as recorder:
        recorder.reset(frames, info=infos[0])
        for info in infos[1:]:
            recorder.step(frames, 1, info=info)
    return logger.videos[0]


def test_each_clip_shows_its_own_task(run):
    options = {"overlay": ["step", "task"], "resize": (12, 256), "lossless": True}
    with all_warnings("error"):
        roll(goal_env(VideoRecorder(run, "t", per_env=True, **options)), 8)
    for clip in list_clips(run):
        assert all(shows(frame, task(clip.env_index, clip.episode)) for frame in clip.read())


@pytest.mark.parametrize("mode", MODES)
def test_a_text_from_the_reset_holds_for_its_episode(run, mode):
    options = {"overlay": ["task"], "resize": (12, 256), "lossless": True, "per_env": True}
    env = vector(LENGTHS, mode, GymGoal)
    run_vector(RecordVectorVideo(env, run, episode_trigger=1, **options), 9)
    for clip in list_clips(run):
        assert all(shows(frame, task(clip.env_index, clip.episode)) for frame in clip.read())


def test_a_long_text_is_wrapped_and_a_late_one_is_shown():
    long = " ".join(f"word{number}" for number in range(2000))
    (frame, _) = film([{"task": long}, {}], overlay=["task"])
    assert [shows(frame, text) for text in ("word0", "word1999")] == [1, 0]
    assert reading.painted(frame[:, 100:], lettering.BRIGHT).any()
    video = film([{}, {}, {"say": "Привет"}, {"say": ""}], overlay=["say"])
    assert [shows(frame, "Привет") for frame in video] == [0, 0, 1, 0]


def test_letters_that_the_font_lacks_are_warned_of_and_another_font_is_used():
    with pytest.warns(UserWarning, match="Pass font="):
        film([{"task": "把方块"}, {}], overlay=["task"])
    font = str(Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf"))
    frame, _ = film([{"task": "Pick it up"}, {}], overlay=["task"], font=font)
    assert [shows(frame, "Pick it up", font=own) for own in (font, None)] == [1, 0]


@pytest.mark.parametrize("width", [64, 256])
def test_a_short_vector_has_its_numbers(width):
    values = np.array([0.25, -0.75, 12.5, 300, -1, 0, 0.01])
    frame, _ = film([{"joints": values}, {}], WIDE[:, :width], overlay=["joints"])
    for text in ("0.25", "-0.75", "12.5", "300", "-1", "0.01"):
        piece = np.concatenate([lettered(x, reading.LINE, lettering.BRIGHT) for x in text], 1)
        assert reading.find(frame.permute(1, 2, 0).numpy(), piece), text


@pytest.mark.parametrize("reward_key", [None, "cost"])
def test_an_overlay_drawn_afterwards_is_the_one_drawn_live(run, reward_key):
    shown = {"overlay": ["step", "task", "reward", "return", "cost", "value"], "resize": 8}
    live = VideoRecorder(
        run, "t", per_env=True, skip=1, lossless=True, reward_key=reward_key, **shown
    )
    env = goal_env(live, EpisodeRecorder(run, reward_key=reward_key), batch=(), lengths=[5])
    roll(env, 5, lambda td: env.rand_action(td).set("value", td["distance"] * 2))
    path = EpisodeDataset(run).write_video(0, run / "later.mp4", lossless=True, **shown)
    assert torch.equal(read_video(path), list_clips(run)[0].read())


def test_an_overlay_drawn_afterwards_can_show_the_info_and_names_the_keys(run):
    with EpisodeWriter(run, info_keys=["task"], reward_key="bonus") as writer:
        writer.reset(WIDE, info={"task": "Ανοιξε"})
        for step in (1, 2):
            writer.step(0, WIDE, 0.0, step == 2, info={"bonus": 3})
    dataset = EpisodeDataset(run)
    path = dataset.write_video(0, "a.mp4", overlay=["task", "return", "action"], lossless=True)
    video = read_video(path)
    assert [shows(frame, "Ανοιξε") for frame in video] == [1, 1, 1]
    assert (reading.numbers(video, "return"), reading.marks(video)) == (
        [0, 3, 6],
        {2: "terminated"},
    )
    with pytest.raises(KeyError, match=r"'tsak'.*'task'"):
        dataset.write_video(0, "b.mp4", overlay=["tsak"])
    assert not Path("b.mp4").exists()


def views(step, envs=2):
    front = paint(torch.arange(envs), 0, step).repeat_interleave(6, 1).repeat_interleave(4, 2)
    return {
        "front": front.numpy(),
        "wrist": paint(torch.arange(envs), 1, step).movedim(-1, 1),
        "depth": np.full((envs, 24, 24), step / 2, np.float32),
        "labels": torch.full((envs, 36, 36), step),
    }


STYLES = {
    "mosaic": True,
    "value_range": {"depth": (0, 2)},
    "colormap": {"depth": "gray", "labels": "labels"},
}


@pytest.mark.parametrize("options", [{}, {"skip": 3, "overlay": True}, {"env_indices": [1]}])
def test_a_mosaic_has_each_image_under_its_name(options):
    logger = TensorLogger()
    with Recorder(logger, "t", num_envs=2, per_env=True, **STYLES, **options) as recorder:
        recorder.reset(views(0))
        for step in range(1, 5):
            recorder.step(views(step), np.ones(2), np.full(2, step == 4))
    steps, envs = [0, 3, 4] if "skip" in options else range(5), options.get("env_indices", [0, 1])
    for env, call in zip(envs, logger.calls, strict=True):
        video = call.video[0]
        assert call.name == "t"
        assert all(shows(video[-1], name, line=15) == 1 for name in views(0))
        assert read(video[:, :, 15:87:6, :128:4]) == [(env, 0, step) for step in steps]
        assert read(video[:, :, 15:87:6, 130:322:6]) == [(env, 1, step) for step in steps]
        assert video[:, 0, 110, 10].tolist() == [round(step / 4 * 255) for step in steps]
        assert len(video[:, :, 110, 80].unique(dim=0)) == len(steps)


def test_a_grid_of_mosaics_and_a_mosaic_without_an_env():
    logger = TensorLogger()
    with Recorder(logger, "t", num_envs=2, overlay=["step"], **STYLES) as recorder:
        recorder.reset(views(0))
        recorder.step(views(1), np.ones(2))
    assert shows(logger.videos[0][0], "wrist", line=15) == 2
    recorder = VideoRecorder(logger, "t", in_keys=list(views(0)), **STYLES)
    recorder(TensorDict(views(3, 5), [5]))
    recorder.dump()
    assert read(logger.videos[1][:, :, 15:87:6, :128:4]) == [(env, 0, 3) for env in range(5)]


def test_styles_by_key_serve_separate_clips_too():
    with Recorder(
        logger := TensorLogger(), "t", num_envs=2, **STYLES | {"mosaic": False}
    ) as recorder:
        recorder.reset(views(2))
        recorder.step(views(4))
    assert {c.name: c.video for c in logger.calls}["t/depth"][0, :, 0, 0, 0].tolist() == [128, 255]
