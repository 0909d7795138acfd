"""The page numbers the frames of other programs' files as `read_video` does."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from playwright.sync_api import expect

from test.envs import read
from test.gallery.screen import sees, who_is_in
from test.helpers import wait_until
from test.media.test_ordinary_files import counting, save
from torchrl_video import read_video, write_video
from torchrl_video.media.versions import add_stream_like

pytestmark = pytest.mark.slow

LATE = range(1000, 3000, 100)
FILES = {
    "fragmented.mp4": {"container": {"movflags": "frag_keyframe+empty_moov"}},
    "late.mp4": {"times": LATE},
    "late.webm": {"times": LATE, "codec": "libvpx-vp9"},
    "offset.mp4": {},
    "sound_first.mp4": {"times": LATE},
    "uneven.mp4": {"times": [100 * n + 430 * (n > 3) + 240 * (n > 9) for n in range(20)]},
}


def save_foreign(run, name):
    (run / "videos").mkdir(parents=True, exist_ok=True)
    count = 60 if name == "offset.mp4" else 20  # More than the browser reads ahead.
    path = save(str(run / "videos" / name), counting(count), **FILES[name])
    if name == "offset.mp4":
        remux(path, delay=1)
    elif name == "sound_first.mp4":
        remux(path, sound=3)
    return path


def remux(path, delay=0, sound=0):
    """Delay the video, or add silence from time zero, by so many seconds."""
    original = path.rename(path.with_suffix(".old"))
    with av.open(original) as source, av.open(path, "w") as output:
        video = add_stream_like(output, source.streams.video[0])
        if sound:
            audio = output.add_stream("aac", rate=8000, layout="mono")
            silence = np.zeros((1, 8000 * sound), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            output.mux(audio.encode(frame) + audio.encode())
        for packet in filter(lambda packet: packet.size, source.demux()):
            shift = int(delay / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, video
            output.mux(packet)
    original.unlink()


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    return who_is_in(download.value.path().read_bytes())


@pytest.mark.parametrize("name", FILES)
def test_the_frame_shown_and_saved_is_the_one_named(page, run, serve, name):
    expected = read(read_video(save_foreign(run, name)))
    with serve(run) as address:
        page.goto(f"{address}#clip=videos/{name}&frame=5")
        sees(page, expected[5])
        for frame in (len(expected) - 1, 0, 10, len(expected) - 1):
            page.locator("#scrubber").fill(str(frame))
            sees(page, expected[frame])
        assert saved(page) == expected[-1]
        expect(page.get_by_text("This is frame")).to_be_hidden()


def test_a_host_that_serves_only_whole_files(page, run, cli):
    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Cache-Control", "no-store")
            super().end_headers()

    (run / "videos").mkdir(parents=True)
    write_video(run / "videos/own.mp4", counting(20).movedim(-1, 1), fps=10)
    cli("gallery", run)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=run)) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{host.server_port}/gallery.html"
            page.goto(f"{address}#clip=videos/own.mp4&frame=12")
            sees(page, (0, 0, 12))
            assert saved(page) == (0, 0, 12)
        finally:
            host.shutdown()


def test_a_file_of_which_only_the_sound_plays(page, run, serve):
    (run / "videos").mkdir(parents=True)
    remux(save(str(run / "videos/old.mp4"), counting(20), codec="mpeg4"), sound=2)
    with serve(run) as address:
        page.goto(f"{address}#clip=videos/old.mp4")
        expect(page.locator(".pane")).to_contain_text("This browser cannot play")


def test_a_frame_that_the_browser_skips_is_not_passed_off(page, run, serve):
    save_foreign(run, "fragmented.mp4")  # Frame 4 is a keyframe.
    remark = page.get_by_text("This is frame 4")
    with serve(run) as address:
        page.goto(f"{address}#clip=videos/fragmented.mp4&frame=3")
        expect(remark).to_be_visible()
        page.click("#save")
        expect(page.locator("#note")).to_contain_text("nothing was saved")
        page.click("#forward")
        expect(remark).to_be_hidden()
        page.click("#back")
        expect(remark).to_be_visible()


def test_clips_that_start_at_different_times_play_in_step(page, open_gallery, run):
    save_foreign(run, "late.mp4")
    save(str(run / "videos/plain.mp4"), counting(20))
    open_gallery(run, view="#clip=videos/late.mp4&clip=videos/plain.mp4&speed=0.5")
    wait_until(lambda: 3 <= int(page.input_value("#scrubber")) <= 8)
    page.click("#play")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    for pane in range(2):
        sees(page, (0, 0, int(page.input_value("#scrubber"))), pane)
