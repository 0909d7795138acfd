import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from test.envs import paint
from test.gallery.screen import hover_plot, sees
from test.helpers import record_outcomes
from test.labels.runs import fixture, store
from torchrl_video import EpisodeDataset, EpisodeWriter, label, list_clips, summarize, write_video

pytestmark = pytest.mark.slow


def press(page, key, button, is_set=True):
    page.keyboard.press(key)
    expect(page.locator(button)).to_have_attribute("aria-pressed", str(is_set).lower())


def test_keys_label_the_clip_and_the_plot_follows(run, serve, page):
    record_outcomes(run, {100: "ffff", 200: "ffff"})
    with serve(run) as address:
        page.goto(f"{address}#success=failure&clip=videos/eval_200-3.mp4")
        press(page, "x", "#discard")
        expect(page.locator(".pane .discarded")).to_be_visible()
        page.keyboard.press("n")
        sees(page, (0, 2))
        press(page, "g", "#good")
        page.keyboard.press("n")  # The filter has dropped it, and the next is still its neighbour.
        sees(page, (0, 1))
        press(page, "b", "#bad")
        press(page, "b", "#bad", False)
        page.keyboard.type("xx")  # The second comes before the server has told of the first.
        page.keyboard.press("t")
        page.keyboard.type("<b>go  big x</b>\n")
        expect(page.locator(".pane .info")).to_contain_text("<b>go  big x</b>")
        clips = list_clips(run)[5:]
        assert [clip._labels for clip in clips] == [
            {"task": "<b>go  big x</b>"},
            {"success": True},
            {"discard": True},
        ]
        row = summarize(run)[-1]
        assert (row["episodes"], row["success_rate"]) == (3, 1 / 3)
        page.goto(address)
        hover_plot(page, 1, 1 / 3)
        expect(page.locator("#tooltip")).to_contain_text("33")
        expect(page.locator("#tooltip")).to_contain_text("3 episodes")
        clips[0].path.unlink()
        expect(page.locator(".card")).to_have_count(7)
        expect(page.locator("#problems")).to_be_hidden()
    page.expects_failures = True
    page.keyboard.press("g")
    expect(page.locator("#note")).to_contain_text("was not saved")


@pytest.mark.parametrize("kind", ["stored", "released", "foreign"])
def test_whatever_plays_can_be_labelled(run, serve, page, cli, kind):
    if kind == "stored":
        store(run, "ss")
    elif kind == "released":
        fixture("v2/dataset", run)
    else:
        run.mkdir()
        for n in range(2):
            write_video(run / f"rl-video-episode-{n}.mp4", paint(0, n, 0)[None])
    with serve(run) as address:
        page.goto(address)
        press(page, "x", "#discard")
    listed = json.loads(cli("ls", run, "--json").out)
    assert sorted(own["standing"] == "discarded" for own in listed) == [False, True]
    assert kind == "foreign" or len(EpisodeDataset(run)) == 1


def test_a_page_on_disk_shows_labels_and_takes_none(run, page, open_gallery):
    label(record_outcomes(run, {100: "f"}), success=True)
    open_gallery(run)
    expect(page.locator(".pane .success")).to_be_visible()
    expect(page.locator("#labels")).to_be_hidden()
    page.keyboard.press("b")
    expect(page.locator("#note")).to_contain_text("--serve")


def test_writes_need_the_secret_and_a_listed_clip(run, serve):
    [clip] = record_outcomes(run, {100: "f"})
    good = {"run": str(run), "clip": clip.id, "fields": {"success": True}}

    def post(path, body, **headers):
        with closing(http.client.HTTPConnection(parts.netloc)) as connection:
            connection.request("POST", path, json.dumps(body), headers)
            return connection.getresponse().status

    with serve(run) as address:
        path = (parts := urlsplit(address)).path + "labels"
        assert post("/labels", good) == post(f"/{'0' * 32}/labels", good) == 403
        assert post(path, good, Host="example.org") == 403
        for wrong in (
            {"run": str(run.parent)},
            {"clip": "x"},
            {"fields": {"success": 2}},
            {"fields": 1},
        ):
            assert post(path, good | wrong) == 400
        assert post(path, []) == 400
        assert not [*run.parent.rglob("labels")]
        assert post(path, good) == 200
    assert list_clips(run)[0].success


def test_the_next_clip_is_no_other_camera_of_the_same_episode(run, serve, page):
    with EpisodeWriter(run, fps=10) as writer:
        for n in range(3):
            writer.reset(seen := {"top": paint(0, n, 0), "wrist": paint(1, n, 0)})
            writer.step(0, seen, 1, True)
    with serve(run) as address:
        page.goto(address)
        page.locator(".card .open").first.click()
        for _ in range(3):
            expect(page.locator("#bad")).to_have_attribute("aria-pressed", "false")
            press(page, "b", "#bad")
            page.keyboard.press("n")
        expect(page.locator("#count")).to_have_text("6 clips, 3 failures")
    assert [episode.success for episode in EpisodeDataset(run).episodes] == [False] * 3
