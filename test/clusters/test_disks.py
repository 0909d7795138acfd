"""Shared, linked and vanishing disks."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from test.envs import PaintedEnv, paint, steps
from test.helpers import TensorLogger, load, record_run, wait_until, with_own_mounts
from torchrl_video import Recorder, TensorDictRecorder, publish_clips

pytestmark = pytest.mark.slow

RECORD = """
        env = PaintedEnv([3]).append_transform(VideoRecorder(run, "t", per_env=True, skip=1))
        env = env.append_transform(EpisodeRecorder(run))
        env = env.append_transform(TensorDictRecorder(f"{run}/rows"))
        env.rollout(6, break_when_any_done=False)
        env.close()
        from torchrl_video.encoder.client import stop_encoder
        stop_encoder()
        assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 1, 2, 3]] * 2
        assert [len(episode) for episode in EpisodeDataset(run)] == [3, 3]
        assert not leftovers(run), leftovers(run)
"""


@pytest.mark.skipif(
    not (shutil.which("bindfs") and os.access("/dev/fuse", os.W_OK)), reason="needs FUSE and bindfs"
)
@pytest.mark.parametrize("option", ["", "--rename-deny"], ids=["like NFS", "like a bucket"])
def test_fuse(option):
    with_own_mounts(f"""
        import atexit
        sh("mkdir disk run && bindfs --no-allow-other {option} disk run")
        atexit.register(sh, "umount --lazy run")
        run = "run"
        {RECORD}
    """)


def test_videos_linked_to_another_disk():
    with_own_mounts(f"""
        sh("mkdir disk run && mount -t tmpfs none disk && ln -s ../disk run/videos")
        run = "run"
        {RECORD}
        assert len(os.listdir("disk")) == 2
    """)


def test_a_disk_that_fills_in_a_row_keeps_no_part_of_it():
    with_own_mounts("""
        sh("mkdir disk && mount -t tmpfs -o size=4k none disk")
        logger = CSVLogger("exp", "disk")
        with pytest.raises(OSError, match="No space"):
            for step in range(1000, 2000):
                logger.log_scalar("lr", 1.25e-05, step)
        rows = open("disk/exp/scalars/lr.csv").readlines()
        assert rows == [f"{each},1.25e-05{os.linesep}" for each in range(1000, step)]
    """)


def test_a_run_folder_that_is_deleted_in_mid_clip_is_warned_of_at_once(run):
    recorder = Recorder(run, "t")
    recorder.reset(paint(0, 0, 0))
    wait_until(lambda: list(run.glob(".partial-*/job.json")))
    shutil.rmtree(run)
    with pytest.warns(RuntimeWarning, match="was deleted") as warned:
        wait_until(lambda: recorder.step(paint(0, 0, 1), 0.0) or len(warned))
    with pytest.raises(RuntimeError, match="was deleted"):
        recorder.close()


def test_rows_outlast_their_folder(run):
    env = PaintedEnv().append_transform(recorder := TensorDictRecorder(run / "rows", skip=1))
    env.rollout(3)
    shutil.rmtree(run)
    recorder.dump()
    assert steps(load(next(run.iterdir()))["pixels"].movedim(-1, -3)) == [1, 2, 3]


def test_a_cut_rewards_file_keeps_no_video_from_being_published(run):
    clips, logger = record_run(run), TensorLogger()
    os.truncate(next(Path(run).glob("index/*.rewards")), 10)
    with pytest.warns(match="cut short"):
        publish_clips(run, logger)
    assert len(logger.videos) == len(clips)
    assert all(map(torch.equal, logger.videos, (clip.read() for clip in clips)))
