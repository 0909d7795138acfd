import os
import re
import shutil
import socket
import tempfile
from unittest.mock import Mock

import portalocker
import psutil
import pytest

from test.envs import PaintedEnv, read, steps
from test.helpers import kill_together, leftovers, start_script, wait_until
from torchrl_video import VideoRecorder, list_clips
from torchrl_video.encoder.writer import ClipWriter

pytestmark = pytest.mark.slow

SCRIPT = """
    import sys, time
    from test.envs import PaintedEnv
    from test.helpers import TensorLogger
    from torchrl_video import VideoRecorder

    logger, options = sys.argv[1] or TensorLogger(), {"format": sys.argv[2]}
    recorder = VideoRecorder(logger, "a/b", per_env=True, fps=20, caption="hi", **options)
    env = PaintedEnv(batch=(2,)).append_transform(recorder)
    env.rollout(150)
    print(flush=True)
    time.sleep(100)
"""


def is_idle(process):
    return process.cpu_percent(0.3) < 5


def crash(*arguments, **options):
    """Kill a trainer and its encoder at one moment, as a machine that goes down does."""
    with start_script(SCRIPT, *arguments, **options) as trainer:
        trainer.stdout.readline()
        (encoder,) = psutil.Process(trainer.pid).children()
        wait_until(lambda: is_idle(encoder))
        kill_together(trainer, encoder)


def assert_recovered(run):
    clips = sorted(list_clips(run), key=lambda clip: clip.env_index)
    assert [(clip.tag, clip.caption, clip.complete) for clip in clips] == [("a/b", "hi", False)] * 2
    for env, clip in enumerate(clips):
        assert clip.num_frames >= 151 - 2 * 20
        assert read(clip.read()) == [(env, 0, step) for step in range(clip.num_frames)]
    assert not leftovers(run)


@pytest.mark.parametrize("format", ["mp4", "webm", "gif"])
def test_all_but_the_last_two_seconds_come_back_even_in_a_moved_folder(cli, run, tmp_path, format):
    crash(run, format)
    assert list_clips(run) == []
    moved = shutil.move(run, tmp_path / "moved")
    assert "torchrl-video recover" in cli("ls", moved).err
    assert "Recovered 2 clips" in cli("recover", moved).out
    assert "Recovered 0 clips" in cli("recover", moved).out
    assert_recovered(moved)
    assert not run.exists()


def test_clips_that_were_to_go_to_a_logger(cli, tmp_path, monkeypatch):
    crash("", "", env={"TMPDIR": str(tmp_path)})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert "undelivered_videos" in cli("recover").out
    assert_recovered("undelivered_videos")


def test_a_live_recording_is_left_alone(cli, run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1))
    td = env.rollout(99)[-1]["next"]
    wait_until(lambda: list(run.glob(".partial-*/part-*")))
    assert "Recovered 0 clips. 1 still being recorded" in cli("recover", run).out
    assert "recover" not in cli("ls", run).err
    env.rand_step(td)
    assert steps(recorder.dump()[0].read()) == list(range(101))


def test_a_damaged_draft_is_kept_and_the_others_are_recovered(cli, run):
    crash(run, "mp4")
    damaged = next(run.glob(".partial-*"))
    os.truncate(damaged / "job.json", 20)
    assert "is left as it is" in cli("recover", run, code=1).err
    assert len(list_clips(run)) == 1
    assert list(damaged.glob("part-*"))


def test_damaged_frames_are_given_up_only_by_force(cli, run):
    crash(run, "mp4")
    first, second = run.glob(".partial-*/part-*")
    first.write_bytes(bytes(64) + first.read_bytes()[64:])
    content = second.read_bytes()
    third = [match.start() for match in re.finditer(b"moof", content)][2]
    second.write_bytes(content[: third - 4] + bytes(8) + content[third + 4 :])
    assert cli("recover", run, code=1).err.count("damaged before its end") == 2
    assert second.stat().st_size == len(content)
    cli("recover", run, "--force")
    assert [steps(clip.read()) for clip in list_clips(run)] == [list(range(40))]


def test_a_clip_is_not_published_twice_and_locks_are_needed(cli, run, monkeypatch):
    crash(run, "mp4")
    with monkeypatch.context() as patch:
        patch.setattr(portalocker, "lock", Mock(side_effect=portalocker.LockException("No locks")))
        assert "--force" in cli("recover", run, code=1).err
        patch.setattr(ClipWriter, "discard", lambda self: None)  # As if it were killed just then.
        assert "Recovered 2" in cli("recover", run, "--force").out
    assert "Recovered 0" in cli("recover", run).out
    assert_recovered(run)


def test_the_drafts_of_another_host_that_was_just_heard_from_need_force(cli, run, monkeypatch):
    """Its locks may not reach here."""
    crash(run, "mp4")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert "recover" not in cli("ls", run).err
    assert "Another host" in cli("recover", run, code=1).err
    assert list_clips(run) == []
    cli("recover", run, "--force")
    assert_recovered(run)
