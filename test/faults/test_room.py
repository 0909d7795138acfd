"""Full disks, killed writers, and small files that claim to be large."""

import json
import os
import shutil
import socket
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from test.exports import demonstrations
from test.helpers import (
    TensorLogger,
    leftovers,
    moving_ramp,
    needs,
    start_script,
    with_own_mounts,
)
from torchrl_video import (
    EpisodeDataset,
    EpisodeWriter,
    Recorder,
    VideoWriter,
    list_clips,
    log_video,
    read_video,
    write_video,
)


@pytest.mark.slow
@needs("h5py")
@needs("pyarrow")
def test_exports_and_videos_on_a_full_disk():
    with_own_mounts("""
        from test.exports.demonstrations import record

        dataset, video = record("source"), noise(40, 3, 64, 64)
        sh("mkdir disk && mount -t tmpfs -o size=1m none disk")
        write_video("disk/a.mp4", old := moving_ramp(2), lossless=True)
        writers = [
            lambda: dataset.to_minari("a-v0", root="disk"),
            lambda: dataset.to_lerobot("disk/a", fps=10),
            lambda: write_video("disk/a.mp4", video, lossless=True),
            lambda: write_video("disk/a.gif", video),
        ]
        for room in (0, 4, 16, 100):
            (filler := Path("disk/filler")).write_bytes(b"")
            filler.write_bytes(bytes(shutil.disk_usage("disk").free - 1024 * room))
            for write in writers:
                with pytest.raises(OSError, match="No space left.*disk/a.* was not written"):
                    write()
                assert sorted(os.listdir("disk")) == ["a.mp4", "filler"]
                assert shutil.disk_usage("disk").free == 1024 * room, (room, writers.index(write))
        assert torch.equal(read_video("disk/a.mp4"), old)
    """)


@pytest.mark.slow
def test_rows_on_a_full_disk_take_bounded_memory():
    with_own_mounts("""
        import tracemalloc

        def take(numbers):
            for number in numbers:
                recorder(TensorDict(number=number, bulk=torch.zeros(1 << 20, dtype=torch.uint8)))

        sh("mkdir disk && mount -t tmpfs -o size=4m none disk")
        recorder = TensorDictRecorder("disk/rows", skip=1)
        tracemalloc.start()
        with pytest.warns(RuntimeWarning, match="No space left.*rows are lost") as warned:
            take(range(200))
        assert len(warned) == 1 and tracemalloc.get_traced_memory()[1] < 100 << 20
        sh("mount -o remount,size=400m disk")
        take(range(200, 203))
        with pytest.raises(OSError, match=r"(\\d+) rows were lost") as raised:
            recorder.dump()
        first, second = sorted(load(file)["number"].tolist() for file in Path("disk").iterdir())
        assert (first, second) == ([*range(len(first))], [200, 201, 202])
        assert str(raised.value).startswith(f"{200 - len(first)} rows") and len(first) > 64
    """)


@pytest.mark.slow
@pytest.mark.parametrize("cleaner", ["the next writer", "recover"])
def test_what_a_killed_writer_leaves_is_removed(run, cli, cleaner):
    source = """
        import sys, time, numpy as np
        from torchrl_video import VideoWriter

        (writer := VideoWriter(f"{sys.argv[1]}/a.mp4")).add(np.zeros((16, 16, 3), np.uint8))
        print(flush=True)
        time.sleep(100)
    """

    def clean():
        cli("recover", run) if cleaner == "recover" else write_video(run / "b.mp4", moving_ramp())

    with start_script(source, run) as writer:
        writer.stdout.readline()
        clean()
        assert len(leftovers(run)) == 1
        writer.kill()
    clean()
    assert not leftovers(run)


def test_the_scratch_of_another_host_stays_for_a_day(run, monkeypatch):
    with VideoWriter(run / "a.mp4") as writer:
        writer.add(moving_ramp()[0])
        theirs = shutil.copytree(*leftovers(run), run / f".partial-{'0' * 16}")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    write_video(run / "b.mp4", moving_ramp())
    assert leftovers(run) == [theirs]
    for path in (*theirs.iterdir(), theirs):
        os.utime(path, (0, 0))
    write_video(run / "b.mp4", moving_ramp())
    assert not leftovers(run)


