"""An address names a clip for good."""

import pytest
from playwright.sync_api import expect

from test.cli.runs import play
from test.gallery.screen import sees
from test.helpers import record_outcomes, wait_until
from torchrl_video import Recorder, list_clips

pytestmark = pytest.mark.slow


def test_a_link_outlasts_the_dump_that_renames_its_file(page, run, address):
    with Recorder(run, "eval", per_env=True, resize=4) as recorder:
        play(recorder, "f")
        recorder.dump(step=100)
        play(recorder, "fs", 1)
        wait_until(lambda: len(list_clips(run)) == 3)
        live = list_clips(run)[1]
        page.goto(address)
        page.click(f"[data-file='videos/{live.path.name}'] .open")
        link = page.url
        assert link.endswith(f"#clip={live.id}")
        page.goto("about:blank")
        recorder.dump(step=200)
    assert not live.path.exists()
    page.goto(link)
    sees(page, (0, 1))
    expect(page.locator(".facts")).to_contain_text("step 200")
    expect(page.locator("#note")).to_be_empty()


def test_a_link_by_file_opens_and_brings_its_card_into_view(page, open_gallery, run):
    clips = record_outcomes(run, dict.fromkeys(range(20), "sf"))
    open_gallery(run, view=f"#clip=videos/{clips[1].path.name}")
    sees(page, (0, 1))
    expect(page.locator(".card.chosen")).to_be_in_viewport(ratio=0.9)
    wait_until(lambda: page.evaluate("location.hash") == f"#clip={clips[1].id}")
    page.goto(f"{page.url.partition('#')[0]}#clip={clips[30].id}")
    expect(page.locator(f"[data-file='videos/{clips[30].path.name}']")).to_be_in_viewport(ratio=0.9)
