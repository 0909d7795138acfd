"""Stores that hang or have odd habits, programs that end oddly, and what stays on the node."""

import errno
import os
import signal
import socket
import subprocess
import threading
from functools import partial
from pathlib import Path

import fsspec
import portalocker
import psutil
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem

from test.envs import PaintedEnv, paint, steps
from test.helpers import (
    TensorLogger,
    all_warnings,
    has_ended,
    moving_ramp,
    noise,
    record_run,
    run_script,
    start_script,
    wait_until,
)
from torchrl_video import (
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    Recorder,
    list_clips,
    log_video,
    publish_clips,
    read_video,
    write_video,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHRL_VIDEO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def store_episodes(place, lengths):
    env = PaintedEnv([lengths]).append_transform(EpisodeRecorder(place))
    env.rollout(sum(lengths), break_when_any_done=False)
    env.close()


def test_a_store_that_never_answers_holds_up_neither_the_exit_nor_another(s3, home, cli):
    source = """
        import sys, numpy as np
        from torchrl_video import Recorder
        from torchrl_video.stores import uploads

        uploads._PATIENCE_SECONDS = uploads._PATIENCE_AT_EXIT = 2
        for name in ("hung", "healthy"):
            recorder = Recorder(f"{sys.argv[1]}/{name}", "t")
            recorder.reset(frame := np.zeros((16, 16, 3), np.uint8))
            recorder.step(frame)
            recorder.dump()
        input("dumped\\n")
    """
    is_over = threading.Event()
    s3.on_request = lambda _, path: "/hung/" in path and is_over.wait(100)
    with start_script(source, s3.url, stdin=-1, stderr=-1) as script:
        script.stdout.readline()
        assert len(list_clips(f"{s3.url}/healthy")) == 1
        print(file=script.stdin, flush=True)
        wait_until(partial(has_ended, psutil.Process(script.pid)), seconds=30)
        complaint = script.stderr.read()
    is_over.set()
    assert script.returncode == 0
    assert f"torchrl-video recover {s3.url}/hung" in complaint
    s3.on_request = lambda *_: None
    cli("recover")
    assert len(list_clips(f"{s3.url}/hung")) == 1


def test_a_trainer_in_a_thread_that_outlives_the_main_one(s3):
    source = """
        import sys, threading, numpy as np
        from torchrl_video import EpisodeDataset, EpisodeWriter, Recorder, list_clips

        def train():
            threading.main_thread().join()
            frame = np.zeros((200, 200, 3), np.uint8)
            recorder, writer = Recorder(sys.argv[1], "t"), EpisodeWriter(sys.argv[1])
            recorder.reset(frame), writer.reset(frame)
            for step in range(70):
                recorder.step(frame), writer.step(0, frame, 1.0, step == 69)
            recorder.dump(), writer.flush()
            print(len(list_clips(sys.argv[1])), len(EpisodeDataset(sys.argv[1])[0]))
            for _ in range(3):
                recorder.step(frame)

        threading.Thread(target=train).start()
    """
    by_name = {"AWS_ENDPOINT_URL": s3.address.replace("127.0.0.1", "localhost")}
    assert run_script(source, s3.url, env=by_name).split() == ["1", "70"]
    assert len(list_clips(s3.url)) == 2


@pytest.mark.parametrize("loggers", ["place, slow", "slow, place", "tensors, slow"])
def test_sigterm_while_a_slow_logger_has_its_turn(s3, loggers):
    source = f"""
        import os, sys, time
        from test.envs import PaintedEnv
        from torchrl_video import CSVLogger, VideoRecorder

        class Slow:
            def log_video(self, **_):
                os.kill(os.getpid(), 15)
                time.sleep(100)

        place, tensors, slow = sys.argv[1] + "/exp", CSVLogger("exp", sys.argv[1]), Slow()
        recorder = VideoRecorder([{loggers}], "t", per_env=True)
        PaintedEnv([3]).append_transform(recorder).rollout(9, break_when_any_done=False)
        recorder.dump(step=1000)
    """
    with start_script(source, s3.url) as script:
        assert script.wait() == -signal.SIGTERM
    clips = [clip for clip in list_clips(f"{s3.url}/exp") if clip.episode_length]
    assert sorted((clip.episode, clip.step) for clip in clips) == [(n, 1000) for n in range(3)]


@pytest.mark.parametrize("way", ["thread", "pool", "no new threads"])
def test_the_scalars_of_a_forked_worker_that_ends_oddly(s3, way):
    source = """
        import multiprocessing, sys, threading, time
        from concurrent.futures import ThreadPoolExecutor
        from torchrl_video import CSVLogger

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        def work():
            def train():
                for step in range(1, 4):
                    time.sleep(0.1)
                    logger.log_scalar("loss", step)

            (logger := CSVLogger("exp", sys.argv[1])).log_scalar("loss", 0)
            if sys.argv[2] == "thread":
                threading.Thread(target=train).start()
            elif sys.argv[2] == "pool":
                ThreadPoolExecutor(1).submit(train)
            else:  # As in Python 3.12.0.
                train()
                threading.Thread.start = refuse

        multiprocessing.get_context("fork").Process(target=work).start()
    """
    run_script(source, s3.url, way)
    assert [len(s3.read(key).split()) for key in s3.names()] == [4]


@pytest.mark.parametrize("format", ["mp4", "memmap"])
def test_a_clip_is_read_before_and_after_its_upload(s3, format):
    may_arrive = threading.Event()
    s3.on_request = lambda method, _: method == "PUT" and not may_arrive.wait(60)
    video = paint(0, 0, torch.arange(3)).movedim(-1, 1)
    clip = CSVLogger("exp", s3.url, format).experiment.add_video("t", video)
    try:
        assert "<video" in clip._repr_html_()
        assert steps(clip.read()) == [0, 1, 2]
    finally:
        may_arrive.set()
    assert list_clips(f"{s3.url}/exp") == [clip]
    assert steps(clip.read()) == [0, 1, 2]


def test_each_reader_has_its_own_listing(s3):
    store_episodes(s3.url, [2, 3, 4])
    earlier = EpisodeDataset(s3.url)
    assert len(earlier[1]) == 3
    folder = earlier.episodes[1].url.rpartition("/")[0]
    fsspec.filesystem("s3", skip_instance_cache=True).rm(folder, recursive=True)
    assert [len(episode) for episode in EpisodeDataset(s3.url)] == [2, 4]
    assert [len(episode) for episode in earlier] == [2, 3, 4]


def test_drafts_that_come_and_go_are_no_outage(s3):
    def churn():
        with Recorder(s3.url, "short", per_env=True, keep=lambda clip: False) as other:
            while not is_over.is_set():
                other.reset(paint(0, 0, 0))
                other.step(paint(0, 0, 1), 0.0, terminated=True)

    is_over, recorder = threading.Event(), Recorder(s3.url, "t")
    with all_warnings() as caught:
        (thread := threading.Thread(target=churn)).start()
        try:
            for _ in range(150):
                recorder.dump()
        finally:
            is_over.set()
            thread.join()
    assert [str(warning.message) for warning in caught] == []


def test_many_trials_in_one_process_cost_the_same_each(s3):
    def trial(number):
        before, logger = len(s3.requests), CSVLogger(f"trial{number}", s3.url, "mp4")
        for name in ("loss", "eval/return", "train/lr"):
            logger.log_scalar(name, number)
        with Recorder(logger, "t") as recorder:
            for earlier in loggers:
                earlier.log_scalar("loss", 0)
            recorder.reset(paint(0, 0, 0))
            recorder.dump()
        loggers.append(logger)
        files = [file for file in psutil.Process().open_files() if "outbox" in file.path]
        return len(s3.requests) - before, len(files)

    loggers = []
    before = threading.active_count()
    assert len(set(map(trial, range(30)))) == 1
    wait_until(lambda: threading.active_count() < before + 8, seconds=10)


def test_nothing_stays_on_the_node_and_nothing_is_open_to_others(s3, home):
    source = """
        import sys, torch
        from torchrl_video import CSVLogger

        logger = CSVLogger("exp", sys.argv[1], "mp4")
        for step in range(3):
            logger.log_scalar("loss", step)
            logger.log_video("t", torch.zeros(1, 2, 3, 16, 16))
    """
    for name in ("copies", "outbox"):  # As release 0.1 has left them.
        (home / name).mkdir(parents=True, mode=0o755)
    run_script(source, s3.url)
    assert files_in(home) == []
    assert (home / "copies").stat().st_mode & 0o077 == 0
    (scalars,) = (key for key in s3.names() if "scalars/loss" in key)
    assert s3.read(scalars).split() == [b"0,0.0", b"1,1.0", b"2,2.0"]
    assert len(publish_clips(f"{s3.url}/exp", TensorLogger())) == 3
    assert not list(home.rglob("*.mp4"))
    assert {path.name: path.stat().st_mode & 0o777 for path in home.iterdir()} == {
        "copies": 0o700,
        "outbox": 0o700,
    }


def test_downloads_keep_to_their_bound(s3, home, monkeypatch):
    videos = [noise(8, 3, 64, 64, seed=seed) for seed in range(8)]
    for number, video in enumerate(videos):
        write_video(f"{s3.url}/{number}.mp4", video, lossless=True)
    limit = 4 * len(s3.read("run/0.mp4"))
    monkeypatch.setenv("TORCHRL_VIDEO_CACHE_GIB", str(limit / 2**30))
    for number in [*range(8), 7, 0]:
        assert torch.equal(read_video(f"{s3.url}/{number}.mp4"), videos[number])
        assert 0 < sum(path.stat().st_size for path in files_in(home)) <= limit
    downloads = [path[-5] for method, path in s3.requests if method == "GET" and ".mp4" in path]
    assert downloads[-3:] == ["6", "7", "0"]
    write_video(f"{s3.url}/0.mp4", videos[1], lossless=True)
    assert torch.equal(read_video(f"{s3.url}/0.mp4"), videos[1])


def test_a_page_on_a_disk_has_its_own_copy_of_a_buckets_clips(s3, cli, run):
    clips = record_run(s3.url, steps=[0])
    record_run(run, steps=[0])
    assert "4 clips" in cli("gallery", s3.url, run, "-o", "page.html").out
    copies = sorted(Path("gallery_files").glob("*/videos/*.mp4"))
    assert sorted(len(read_video(copy)) for copy in copies) == [c.num_frames for c in clips]
    assert all(copy.as_posix() in Path("page.html").read_text() for copy in copies)


@pytest.mark.parametrize("has_slept", [False, True])
def test_nodes_that_share_a_home_and_not_their_locks(s3, home, cli, monkeypatch, has_slept):
    source = """
        import sys
        from torchrl_video import CSVLogger

        logger = CSVLogger("exp", sys.argv[1])
        logger.log_scalar("loss", 1)
        input("logged\\n")
        logger.log_scalar("loss", 2)
    """
    with start_script(source, s3.url, stdin=subprocess.PIPE) as script:
        script.stdout.readline()
        with monkeypatch.context() as other_node:
            other_node.setattr(portalocker, "lock", lambda *_: None)
            other_node.setattr(socket, "gethostname", lambda: "another")
            for path in files_in(home) if has_slept else ():
                os.utime(path, (0, 0))
            cli("recover")
        script.communicate("\n")
    assert script.returncode == 0
    files = sorted(s3.read(key).split() for key in s3.names())
    assert files == ([[b"0,1.0"], [b"1,2.0"]] if has_slept else [[b"0,1.0", b"1,2.0"]])


def test_sigterm_uploads_with_what_the_program_has_told_fsspec(s3):
    from test.clusters.s3 import Server

    source = """
        import os, sys, time, fsspec.config
        from torchrl_video import CSVLogger

        fsspec.config.conf["s3"] = {"endpoint_url": sys.argv[2]}
        CSVLogger("exp", sys.argv[1]).log_scalar("loss", 1)
        os.kill(os.getpid(), 15)
    """
    with Server() as other:
        other.on_request = lambda *_: True
        with start_script(
            source, s3.url, s3.address, env={"AWS_ENDPOINT_URL": other.address}
        ) as script:
            assert script.wait() == -signal.SIGTERM
    assert [s3.read(key) for key in s3.names()] == [b"0,1.0\n"]


def test_the_scalars_of_a_killed_run_go_with_the_next(s3, home):
    source = """
        import os, sys
        from torchrl_video import Counter, JSONLOutput, MetricsLogger

        logger = MetricsLogger(Counter(), [JSONLOutput(sys.argv[1])])
        logger.scalar("a", 1)
        logger.write()
        sys.argv[2:] and os._exit(0)
    """
    run_script(source, s3.url, "dies")
    run_script(source, s3.url)
    assert [s3.read(key) for key in s3.names()] == [b'{"step": 0, "a": 1.0}\n'] * 2
    assert files_in(home) == []


def stand_in(protocol, **methods):
    """A store in memory with one habit of a real one. Returns a URL in it."""
    methods |= {"protocol": protocol, "store": {}, "pseudo_dirs": [""]}
    methods["_strip_protocol"] = staticmethod(lambda url: "/" + url.split("://")[-1].strip("/"))
    fsspec.register_implementation(protocol, type(protocol, (MemoryFileSystem,), methods))
    return f"{protocol}://bucket/run"


def test_gcsfuse_refuses_a_folders_new_name_in_its_own_way(run, monkeypatch):
    def rename(path, target):
        if path.is_dir() and path.is_relative_to(run):
            raise OSError(errno.EMFILE, "Too many open files", str(path), None, str(target))
        return real(path, target)

    real = Path.rename
    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr("torchrl_video.stores.outbox._is_bucket", {})
    store_episodes(run, [2, 3])
    assert [len(episode) for episode in EpisodeDataset(run)] == [2, 3]
    assert len(list(run.glob("episodes/*/in-parts"))) == 2


def test_azure_lists_a_file_in_its_own_way():
    def find(self, path, **options):
        return [path] if self.isfile(path) else MemoryFileSystem.find(self, path, **options)

    url = write_video(f"{stand_in('like-azure', find=find)}/a.mp4", moving_ramp(), lossless=True)
    assert torch.equal(read_video(url), moving_ramp())


def test_hugging_face_keeps_its_listings():
    def find(self, path, **options):
        return vars(self).setdefault(path, MemoryFileSystem.find(self, path, **options))

    def invalidate_cache(self, path=None):
        vars(self).pop("/bucket/run", None)

    url = stand_in("like-hf", find=find, invalidate_cache=invalidate_cache)
    for count in (1, 2):
        log_video(url, "t", paint(0, 0, count)[None])
        assert len(list_clips(url)) == count


def test_keys_that_are_rotated(monkeypatch):
    def read_key(self, **options):
        MemoryFileSystem.__init__(self, **options)
        self.key = os.environ["STORE_KEY"]

    def put_file(self, *arguments, **options):
        if self.key != os.environ["STORE_KEY"]:
            raise PermissionError("The key has expired")
        MemoryFileSystem.put_file(self, *arguments, **options)

    url = stand_in("with-keys", __init__=read_key, put_file=put_file)
    with all_warnings("error"):
        for count in (1, 2):
            monkeypatch.setenv("STORE_KEY", f"key {count}")
            log_video(url, "t", paint(0, 0, count)[None])
            assert [steps(clip.read()) for clip in list_clips(url)] == [[1], [2]][:count]
