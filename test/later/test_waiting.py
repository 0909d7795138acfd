"""States that have not been drawn are never lost, and any machine can draw them."""

import json
import shutil
import signal
from functools import partial

import numpy as np
import psutil
import pytest

from test.envs import PaintedEnv, read, steps
from test.helpers import PRELUDE, ROOT, TensorLogger, has_ended, leftovers, start_script, wait_until
from test.later.drawing import draw, fragile, gated
from torchrl_video import Recorder, VideoRecorder, list_clips, read_video

# With --device-path, drawing in this process is taken for drawing on a device.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

DRAW = ("--draw", "test.later.drawing:draw")


def record(logger, later, episodes=4):
    recorder = VideoRecorder(logger, "t", ["who"], 1, per_env=True, render_later=later)
    PaintedEnv([2]).append_transform(recorder).rollout(2 * episodes, break_when_any_done=False)
    return recorder


def waiting(cli, run):
    return [c["episode"] for c in json.loads(cli("ls", run, "--json").out) if c["waiting"]]


@pytest.mark.filterwarnings("ignore:Recording failed")
def test_a_draw_that_raises_or_crashes_fails_only_its_own_clip(run, cli):
    with pytest.raises(RuntimeError, match=r"(?s)in fragile.*ZeroDivisionError.*states are kept"):
        record(run, fragile).dump(step=9)
    assert sorted(clip.episode for clip in list_clips(run)) == [0, 3]
    assert sorted(waiting(cli, run)) == [1, 2]
    assert "(waiting)" in cli("ls", run).out
    assert "--draw MODULE:FUNCTION" in cli("render", run, code=1).err
    assert "Drew 2 clips" in cli("render", run, *DRAW).out
    assert "Drew 0 clips" in cli("render", run, *DRAW).out
    assert sorted((clip.step, read(clip.read())[-1]) for clip in list_clips(run)) == [
        (9, (0, episode, 2)) for episode in range(4)
    ]
    assert all(clip.rewards() is not None for clip in list_clips(run))
    assert not waiting(cli, run)
    assert not leftovers(run)


@pytest.mark.filterwarnings("ignore:Recording failed")
def test_a_tracker_leaves_states_only_of_what_has_failed(tmp_path, cli):
    logger = TensorLogger()
    logger.log_dir = tmp_path
    with pytest.raises(RuntimeError, match="undelivered_videos"):
        record(logger, fragile, episodes=2).dump(step=9)
    assert len(logger.videos) == 1
    assert waiting(cli, next(tmp_path.rglob("undelivered_videos"))) == [1]


def test_no_step_waits_for_the_drawing(run, tmp_path, cli):
    recorder = record(run, partial(gated, tmp_path / "go"))
    assert recorder.dump(step=1, wait=False) == []
    wait_until(lambda: len(waiting(cli, run)) == 4)
    assert "Drew 0 clips" in cli("render", run, *DRAW).out  # They are the live run's.
    (tmp_path / "go").touch()
    recorder.flush()
    assert [(clip.step, clip.episode) for clip in list_clips(run)] == [(1, n) for n in range(4)]


def test_a_clip_is_drawn_again(run, cli, tmp_path):
    (clip,) = [*record(run, draw, episodes=1).dump(step=1), *list_clips(run)]
    cli("render", clip.path, "--draw", "test.later.drawing:two_cameras", "-o", tmp_path / "a.webm")
    assert sorted(path.name for path in tmp_path.glob("a*")) == ["a-back.webm", "a-front.webm"]
    assert len(read_video(tmp_path / "a-front.webm")) == 3
    with np.load(run / "states" / f"{clip.id}.npz") as arrays:
        assert arrays["state_0"][:, 0].tolist() == [[0, 0, step] for step in range(3)]


KILLED = (
    PRELUDE
    + """
from torchrl_video import Best, Recorder
keep = Best(1) if sys.argv[2] == "best" else None
slow = lambda state: time.sleep(3)
recorder = Recorder(sys.argv[1], "t", per_env=True, keep=keep, render_later=slow)
for episode, length in enumerate((3, 5, 70)):
    recorder.reset([0, episode, 0])
    for step in range(1, length + 1):
        recorder.step([0, episode, step], 1, step == length < 70)
os.kill(os.getpid(), int(sys.argv[3]))
"""
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keep", "number", "least"),
    [
        ("all", signal.SIGKILL, [4, 6, 7]),
        ("all", signal.SIGTERM, [4, 6, 71]),
        ("best", signal.SIGKILL, [6]),
    ],
)
def test_after_a_kill(run, cli, keep, number, least):
    with start_script(KILLED, run, keep, int(number)) as job:
        assert job.wait() == -number
    assert len(waiting(cli, run)) == len(least)
    cli("render", run, *DRAW)
    clips = sorted(list_clips(run), key=lambda clip: clip.episode)
    for clip, frames in zip(clips, least, strict=True):
        assert clip.num_frames >= frames
        assert steps(clip.read()) == list(range(clip.num_frames))
        assert clip.complete == (clip.episode < 2)


