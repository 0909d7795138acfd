"""A view is an address, and it fits any screen."""

import shlex

import pytest
import torch
from playwright.sync_api import expect

from test.envs import paint
from test.gallery.screen import cards, files, frozen_screen, plays, sees, shows, who_is_in
from test.helpers import record_outcomes, record_run, wait_until
from torchrl_video import log_video

pytestmark = pytest.mark.slow


def test_reload_back_and_a_pasted_link_give_the_same_view(page, open_gallery, run):
    clips = record_run(run)
    open_gallery(run)
    page.select_option("[name=env]", "0")
    page.locator("[name=min-step]").press_sequentially("100")
    page.select_option("[name=sort]", "length")
    page.select_option("[name=order]", "ascending")
    page.select_option("#measure", "length")
    page.locator(".card .open").first.click()
    page.locator(".card .open").last.click(modifiers=["Shift"])
    page.select_option("#speed", "0.5")
    page.locator("#scrubber").fill("3")
    wait_until(lambda: page.evaluate("/frame=3.*speed/.test(location.hash)"))

    def is_as_it_was(tab):
        sees(tab, (0, 1, 3))
        sees(tab, (0, 2, 3), 1)
        assert cards(tab) == files([clips[2], clips[4]])
        boxes = ("[name=env]", "[name=min-step]", "[name=sort]", "#measure", "#speed")
        assert [tab.input_value(box) for box in boxes] == ["0", "100", "length", "length", "0.5"]

    address = page.url
    page.reload()
    is_as_it_was(page)
    page.goto("about:blank")
    page.go_back()
    is_as_it_was(page)
    page.click("#clear")
    page.go_back()
    is_as_it_was(page)
    for _ in range(6):  # Typing is one step.
        page.go_back()
    expect(page.locator("#count")).to_have_text("3 of 6 clips")
    expect(page.locator("[name=min-step]")).to_have_value("")
    page.goto(address)
    is_as_it_was(page)


def test_a_busy_screen_ends_on_the_frame_that_the_counter_names(page, open_gallery, run):
    record_run(run)
    open_gallery(run, view="#frame=1")
    sees(page, (1, 2, 1))
    with frozen_screen(page):
        for _ in range(3):
            page.evaluate("document.getElementById('forward').click()")
            wait_until(lambda: page.evaluate("!document.querySelector('video').seeking"))
    expect(page.locator("#position")).to_have_text("4 / 9")
    sees(page, (1, 2, 4))


def test_an_address_that_does_not_fit_says_so(page, open_gallery, run):
    record_run(run)
    open_gallery(run, view="#clip=gone.mp4&tag=other&speed=x&frame=x&min-info.x=1&plot=y&sort=z")
    expect(page.locator("#note")).to_have_text("This gallery has no gone.mp4.")
    expect(page.locator("[name=tag]")).to_have_value("other")
    expect(page.locator("#count")).to_have_text("0 of 6 clips")
    page.click("#clear")
    expect(page.locator("#count")).to_have_text("6 clips")


def test_search_and_numbers_as_the_page_prints_them(page, open_gallery, run):
    clips = record_outcomes(run, {200: "sf", 200_000: "sf", 1_500_000: "s"})
    open_gallery(run, view="#order=ascending")
    for box, text, wanted in [
        ("search", "eval_200000-1.mp4", [3]),
        ("search", "Episode 2", [2]),
        ("search", "ep 1 push", [1]),
        ("min-step", "200K", [2, 3, 4]),
        ("max-step", "200,000", [0, 1, 2, 3]),
        ("min-step", "1.5m", [4]),
        ("min-step", "2e5", [2, 3, 4]),
        ("max-info.gap", "0.3", [1, 3]),
        ("max-step", "1,5", [0, 1, 2, 3, 4]),
    ]:
        page.click("#clear")
        page.fill(f"[name='{box}']", text)
        assert cards(page) == files(clips[n] for n in wanted)
        assert page.is_visible("#not-a-number") == (text == "1,5")


@pytest.mark.parametrize("size", [(1300, 850), (390, 720)])
def test_enter_plays_a_card_and_space_pauses_it(page, open_gallery, run, size):
    record_run(run, steps=range(8), stretch=4)
    page.set_viewport_size({"width": size[0], "height": size[1]})
    open_gallery(run)
    file = cards(page)[1]
    page.focus(f"[data-file='{file}'] .open")
    page.keyboard.press("Enter")
    plays(page)
    page.keyboard.press(" ")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    assert int(page.input_value("#scrubber")) > 0
    expect(page.locator(f"[data-file='{file}'] .open")).to_be_focused()


@pytest.mark.parametrize("size", [(390, 720), (844, 390), (1280, 800)])
def test_nothing_is_cut_off(page, open_gallery, tmp_path, size):
    for seed in range(2):
        record_outcomes(tmp_path / f"ppo_cartpole_lr3e-4_seed{seed}", {20_000_000: "sf"})
    page.set_viewport_size({"width": size[0], "height": size[1]})
    open_gallery(tmp_path, view="#min-step=20000000")
    for part in (".stage", "#transport", ".facts"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    page.click("#across-runs")
    cut = page.locator("html, input, .facts, .run .line, .card .line").evaluate_all(
        "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML)"
    )
    assert cut == []


def test_the_commands_on_the_page_make_what_it_shows(page, open_gallery, cli, tmp_path):
    run = tmp_path / "it's a run"
    record_run(run)
    log_video(run, "-odd $tag", paint(3, 0, torch.arange(9)), fps=10)
    open_gallery(run)
    page.click("#show-commands")
    page.locator("#scrubber").fill("5")
    alone = page.locator("#commands dd").all_text_contents()
    page.locator(".card .open").last.click(modifiers=["Shift"])
    side_by_side = page.locator("#commands dd").nth(2).text_content()
    for line in [*alone, side_by_side]:
        program, *arguments = shlex.split(line)
        assert program == "torchrl-video"
        cli(*arguments)
    with open("frame.png", "rb") as file:
        assert who_is_in(file.read()) == (3, 0, 5)


# On a busy machine, Chromium now and then ends a seek before it has the frame. This always does.
EARLY_SEEKED = """
const time = Object.getOwnPropertyDescriptor(HTMLMediaElement.prototype, "currentTime");
Object.defineProperty(HTMLMediaElement.prototype, "currentTime", {...time, set(value) {
    if (this.isConnected) return time.set.call(this, value);
    setTimeout(() => time.set.call(this, value), 200);
    queueMicrotask(() => this.dispatchEvent(new Event("seeked")));
}});
"""


@pytest.mark.parametrize("script", ["", EARLY_SEEKED], ids=["calm", "busy"])
def test_a_page_on_disk_saves_a_frame_once_its_file_is_chosen(page, open_gallery, run, script):
    clip = record_run(run)[-1]
    page.add_init_script(script)
    open_gallery(run)
    page.locator("#scrubber").fill("4")
    page.click("#save")
    with page.expect_file_chooser() as chooser:
        page.click("#note button")
    with page.expect_download() as download:
        chooser.value.set_files(clip.path)
    assert who_is_in(download.value.path().read_bytes()) == (1, 2, 4)
    thumbnail = page.locator(f"[data-file='videos/{clip.path.name}'] canvas")
    shows(thumbnail, (1, 2))
