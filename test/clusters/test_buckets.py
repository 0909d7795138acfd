"""Recording to and reading from a real S3 server."""

import json
import signal
import subprocess
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from test.envs import PaintedEnv, paint, steps
from test.gallery.screen import plays, sees
from test.helpers import (
    TensorLogger,
    all_warnings,
    has,
    has_ended,
    kill_together,
    load,
    moving_ramp,
    record_outcomes,
    record_run,
    run_script,
    start_script,
    wait_until,
)
from torchrl_video import (
    Counter,
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    JSONLOutput,
    MetricsLogger,
    RecordVideo,
    TensorDictRecorder,
    VideoRecorder,
    list_clips,
    log_video,
    publish_clips,
    read_video,
    write_video,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _nothing_lands_in_the_working_directory():
    yield
    assert not list(Path().glob("s3*"))


def elsewhere(monkeypatch, tmp_path):
    """Go on as on another machine, which has only the store."""
    monkeypatch.setenv("TORCHRL_VIDEO_HOME", str(tmp_path / "elsewhere"))


def test_a_run_in_a_bucket_is_like_one_in_a_folder(s3, run, monkeypatch, tmp_path):
    local = record_outcomes(run, {0: "ff", 100: "sf"})
    record_outcomes(s3.url, {0: "ff", 100: "sf"})
    with monkeypatch.context() as patch:
        elsewhere(patch, tmp_path)
        remote = list_clips(s3.url)
        assert len(remote) == 4
        for ours, theirs in zip(local, remote, strict=True):
            assert (theirs.step, theirs.success, theirs.info) == (
                ours.step,
                ours.success,
                ours.info,
            )
            assert theirs.path is None
            assert theirs.url.startswith(f"{s3.url}/videos/eval_")
            assert torch.equal(theirs.read(), ours.read())
            assert torch.equal(theirs.curve("force")[1:], ours.curve("force")[1:])
    written = [path for method, path in s3.requests if method == "PUT"]
    assert len(written) == len(set(written))
    assert {method for method, _ in s3.requests} <= {"PUT", "GET", "HEAD"}
    for entry in (key for key in s3.names() if key.endswith(".jsonl")):
        video = f"/{s3.bucket}/run/{json.loads(s3.read(entry))['file']}"
        assert written.index(video) < written.index(f"/{s3.bucket}/{entry}")
    assert not any(b"dummy-" in s3.read(key) for key in s3.names())


def test_stored_episodes(s3, monkeypatch, tmp_path):
    env = PaintedEnv([[3, 4]]).append_transform(EpisodeRecorder(s3.url))
    rollout = env.rollout(7, break_when_any_done=False)
    env.close()
    with monkeypatch.context() as patch:
        elsewhere(patch, tmp_path)
        dataset = EpisodeDataset(s3.url)
        assert [episode.episode_length for episode in dataset.episodes] == [3, 4]
        assert torch.equal(dataset[1]["next", "pixels"], rollout[3:]["next", "pixels"])
        assert torch.equal(dataset.storage().get(torch.arange(7))["pixels"], rollout["pixels"])
        with pytest.raises(ValueError, match="needs a folder on a disk"):
            dataset.to_lerobot(f"{s3.url}-export", fps=10)


@pytest.mark.parametrize("is_mounted", [False, True])
def test_episodes_that_end_just_after_a_dump(s3, run, is_mounted):
    url = run.as_uri() if is_mounted else s3.url
    env = PaintedEnv().append_transform(recorder := EpisodeRecorder(url))
    for length in (4, 5):
        env.rollout(length)
        recorder.dump()
    env.close()
    assert [len(episode) for episode in EpisodeDataset(url)] == [4, 5]


def test_a_file_that_the_store_refuses_holds_back_no_other(s3):
    s3.on_request = lambda _, path: "refused" in path
    tags = [".hidden/a", "best-so-far/b"]
    with all_warnings() as caught:
        for tag in ("a-refused", *tags):
            log_video(s3.url, tag, paint(0, 0, 5)[None])
        write_video(f"{s3.url}/refused.mp4", paint(0, 0, 5)[None])
        clips = list_clips(s3.url)
    assert [(clip.tag, steps(clip.read())) for clip in clips] == [(tag, [5]) for tag in tags]
    assert ["Not today" in str(warning.message) for warning in caught] == [True]
    s3.on_request = lambda *_: None
    assert len(list_clips(s3.url)) == 3
    assert "run/refused.mp4" in s3.names()


def test_sigterm_sends_the_last_scalars(s3):
    source = """
        import os, sys, time
        from torchrl_video import Counter, JSONLOutput, MetricsLogger

        logger = MetricsLogger(Counter(), [JSONLOutput(sys.argv[1])])
        logger.scalar("a", 1)
        logger.write()
        os.kill(os.getpid(), 15)
        time.sleep(100)
    """
    with start_script(source, s3.url) as script:
        assert script.wait() == -signal.SIGTERM
    assert [json.loads(s3.read(key)) for key in s3.names()] == [{"step": 0, "a": 1}]


def test_files_rows_and_numbers(s3):
    assert write_video(url := f"{s3.url}/a b#1.mp4", video := moving_ramp(), lossless=True) == url
    assert torch.equal(read_video(url), video)

    logger = CSVLogger("exp", s3.url, video_format="mp4")
    logger.print_log_dir()
    for step in range(3):
        logger.log_scalar("loss", step / 2, step)
    log_video(logger, "t", paint(0, 0, 5)[None], step=2)
    assert [steps(clip.read()) for clip in list_clips(f"{s3.url}/exp")] == [[5]]
    metrics = MetricsLogger(Counter(7), [JSONLOutput(s3.url)])
    metrics.scalar("a", 1)
    metrics.write()

    env = PaintedEnv().append_transform(rows := TensorDictRecorder(f"{s3.url}/rows", skip=1))
    env.rollout(3)
    rows.dump()

    def content(part):
        (key,) = (key for key in s3.names() if part in key)
        return s3.read(key)

    assert content("exp/scalars/loss-").split() == [b"0,0.0", b"1,0.5", b"2,1.0"]
    assert json.loads(content("run/metrics-")) == {"step": 7, "a": 1}
    Path("rows").write_bytes(content("run/rows_tensordict"))
    assert steps(load("rows")["pixels"].movedim(-1, -3)) == [1, 2, 3]


def test_gymnasiums_wrapper(s3):
    import gymnasium

    env = RecordVideo(gymnasium.make("CartPole-v1", render_mode="rgb_array"), s3.url)
    env.reset()
    env.step(0)
    env.close()
    assert [len(clip.read()) for clip in list_clips(s3.url)] == [2]


def test_publishing_from_two_machines_sends_each_clip_once(s3, monkeypatch, tmp_path):
    record_run(s3.url, steps=[0])
    logger = TensorLogger()
    assert len(publish_clips(s3.url, logger)) == 2
    record_run(s3.url, steps=[1])
    with monkeypatch.context() as patch:
        elsewhere(patch, tmp_path)
        assert len(publish_clips(s3.url, logger)) == 2
    assert publish_clips(s3.url, logger) == []
    assert [call.step for call in logger.calls] == [0, 0, 1, 1]


def test_the_commands(s3, cli):
    clips = record_run(s3.url)
    listed = json.loads(cli("ls", s3.url, "--json").out)
    assert sorted(entry["path"] for entry in listed) == sorted(clip.url for clip in clips)
    cli("convert", clips[0].url, f"{s3.url}/first.gif")
    assert len(read_video(f"{s3.url}/first.gif")) == clips[0].num_frames
    cli("convert", clips[0].url, "--format", "webm")
    assert "--force" in cli("convert", clips[0].url, "--format", "webm", code=1).err
    record_run("local", steps=[0])
    assert "publish" in cli("gallery", "local", "-o", f"{s3.url}/page.html", code=1).err
    before = s3.names()
    cli("doctor", s3.url)
    assert s3.names() == before
    cli("strip", s3.url, "--output", "strip.png")
    cli("reel", s3.url, "--output", f"{s3.url}/reel.mp4")
    assert f"{s3.url}/gallery.html" in cli("gallery", s3.url).out
    assert b"dummy-" not in s3.read("run/gallery.html")
    assert Path("strip.png").exists()
    assert "run/reel.mp4" in s3.names()
    assert f"{s3.url}-not" in cli("ls", f"{s3.url}-not", code=1).err


def test_a_served_gallery_plays_and_follows_a_bucket(s3, serve, page):
    log_video(s3.url, "first", paint(5, 0, torch.arange(20)), step=0, fps=10)
    assert len(list_clips(s3.url)) == 1
    with serve(s3.url) as address:
        page.goto(address)
        plays(page)
        page.locator("#scrubber").fill("13")
        sees(page, (5, 0, 13))
        record_run(s3.url, steps=[0])
        wait_until(lambda: page.locator(".card").count() == 3)


WRITER = """
    import os, sys, time
    from test.envs import PaintedEnv
    from torchrl_video import EpisodeRecorder, VideoRecorder

    recorder = VideoRecorder(sys.argv[1], "t", per_env=True, skip=1, step_fn=lambda: 7)
    env = PaintedEnv([int(sys.argv[2])]).append_transform(recorder)
    env = env.append_transform(EpisodeRecorder(sys.argv[1]))
    env.rollout(3 * int(sys.argv[2]), break_when_any_done=False)
    print(flush=True)
    time.sleep(int(sys.argv[3]))
"""


def lengths(url):
    """Of the whole clips, and of the whole episodes, by decoding them."""
    clips = [len(clip.read()) - 1 for clip in list_clips(url) if clip.complete]
    episodes = [len(one) for one in EpisodeDataset(url).filter(lambda episode: episode.complete)]
    return sorted(clips), sorted(episodes)


def test_writers_on_several_machines_share_a_tag_and_a_step(s3, tmp_path):
    homes = [{"TORCHRL_VIDEO_HOME": str(tmp_path / str(number))} for number in (0, 0, 1)]
    writers = [start_script(WRITER, s3.url, 2 + n, 0, env=home) for n, home in enumerate(homes)]
    assert [(writer.communicate()[0], writer.returncode) for writer in writers] == [("\n", 0)] * 3
    assert lengths(s3.url) == ([2, 2, 2, 3, 3, 3, 4, 4, 4],) * 2
    assert not list(tmp_path.rglob("*.mp4"))


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_an_outage_holds_up_no_step_and_loses_nothing(s3, fault):
    is_over, asked = threading.Event(), threading.Event()
    s3.on_request = lambda *_: asked.set() or fault == "refuses" or not is_over.wait(200)
    recorder = VideoRecorder(s3.url, "t", per_env=True, skip=1, step_fn=lambda: 7)
    env = PaintedEnv([3]).append_transform(recorder)
    with all_warnings() as caught:
        env.rollout(6, break_when_any_done=False)
        wait_until(lambda: env.reset() is not None and asked.is_set())
        env.rollout(6, break_when_any_done=False)
        if fault == "refuses":
            recorder.dump()
            (warning,) = caught
            assert f"torchrl-video recover {s3.url}" in str(warning.message)
    s3.on_request = lambda *_: None
    is_over.set()
    env.close()
    assert [steps(clip.read()) for clip in list_clips(s3.url) if clip.complete] == [
        [0, 1, 2, 3]
    ] * 4


def test_what_a_script_could_not_upload_goes_by_recover(s3, cli, tmp_path, monkeypatch):
    elsewhere(monkeypatch, tmp_path)
    s3.on_request = lambda *_: True
    with start_script(WRITER, s3.url, 2, 0, stderr=subprocess.PIPE) as writer:
        complaint = writer.communicate()[1]
    assert writer.returncode == 0
    assert "torchrl-video recover" in complaint
    assert "Not today" in cli("recover", s3.url, code=1).err
    s3.on_request = lambda *_: None
    assert "Uploaded" in cli("recover").out
    assert lengths(s3.url) == ([2, 2, 2],) * 2


@pytest.mark.parametrize("file", ["/videos/", "episode.json"])
def test_a_kill_during_an_upload(s3, cli, file, tmp_path, monkeypatch):
    elsewhere(monkeypatch, tmp_path)
    is_dead, uploading = threading.Event(), threading.Event()
    s3.on_request = lambda _, path: file in path and (uploading.set() or is_dead.wait(60))
    with start_script(WRITER, s3.url, 2, 100) as writer:
        writer.stdout.readline()
        assert uploading.wait(60)
        (encoder,) = psutil.Process(writer.pid).children()
        wait_until(lambda: encoder.cpu_percent(0.3) < 5)
        kill_together(writer, encoder)
    is_dead.set()
    s3.on_request = lambda *_: None
    if s3.names():  # What is listed is whole.
        assert all(len(clip.read()) == 3 for clip in list_clips(s3.url))
    if file == "episode.json":
        assert len(EpisodeDataset(s3.url)) == 0
    cli("recover", s3.url)
    assert lengths(s3.url) == ([2, 2, 2],) * 2


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_trainers_clips_are_uploaded(s3, ending):
    with start_script(WRITER, s3.url, 2, 100) as writer:
        writer.stdout.readline()
        (encoder,) = psutil.Process(writer.pid).children()
        writer.send_signal(ending)
    wait_until(lambda: has_ended(encoder))
    assert lengths(s3.url) == ([2, 2, 2],) * 2


def test_mlflow_with_artifacts_in_a_bucket_gets_its_clips_at_exit(s3):
    source = """
        import sys
        from torchrl.record.loggers import MLFlowLogger
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        logger = MLFlowLogger("exp", "sqlite:///mlflow.db", artifact_location=sys.argv[1])
        env = PaintedEnv().append_transform(VideoRecorder(logger, "t", skip=1))
        env.rollout(6)
    """
    run_script(source, s3.url, env={"MLFLOW_S3_ENDPOINT_URL": s3.address})
    (key,) = s3.names()
    assert steps(read_video(f"s3://{s3.bucket}/{key}")) == list(range(7))


@pytest.mark.parametrize(
    "build", [EpisodeRecorder, list_clips, partial(VideoRecorder, tag="t"), partial(CSVLogger, "e")]
)
def test_urls_that_cannot_be_used(build):
    if not has("gcsfs"):
        with pytest.raises(ImportError, match=r"torchrl_video\[gcs\]"):
            build("gs://bucket/run")
    for url in ("s3://key:hunter2@bucket/run", "s3://bucket/run?token=hunter2"):
        with pytest.raises(ValueError, match="credentials") as raised:
            build(url)
        assert "hunter2" not in str(raised.value)