def test_a_few_frames_that_claim_an_hour(run, monkeypatch):
    with av.open("hour.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=30)
        stream.width, stream.height, stream.time_base = 320, 240, Fraction(1, 30)
        for time in [*range(7), 30 * 3600]:
            frame = av.VideoFrame.from_ndarray(np.zeros((240, 320, 3), np.uint8))
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    assert Path("hour.mp4").stat().st_size < 4096
    log_video(run, "t", "hour.mp4")
    for read in (read_video, lambda path: log_video(TensorLogger(), "t", path)):
        with pytest.raises(ValueError, match=r"hour.mp4 would take 23\.\d GiB.*is 4 GiB.*convert"):
            read("hour.mp4")
    with pytest.raises(ValueError, match="TORCHRL_VIDEO_READ_GIB"):
        list_clips(run)[0].read()
    size = read_video(path := write_video("short.mp4", moving_ramp())).nbytes
    monkeypatch.setenv("TORCHRL_VIDEO_READ_GIB", str(size / 2**30))
    assert read_video(path).nbytes == size
    monkeypatch.setenv("TORCHRL_VIDEO_READ_GIB", str((size - 1) / 2**30))
    with pytest.raises(ValueError, match="would take"):
        read_video(path)


@pytest.mark.parametrize("side", [4000, 40_000])
def test_an_episode_that_claims_a_huge_array(run, side):
    with EpisodeWriter(run) as writer:
        writer.reset(zeros := np.zeros((64, 64), np.float32))
        for step in range(100):
            writer.step(0, zeros, 1.0, step == 99)
    (file,) = run.glob("episodes/*/episode.json")
    manifest = json.loads(file.read_text())
    manifest["arrays"][0]["shape"] = [side, side]
    file.write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"episode\.json.* would take .* GiB"):
        EpisodeDataset(run)[0]


@needs("h5py")
def test_an_export_builds_nothing_to_a_shape_that_is_only_claimed(run):
    demonstrations.record(run)
    for file in run.glob("episodes/*/episode.json"):
        manifest = json.loads(file.read_text())
        manifest["images"][0]["shape"] = [8000, 8000, 3]
        file.write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"does not hold what episode\.json says"):
        EpisodeDataset(run).to_minari("a-v0", root=".")


def test_an_episode_that_claims_countless_steps(run):
    demonstrations.record(run)
    file = min(run.glob("episodes/*/episode.json"))
    manifest = json.loads(file.read_text())
    manifest["steps"] *= 10**10
    manifest["files"]["rows.bin"][0] *= 10**10
    file.write_text(json.dumps(manifest))
    for read in (lambda dataset: dataset[0], lambda dataset: dataset.write_video(0, "a.mp4")):
        with pytest.raises(ValueError, match=r"rows\.bin is missing, cut or damaged"):
            read(EpisodeDataset(run))


@pytest.mark.long
@pytest.mark.parametrize(
    "caption",
    [
        None,
        lambda clip: f"{clip.step} {clip.rewards().sum()}",
    ],
)
def test_a_recorder_that_does_not_dump_keeps_nothing_for_each_clip(run, caption):
    def record(rounds):
        for _ in range(rounds):
            recorder.reset(frames)
            recorder.step(frames, np.ones(32), terminated=np.ones(32, bool))
        recorder.flush()
        return tracemalloc.get_traced_memory()[0]

    frames = np.zeros((32, 16, 16, 3), np.uint8)
    recorder = Recorder(run, "t", num_envs=32, per_env=True, caption=caption)
    record(4)
    tracemalloc.start()
    try:
        sizes = [record(8) for _ in range(4)]
        assert min(np.diff(sizes)) / (8 * 32) < 150  # A table of Python's own may grow once.
    finally:
        tracemalloc.stop()
    recorder.dump(step=5000)
    found = [(clip.step, clip.caption, clip.path.exists()) for clip in list_clips(run)]
    assert found == [(5000, caption and "5000 1.0", True)] * 36 * 32
