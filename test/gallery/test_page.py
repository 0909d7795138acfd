"""The page on disk, in a real browser."""

import io
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from test.envs import WIDTH, paint, reward_of
from test.gallery.screen import cards, files, plays, sees
from test.helpers import record_run
from torchrl_video import CSVLogger, list_clips, log_video
from torchrl_video.runs.index import add_to_index

pytestmark = pytest.mark.slow


def test_a_copied_page_plays_steps_and_seeks(page, cli, run, tmp_path):
    record_run(run)
    cli("gallery", run)
    moved = shutil.move(run, tmp_path / "a copy #1")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((moved / "gallery.html").as_uri())
    plays(page)
    expect(page.locator(".facts")).to_contain_text("step 200 · return 33.75 · length 9 · env 1")
    page.keyboard.press("0")
    sees(page, (1, 2, 0))
    for key, step in (
        ("ArrowRight", 1),
        ("ArrowRight", 2),
        ("ArrowLeft", 1),
        ("Shift+ArrowRight", 9),
    ):
        page.keyboard.press(key)
        sees(page, (1, 2, step))
    page.locator("#scrubber").fill("6")
    page.click("#back")
    sees(page, (1, 2, 5))
    so_far = sum(reward_of(1, 2, step) for step in range(1, 6))
    expect(page.locator(".curve output")).to_have_text(
        f"reward {reward_of(1, 2, 5):g}return so far {so_far:g}"
    )
    page.locator(".curve .canvas-box").click(position={"x": 3, "y": 20})
    sees(page, (1, 2, 0))
    expect(page.locator(".pane video")).to_have_css("image-rendering", "pixelated")
    page.keyboard.press("+")
    page.keyboard.press(" ")
    page.wait_for_function("document.querySelector('video').playbackRate === 2")
    plays(page)
    page.keyboard.press("n")
    expect(page.locator(".facts")).to_contain_text("length 8 · env 0")
    assert all(url.startswith((moved.as_uri(), "data:")) for url in requests)


def test_filters_and_sorting(page, open_gallery, run):
    clips = record_run(run)
    log_video(run, "other", paint(0, 0, torch.arange(3)), step=150, caption="A Cat")
    other = list_clips(run)[-1]
    open_gallery(run)
    assert cards(page) == files([other, *reversed(clips)])
    for choices, passes in [
        ({"tag": "other"}, lambda clip: clip.tag == "other"),
        ({"env": "0"}, lambda clip: clip.env_index == 0),
        ({"outcome": "terminated"}, lambda clip: clip.terminated),
        ({"search": "cat"}, lambda clip: clip.caption),
        ({"min-step": "100", "max-step": "150"}, lambda clip: 100 <= clip.step <= 150),
        ({"min-return": "1.3"}, lambda clip: (clip.episode_return or 0) >= 1.3),
        ({"max-length": "5", "env": "1"}, lambda clip: clip.episode_length == 3),
    ]:
        for name, value in choices.items():
            field = page.locator(f"[name={name}]")
            field.select_option(value) if name in ("tag", "env", "outcome") else field.fill(value)
        wanted = [clip for clip in [other, *reversed(clips)] if passes(clip)]
        assert 0 < len(wanted) < 7
        assert cards(page) == files(wanted)
        page.click("#clear")
        expect(page.locator("#count")).to_have_text("7 clips")
    page.select_option("[name=order]", "ascending")
    for name, field in (
        ("return", "episode_return"),
        ("length", "episode_length"),
        ("env", "env_index"),
    ):
        page.select_option("[name=sort]", name)
        assert cards(page) == files([*sorted(clips, key=lambda c: getattr(c, field)), other])


def test_a_click_on_a_point_plays_its_episode(page, open_gallery, run):
    best = max(record_run(run), key=lambda clip: clip.episode_return)
    assert (best.step, best.env_index) == (200, 1)
    record_run(run, steps=[0], tag="newest")
    open_gallery(run)
    plot = page.locator("#plot canvas")
    top_right = {"x": plot.bounding_box()["width"] - 20, "y": 12}
    plot.hover(position=top_right)
    expect(page.locator("#tooltip")).to_contain_text(f"step 200 · return {best.episode_return:g}")
    plot.click(position=top_right)
    plays(page)
    sees(page, (1, 2))


def test_clips_side_by_side_keep_in_step(page, open_gallery, tmp_path):
    runs = [tmp_path / name / "run" for name in ("a", "b")]
    record_run(runs[0], steps=[0, 90], stretch=5)
    clips = record_run(runs[1], stretch=5)
    open_gallery(*runs)
    page.click("#across-runs")
    expect(page.locator(".heading .run")).to_have_text(["a", "b"])
    expect(page.locator(".facts")).to_contain_text(["step 90", "step 100"])
    page.locator(".card .open").first.click()
    page.click("#across-steps")
    expect(page.locator(".facts")).to_contain_text(["step 0", "step 100", "step 200"])
    page.wait_for_function(
        """() => {
            const [, b, c] = [...document.querySelectorAll('.pane video')].map(v => v.currentTime);
            return b > 1 && b < 2.4 && Math.abs(b - c) < 0.1;
        }"""
    )
    page.locator("#scrubber").fill("20")
    for pane in range(3):
        clip = max(clips[2 * pane : 2 * pane + 2], key=lambda clip: clip.episode_return)
        sees(page, (clip.env_index, pane, min(20, clip.episode_length)), pane)
    page.locator(".pane .corner").first.click()
    page.locator(".card .open").last.click(modifiers=["Shift"])
    expect(page.locator(".facts")).to_contain_text(["step 100", "step 200", "step 0"])


