"""The page numbers the frames of other programs' files as `read_video` does."""

import pytest
from playwright.sync_api import expect

from test.envs import read
from test.gallery.screen import sees, who_is_in
from test.helpers import wait_until
from test.media.test_ordinary_files import counting, save
from torchrl_video import read_video

pytestmark = pytest.mark.slow

LATE = range(1000, 3000, 100)
FILES = {
    "fragmented.mp4": {"container": {"movflags": "frag_keyframe+empty_moov"}},
    "late.mp4": {"times": LATE},
    "late.webm": {"times": LATE, "codec": "libvpx-vp9"},
    "uneven.mp4": {"times": [100 * n + 430 * (n > 3) + 240 * (n > 9) for n in range(20)]},
}


def save_foreign(run, name):
    (run / "videos").mkdir(parents=True, exist_ok=True)
    return save(str(run / "videos" / name), counting(20), **FILES[name])


@pytest.mark.parametrize("name", FILES)
def test_the_frame_shown_and_saved_is_the_one_named(page, run, serve, name):
    expected = read(read_video(save_foreign(run, name)))
    with serve(run) as port:
        page.goto(f"http://127.0.0.1:{port}/#clip=videos/{name}&frame=5")
        sees(page, expected[5])
        for frame in (len(expected) - 1, 0, 10):
            page.locator("#scrubber").fill(str(frame))
            sees(page, expected[frame])
        with page.expect_download() as download:
            page.click("#save")
        assert who_is_in(download.value.path().read_bytes()) == expected[10]


def test_a_frame_that_the_browser_skips_is_not_passed_off(page, run, serve):
    save_foreign(run, "fragmented.mp4")  # Frame 4 is a keyframe.
    remark = page.get_by_text("This is frame 4")
    with serve(run) as port:
        page.goto(f"http://127.0.0.1:{port}/#clip=videos/fragmented.mp4&frame=3")
        expect(remark).to_be_visible()
        page.click("#save")
        expect(page.locator("#note")).to_contain_text("nothing was saved")
        page.click("#forward")
        expect(remark).to_be_hidden()


def test_clips_that_start_at_different_times_play_in_step(page, open_gallery, run):
    save_foreign(run, "late.mp4")
    save(str(run / "videos/plain.mp4"), counting(20))
    open_gallery(run, view="#clip=videos/late.mp4&clip=videos/plain.mp4&speed=0.5")
    wait_until(lambda: 3 <= int(page.input_value("#scrubber")) <= 8)
    page.click("#play")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    for pane in range(2):
        sees(page, (0, 0, int(page.input_value("#scrubber"))), pane)
