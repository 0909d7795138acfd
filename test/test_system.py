"""A run's whole life, in ways that every operating system has."""

import http.client
import re
import shutil
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from test.envs import PaintedEnv, read, steps
from test.helpers import TensorLogger, kill_encoder, leftovers, record_run, start_script, wait_until
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    VideoRecorder,
    list_clips,
    publish_clips,
    read_video,
)
from torchrl_video.gallery.server import open_server

TRAINER = """
    import sys, time
    import numpy as np
    from torchrl_video.encoder.client import Feed, RemoteClip
    from torchrl_video.encoder.job import Job
    from torchrl_video.media.encoding import Encoding
    from torchrl_video.runs.clip import Clip
    from torchrl_video.runs.drafts import new_draft_path
    from torchrl_video.runs.folder import make_run_folder
    from torchrl_video.runs.source import current_source

    run = make_run_folder(sys.argv[1])
    clip = Clip(tag="t", step=0, fps=10, complete=False, source=current_source(None))
    file = RemoteClip(Job(new_draft_path(run), run, Encoding(fps=10), (16, 16), clip), print, True)
    file.start()
    for level in range(50):
        Feed([file]).send(np.full((1, 16, 16, 3), 5 * level, np.uint8))
    file.read()
    print(flush=True)
    time.sleep(100)
"""


def test_a_run_is_recorded_copied_listed_converted_and_published(cli, run, tmp_path):
    env = PaintedEnv([3, 5], (2,)).append_transform(VideoRecorder(run, "a:b", per_env=True))
    env.append_transform(EpisodeRecorder(run)).rollout(5, break_when_all_done=True)
    env.close()
    assert not leftovers(run)
    copy = shutil.copytree(run, tmp_path / "läuft")
    short, long = list_clips(copy)
    assert read(long.read()) == [(1, 0, step) for step in range(6)]
    assert [len(episode) for episode in EpisodeDataset(copy)] == [3, 5]
    assert "a:b" in cli("ls", copy).out
    cli("gallery", copy)
    assert "a:b" in (copy / "gallery.html").read_text(encoding="utf-8")
    cli("convert", short.path, "-o", "short.gif")
    assert steps(read_video("short.gif")) == [0, 1, 2, 3]
    logger = TensorLogger()
    assert [len(publish_clips(copy, logger)) for _ in range(2)] == [2, 0]


def test_the_gallery_is_served_on_a_port_of_its_own(run):
    record_run(run, steps=[0])
    video = (run / (name := "videos/eval_0.mp4")).read_bytes()
    command = [sys.executable, "-m", "torchrl_video", "gallery", run, "--port"]
    with subprocess.Popen([*command, "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            port, home = re.search(r"127\.0\.0\.1:(\d+)(/\w+/)", server.stdout.readline()).groups()
            with closing(http.client.HTTPConnection(f"127.0.0.1:{port}")) as connection:
                connection.request("GET", home)
                assert name.encode() in connection.getresponse().read()
                connection.request("GET", f"{home}runs/0/{name}", headers={"Range": "bytes=9-"})
                reply = connection.getresponse()
                assert (reply.headers["Content-Type"], reply.read()) == ("video/mp4", video[9:])
            second = subprocess.run([*command, port], capture_output=True, timeout=60, check=False)
            assert b"another --port" in second.stderr
        finally:
            server.kill()


def test_a_second_gallery_takes_another_port_than_the_default(tmp_path, monkeypatch):
    with open_server([tmp_path], 0) as first:
        monkeypatch.setattr("torchrl_video.gallery.server.DEFAULT_PORT", first.server_port)
        with open_server([tmp_path], None) as second:
            assert second.server_port != first.server_port


@pytest.mark.parametrize("kills_encoder", [False, True])
def test_a_killed_process_loses_no_frame(cli, run, kills_encoder):
    with start_script(TRAINER, run) as trainer:
        trainer.stdout.readline()
        assert "Recovered 0 clips" in cli("recover", run).out
        children = psutil.Process(trainer.pid).children() if kills_encoder else []
        for process in [*children, trainer]:
            process.kill()
    wait_until(lambda: "Recovered 1" in cli("recover", run).out if children else list_clips(run))
    (clip,) = list_clips(run)
    assert clip.read().float().mean((1, 2, 3)).tolist() == pytest.approx(range(0, 250, 5), abs=2)
    wait_until(lambda: not leftovers(run))


def test_a_dead_encoder_is_replaced(run):
    env = PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t", skip=1))
    env.rollout(3)
    recorder.dump()
    kill_encoder()
    env.rollout(3)
    assert steps(recorder.dump()[0].read()) == [0, 1, 2, 3]
