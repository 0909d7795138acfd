import http.client
import re
import signal
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from playwright.sync_api import expect

from test.envs import paint
from test.gallery.test_page import plays, sees
from test.helpers import record_run
from torchrl_video import log_video

pytestmark = pytest.mark.slow


@pytest.fixture
def port(run):
    run.mkdir()
    command = [sys.executable, "-m", "torchrl_video", "gallery", run, "--serve", "--port", "0"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        yield int(re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())[1])
        server.send_signal(signal.SIGINT)
        assert server.communicate(timeout=20) == ("", "")
        assert server.returncode == 130


def get(port, path, method="GET", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read(), reply.headers


def test_new_clips_arrive_without_disturbing_the_player(run, port, page):
    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.locator("#empty")).to_be_visible()
    log_video(run, "a #1 %41 é", paint(5, 0, torch.arange(20)), fps=10)
    plays(page)
    page.locator("#scrubber").fill("13")
    sees(page, (5, 0, 13))
    record_run(run)
    expect(page.locator(".card")).to_have_count(7)
    expect(page.locator("#plot")).to_be_visible()
    sees(page, (5, 0, 13))
    assert not (run / "gallery.html").exists()


def test_ranges(run, port):
    content = record_run(run, steps=[0])[0].path.read_bytes()
    get(port, "/")
    url, size = "/runs/0/videos/eval_0.mp4", len(content)
    for header, status, wanted in [
        ("", 200, content),
        ("bytes=0-", 206, content),
        ("bytes=10-19", 206, content[10:20]),
        ("bytes=-7", 206, content[-7:]),
        ("bytes=100-99999999", 206, content[100:]),
        (f"bytes={size}-", 416, b""),
        ("bytes=0-1,5-6", 200, content),
    ]:
        assert get(port, url, Range=header)[:2] == (status, wanted)
    assert get(port, url, Range="bytes=3-4")[2]["Content-Range"] == f"bytes 3-4/{size}"
    _, body, headers = get(port, url, "HEAD")
    assert (body, headers["Content-Length"], headers["Content-Type"]) == (
        b"",
        str(size),
        "video/mp4",
    )


def test_only_clips_are_served_and_only_to_this_machine(run, port, tmp_path, cli):
    import psutil

    record_run(run, steps=[0])
    for path in (tmp_path / "outside.mp4", run / "config.yaml"):
        path.write_text("private")
    (run / "videos/link_0.mp4").symlink_to(tmp_path / "outside.mp4")
    assert get(port, "/")[0] == get(port, "/runs/0/videos/eval_0.mp4")[0] == 200
    for path in (
        "config.yaml",
        "../outside.mp4",
        "%2e%2e/outside.mp4",
        "videos/link_0.mp4",
        "videos/",
    ):
        assert get(port, f"/runs/0/{path}")[0] == 404
    assert get(port, "/", Host="gallery.invalid")[0] == 403
    sockets = [s for child in psutil.Process().children() for s in child.net_connections()]
    assert {s.laddr.ip for s in sockets if s.laddr.port == port} == {"127.0.0.1"}
    assert "another --port" in cli("gallery", run, "--serve", "--port", port, code=1).err


def test_a_clip_that_arrives_in_pieces_is_updated(run, port, page, tmp_path):
    clip, _ = record_run(source := tmp_path / "source", steps=[0])
    page.goto(f"http://127.0.0.1:{port}/")
    (run / "videos").mkdir()
    (run / "videos/eval_0.mp4").hardlink_to(clip.path)
    expect(page.locator(".facts")).to_have_text("step 0")
    (source / "index").rename(run / "index")
    expect(page.locator(".facts")).to_contain_text("length 2")
    expect(page.locator(".thumbnail").first).to_have_text("file is missing")
    (source / "videos/eval_0-1.mp4").rename(run / "videos/eval_0-1.mp4")
    expect(page.locator(".thumbnail canvas")).to_have_count(2)