INTERRUPTED = """
import os, signal, sys, time
from contextlib import nullcontext
from torchrl_video import Recorder
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
parent = os.getpid()
hangs = lambda state: (state[0] or os.kill(parent, 2), time.sleep(600))
recorder = Recorder(sys.argv[1], "t", num_envs=2, per_env=True, render_later=hangs)
with recorder if sys.argv[2] == "with" else nullcontext():
    recorder.reset([[0, 0, 0], [1, 0, 0]])
    recorder.step([[0, 0, 1], [1, 0, 1]])
    recorder.dump()
"""


@pytest.mark.slow
@pytest.mark.parametrize("style", ["with", "plain"])
def test_ctrl_c_does_not_wait_for_the_drawing(run, cli, style):
    with start_script(INTERRUPTED, run, style, fresh=True) as job:
        assert job.wait() == -signal.SIGINT
    assert "Drew 2 clips" in cli("render", run, *DRAW).out
    assert not leftovers(run)


def test_a_draw_that_ignores_its_state_is_named(run):
    with pytest.warns(UserWarning, match="one picture for all states"):
        record(run, lambda state: np.zeros((16, 16, 3), np.uint8), episodes=1).dump(step=1)


def test_a_bucket_gets_the_states_and_the_video(s3, cli, tmp_path):
    with Recorder(s3.url, "t", render_later=draw) as recorder:
        recorder.reset([1, 2, 0])
        recorder.step([1, 2, 1])
    (clip,) = list_clips(s3.url)
    assert read(clip.read()) == [(1, 2, 0), (1, 2, 1)]
    cli("render", clip.url, *DRAW, "-o", tmp_path / "again.mp4")
    assert len(read_video(tmp_path / "again.mp4")) == 2


def test_stored_states_open_and_damaged_ones_are_named(run, cli):
    shutil.copytree(ROOT / "test/fixtures/v3/states", run, dirs_exist_ok=True)
    (run / "states/torn.npz").write_bytes(next(run.glob("states/*.npz")).read_bytes()[:99])
    np.savez(run / "states/pickled.npz", description=np.array([print], object))
    result = cli("render", run, *DRAW)
    assert "torn.npz" in result.err
    assert "pickled.npz" in result.err
    (clip,) = list_clips(run)
    assert (clip.tag, clip.step, clip.episode_return, clip.rewards().tolist()) == (
        "eval",
        5,
        3,
        [0, 1, 2],
    )
    assert clip.num_frames == 3


def test_the_gallery_shows_a_clip_that_waits(run, cli, page):
    shutil.copytree(ROOT / "test/fixtures/v3/states", run, dirs_exist_ok=True)
    cli("gallery", run)
    page.goto((run / "gallery.html").as_uri())
    page.get_by_text("waiting to be drawn").wait_for()
    assert page.locator(".card").count() == 1


def dead_draft(run):
    with start_script(KILLED, run, "best", int(signal.SIGKILL)) as job:
        job.wait()
    return next(run.glob(".partial-*"))


@pytest.mark.slow
def test_a_link_in_a_draft_leads_no_write_out_of_the_run(run, cli, tmp_path):
    (other := tmp_path / "other.txt").write_text("mine")
    (dead_draft(run) / "states.sealed").symlink_to(other)
    assert "Drew 1 clip" in cli("render", run, *DRAW).out
    assert other.read_text() == "mine"


@pytest.mark.slow
def test_a_damaged_draft_is_named_and_stays(run, cli):
    spool = dead_draft(run) / "states.spool"
    spool.write_bytes(b"!" + spool.read_bytes()[1:])
    assert "damaged" in cli("render", run, *DRAW, code=1).err
    assert spool.exists()


@pytest.mark.slow
def test_a_drawing_process_that_hangs_ends_with_its_owner(run, tmp_path):
    source = """
def hang(state, file=sys.argv[2]):
    Path(file).write_text(str(os.getpid()))
    time.sleep(999)
recorder = Recorder(sys.argv[1], "t", render_later=hang)
recorder.reset([0])
recorder.step([0])
recorder.dump()
"""
    with start_script(
        f"{PRELUDE}from pathlib import Path{source}", run, file := tmp_path / "pid"
    ) as job:
        wait_until(lambda: file.exists() and file.read_text(), seconds=60)
        drawer = psutil.Process(int(file.read_text()))
        job.kill()
    wait_until(lambda: has_ended(drawer))