def test_clips_of_other_rates_step_by_the_fastest(page, open_gallery, run):
    log_video(run, "still", paint(2, 0, torch.arange(1)))
    log_video(run, "fast", paint(1, 0, torch.arange(30)), fps=10)
    log_video(run, "slow", paint(0, 0, torch.arange(4)), fps=1)
    (index,) = run.glob("index/*.jsonl")
    index.write_text(index.read_text().replace('"episode_return": null', '"episode_return": "nan"'))
    open_gallery(run)
    page.locator(".card .open").nth(1).click(modifiers=["Shift"])
    for key in ("0", "Shift+ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    sees(page, (0, 0, 1), 0)
    sees(page, (1, 0, 11), 1)
    page.keyboard.press("n")
    expect(page.locator(".facts")).to_have_text("step 0 · return NaN")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")


TEXTS = [
    "</script><img src=x onerror=console.error(1)>",
    "\"double\" 'single' `back` &amp; $data ${x} <!--",
    "a#b 100% c%20d ?e=f+g",
    "評価/مرحبا/é 🙂",
    "javascript:x/..",
]


@pytest.mark.parametrize("text", TEXTS)
def test_any_tag_or_caption_is_text_and_its_clip_plays(page, open_gallery, tmp_path, text):
    run = tmp_path / "<b> & run #%41"
    log_video(run, text, paint(3, 0, torch.arange(20)), caption=text, fps=10)
    open_gallery(run)
    plays(page)
    sees(page, (3,))
    assert page.locator(".heading a, .caption, .name bdi").all_text_contents() == [text] * 3
    assert page.title() == run.name
    page.select_option("[name=tag]", text)
    expect(page.locator(".thumbnail canvas")).to_have_count(1)


def test_an_empty_folder_says_so(page, open_gallery, run):
    run.mkdir()
    open_gallery(run)
    expect(page.locator("#empty")).to_be_visible()
    page.keyboard.press(" ")
    expect(page.locator("main")).to_be_hidden()


def test_damage_is_explained_and_the_rest_plays(page, cli, run):
    clips = record_run(run)
    clips[0].path.unlink()
    clips[1].path.write_bytes(b"no video")
    (index,) = run.glob("index/*.jsonl")
    index.write_bytes(index.read_bytes()[:-40])
    os.truncate(index.with_suffix(".rewards"), 60)
    CSVLogger(run.name, run.parent).log_video("raw", torch.zeros(1, 2, 3, 8, 8))
    messages = cli("gallery", run).err
    page.goto((run / "gallery.html").as_uri())
    page.click("#problems summary")
    for words in ("Line 6 of", "reward curves"):
        assert words in messages
        expect(page.locator("#problems")).to_contain_text(words)
    assert str(run.parent) not in (run / "gallery.html").read_text()
    plays(page)
    sees(page, (1, 2))  # The clip whose entry is torn.
    assert len(cards(page)) == 6
    for file, words in zip(
        [*files(clips[1:2]), "videos/raw_0.pt"],
        ["cannot play", "torchrl-video convert"],
        strict=True,
    ):
        page.click(f"[data-file='{file}'] .open")
        expect(page.locator(".stage")).to_contain_text(words)
        expect(page.locator("#play")).to_be_disabled()


@pytest.mark.parametrize("format", ["webm", "gif"])
def test_other_formats(page, open_gallery, run, format):
    logger = CSVLogger(run.name, run.parent, video_format=format, video_fps=10)
    logger.log_video("t", paint(0, 0, torch.arange(20)).movedim(-1, 1)[None])
    open_gallery(run)
    expect(page.locator(".thumbnail canvas")).to_have_count(1)
    if format == "webm":
        plays(page)
    else:
        page.wait_for_function(f"document.querySelector('.stage img').naturalWidth === {WIDTH}")


def test_of_5000_clips_only_those_in_view_are_loaded(page, open_gallery, run):
    (model, _) = record_run(run, steps=[0])
    for step in range(1, 4999):
        os.link(model.path, path := model.path.with_name(f"many_{step}.mp4"))
        add_to_index(run, replace(model, path=path, step=step))
    requested = set()
    page.on("request", lambda request: requested.add(request.url))
    open_gallery(run)
    expect(page.locator("#count")).to_have_text("5,000 clips")
    halts = page.evaluate(  # Where a slow machine halts, the rows in view are rightly loaded.
        """async () => {
            let halts = 0;
            for (let i = 1; i <= 100; i++) {
                const start = performance.now();
                scrollTo(0, document.body.scrollHeight * i / 100);
                await new Promise(requestAnimationFrame);
                halts += performance.now() - start > 100;
            }
            return halts;
        }"""
    )
    expect(page.locator(f"[data-file='videos/{model.path.name}'] canvas")).to_be_in_viewport()
    assert len(cards(page)) < 40
    assert 10 < len(requested) < 200 + 20 * halts


def test_themes_and_a_phone(page, open_gallery, run):
    record_run(run, tag="a_very_long_tag_" * 8)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 740})
    open_gallery(run)
    page.click("#across-steps")

    def brightness():
        return np.array(Image.open(io.BytesIO(page.screenshot())).convert("L"))[:, 2].mean()

    assert brightness() < 40
    page.click("#theme")
    assert brightness() > 220
    boxes = page.locator("button, select, input, canvas, .card").evaluate_all(
        "all => JSON.stringify(all.map(element => element.getBoundingClientRect()))"
    )
    assert all(0 <= box["left"] <= box["right"] <= 360 for box in json.loads(boxes))
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
