import io
import shlex
import signal

import psutil
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from test.envs import WIDTH, paint
from test.gallery.screen import plays, sees, who_is_in
from test.helpers import record_run
from torchrl_video import CSVLogger, list_clips, log_video

pytestmark = pytest.mark.slow


def film(run, env, frames=8, fps=10, tag="eval"):
    log_video(run, tag, paint(env, 0, torch.arange(frames)), fps=fps, step=0)
    return list_clips(run)[-1].path


def side_by_side(page):
    page.locator(".card .open").last.click()
    page.locator(".card .corner").first.click()
    expect(page.locator(".pane")).to_have_count(2)


def choose(page, file):
    with page.expect_file_chooser() as chooser:
        page.click("#note button")
    chooser.value.set_files(file)


def test_save_frame_from_disk_takes_only_each_panes_own_file(page, open_gallery, run):
    files = [film(run / name, env) for env, name in enumerate("ab")]
    open_gallery(run)
    side_by_side(page)
    page.locator("#scrubber").fill("2")
    page.click("#save")
    choose(page, files[0])
    expect(page.locator("#note")).to_contain_text("Choose b/videos/eval_0.mp4")
    choose(page, files[0])
    expect(page.locator("#note")).to_contain_text("not b/videos/eval_0.mp4, so nothing was saved")
    page.locator("#scrubber").fill("5")
    with page.expect_download() as download:
        choose(page, files[1])
    picture, shown = Image.open(download.value.path()), []
    for left in (0, WIDTH + 4):
        picture.crop((left, 0, left + WIDTH, picture.height)).save(half := io.BytesIO(), "png")
        shown.append(who_is_in(half.getvalue()))
    assert shown == [(0, 0, 5), (1, 0, 5)]


@pytest.mark.parametrize(("format", "why"), [("gif", "is a GIF"), ("pt", "shows no picture")])
def test_save_frame_saves_all_panes_or_none(page, open_gallery, run, format, why):
    film(run, 0)
    CSVLogger(run.name, run.parent, video_format=format).log_video(
        "b", paint(1, 0, torch.arange(8)).movedim(-1, 1)[None]
    )
    open_gallery(run)
    side_by_side(page)
    page.click("#save")
    expect(page.locator("#note")).to_contain_text(f"b_0.{format} {why}")
    expect(page.locator("#note")).to_contain_text("nothing was saved")


def test_the_copied_command_gives_the_frames_on_screen(page, open_gallery, run, cli):
    run = run / "two  spaces"
    film(run, 0, 12, 30, "a  b"), film(run, 1, 50, 10, "a  b")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    open_gallery(run)
    side_by_side(page)
    page.click("#show-commands")
    for place, frames in ((121, (11, 40)), (8, (8, 2))):
        page.locator("#scrubber").fill(str(place))
        sees(page, (1, 0, frames[1]), 1)
        page.get_by_role("button", name="Copy").first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == page.locator("#commands dd").first.inner_text()
        cli(*shlex.split(copied)[1:], "--force")
        picture = Image.open("frame.png")
        for env, top in enumerate((0, picture.height // 2 + 1)):
            box = (0, top, WIDTH, top + picture.height // 2 - 1)
            picture.crop(box).save(row := io.BytesIO(), "png")
            assert who_is_in(row.getvalue()) == (env, 0, frames[env])


def test_long_names_show_their_seed(page, open_gallery, run):
    for n in range(6):
        film(run / str(n), n)
        (run / f"{n}/.hydra").mkdir()
        long = [f"algorithm.optimizer.{name}=value_{n // 3}" for name in ("rate", "decay", "kind")]
        (run / f"{n}/.hydra/overrides.yaml").write_text(str([f"seed={n % 3}", *long]))
    open_gallery(run)
    is_seed_in_view = """name => {
        const text = name.querySelector("bdi").firstChild, range = new Range();
        range.setStart(text, text.data.indexOf("seed="));
        range.setEnd(text, text.data.indexOf("seed=") + 6);
        const seed = range.getBoundingClientRect();
        const box = name.querySelector(".tail").getBoundingClientRect();
        return seed.left >= box.left - 1 && seed.right <= box.right + 1;
    }"""
    for count in range(2, 7):
        page.locator(".card:not(.chosen) .corner").first.click()
        expect(names := page.locator(".pane .run")).to_have_count(count)
        assert all(name.evaluate(is_seed_in_view) for name in names.all())


def test_space_after_enter_plays_and_dark_stays(page, open_gallery, run):
    record_run(run, steps=[0], stretch=10)
    open_gallery(run)
    plays(page)
    page.locator(".card:not(.chosen) .corner").press("Enter")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    expect(page.locator(".pane")).to_have_count(2)
    for theme in ("dark", "light"):
        page.click("#theme")
        page.reload()
        expect(page.locator("html")).to_have_attribute("data-theme", theme)


def test_a_hung_server_is_not_live(page, run, address):
    page.goto(address)
    expect(page.locator("#live")).to_have_text("live")
    [server] = [child for child in psutil.Process().children() if str(run) in child.cmdline()]
    server.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#live")).to_have_text("no answer")
    finally:
        server.send_signal(signal.SIGCONT)
    expect(page.locator("#live")).to_have_text("live")


def test_a_finger_on_a_curve_scrolls_taps_or_drags(page, open_gallery, run):
    record_run(run, steps=[0], stretch=10)
    page.set_viewport_size({"width": 390, "height": 700})
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    open_gallery(run)
    page.locator("#scrubber").fill("3")
    expect(page.locator(".curve output")).to_contain_text("reward")

    def touch(share, across, down):
        box = page.locator(".curve .canvas-box").bounding_box()
        x, y = box["x"] + share * box["width"], box["y"] + 28
        for n in range(9 if across or down else 1):
            point = {"x": x + n * across / 8, "y": y + n * down / 8}
            kind = "touchMove" if n else "touchStart"
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    last = int(page.get_attribute("#scrubber", "max"))
    touch(0.5, 0, 0)
    expect(page.locator("#scrubber")).to_have_value(str(last // 2))
    touch(0.5, 175, 0)
    expect(page.locator("#scrubber")).to_have_value(str(last))
    touch(0.2, 12, -120)
    page.wait_for_function("scrollY > 0")
    expect(page.locator("#scrubber")).to_have_value(str(last))
