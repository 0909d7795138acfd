"""What a person sees of the page. Pictures are read from screenshots."""

import io
import threading
from contextlib import contextmanager

import numpy as np
import psutil
import torch
from PIL import Image
from playwright.sync_api import expect

from test.envs import HEIGHT, WIDTH, read
from test.helpers import wait_until

expect.set_options(timeout=20_000)


def who_is_in(png):
    """The (env, episode, step) that a picture of a video shows."""
    shot = Image.open(io.BytesIO(png)).convert("RGB")
    zoom = min(shot.width / WIDTH, shot.height / HEIGHT)
    left, top = (
        max(0, side) / 2 for side in (shot.width - zoom * WIDTH, shot.height - zoom * HEIGHT)
    )
    small = shot.resize(
        (WIDTH, HEIGHT), Image.BOX, (left, top, shot.width - left, shot.height - top)
    )
    return read(torch.tensor(np.array(small)).movedim(-1, 0)[None])[0]


def sees(page, who, pane=0):
    """``who`` may leave out the step, or the episode too."""
    shows(page.locator(".pane video").nth(pane), who)


def shows(element, who):
    wait_until(lambda: (who_is_in(element.screenshot()) or ())[: len(who)] == who)


@contextmanager
def frozen_screen(page):
    """Suspends the process in which Chromium draws, as a busy machine may."""
    session = page.context.browser.new_browser_cdp_session()
    processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
    [drawing] = [psutil.Process(each["id"]) for each in processes if each["type"] == "GPU"]
    thaw = threading.Timer(5, drawing.resume)  # A page that waits for it would hang the test.
    drawing.suspend()
    thaw.start()
    try:
        yield
    finally:
        thaw.cancel()
        drawing.resume()


def cards(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.file)")


def files(clips):
    return [f"videos/{clip.path.name}" for clip in clips]


def plays(page):
    page.wait_for_function("document.querySelector('.pane video')?.currentTime > 0.15")


def places(page):
    """Of each card on the screen."""
    return page.locator(".card").evaluate_all(
        """cards => Object.fromEntries(cards.map(card => {
            const {x, y} = card.getBoundingClientRect();
            return [card.dataset.file, [Math.round(x), Math.round(y)]];
        }))"""
    )


def hover_plot(page, x, y):
    """At the left (0) or right (1) end of the plot's data, and at its bottom (0) or top (1)."""
    box = page.locator("#plot canvas").bounding_box()
    position = {"x": 50 + x * (box["width"] - 70), "y": 12 + (1 - y) * (box["height"] - 40)}
    page.locator("#plot canvas").hover(position=position)
