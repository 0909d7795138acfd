import http.client
import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from playwright.sync_api import expect

from test.envs import paint
from test.gallery.screen import cards, places, plays, sees, who_is_in
from test.helpers import record_run, wait_until
from torchrl_video import log_video

pytestmark = pytest.mark.slow


def get(address, path, method="GET", **headers):
    with closing(http.client.HTTPConnection((parts := urlsplit(address)).netloc)) as connection:
        connection.request(method, parts.path.rstrip("/") + path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read(), reply.headers


def test_new_clips_arrive_without_disturbing_the_player(run, address, page):
    page.goto(address)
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


def test_ranges(run, address):
    content = record_run(run, steps=[0])[0].path.read_bytes()
    get(address, "/")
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
        assert get(address, url, Range=header)[:2] == (status, wanted)
    assert get(address, url, Range="bytes=3-4")[2]["Content-Range"] == f"bytes 3-4/{size}"
    _, body, headers = get(address, url, "HEAD")
    assert (body, headers["Content-Length"], headers["Content-Type"]) == (
        b"",
        str(size),
        "video/mp4",
    )


def test_only_clips_are_served_and_only_to_this_machine(run, address, tmp_path, cli):
    import psutil

    record_run(run, steps=[0])
    for path in (tmp_path / "outside.mp4", run / "config.yaml"):
        path.write_text("private")
    (run / "videos/link_0.mp4").symlink_to(tmp_path / "outside.mp4")
    assert get(address, "/")[0] == get(address, "/runs/0/videos/eval_0.mp4")[0] == 200
    for path in (
        "config.yaml",
        "../outside.mp4",
        "%2e%2e/outside.mp4",
        "videos/link_0.mp4",
        "videos/",
    ):
        assert get(address, f"/runs/0/{path}")[0] == 404
    assert get(address, "/", Host="gallery.invalid")[0] == 403
    port = urlsplit(address).port
    sockets = [s for child in psutil.Process().children() for s in child.net_connections()]
    assert {s.laddr.ip for s in sockets if s.laddr.port == port} == {"127.0.0.1"}
    assert "another --port" in cli("gallery", run, "--serve", "--port", port, code=1).err


def test_only_the_printed_address_opens_a_gallery(run, address, serve, tmp_path):
    record_run(run, steps=[0])
    paths = ["/", "/clips.json?after=0&server=", "/runs/0/videos/eval_0.mp4"]
    paths.append(f"{paths[-1]}?curves")
    assert [get(address, path)[0] for path in paths] == [200] * 4
    host, secret = address.rstrip("/").rsplit("/", 1)
    (other := tmp_path / "other").mkdir()
    with serve(other) as another:
        guesses = ["", secret[:-1], "0" * len(secret), another.split("/")[-2]]
    for guess in guesses:
        assert [get(f"{host}/{guess}", path)[0] for path in paths] == [403] * 4
    assert get(address, "")[2]["Location"] == f"/{secret}/"
    assert Path(os.environ["TORCHRL_VIDEO_HOME"], "gallery").stat().st_mode & 0o077 == 0


def test_a_link_that_takes_a_listed_files_place_is_not_followed(run, address, tmp_path):
    clip = record_run(run, steps=[0])[0]
    url = f"/runs/0/videos/{clip.path.name}"
    assert [get(address, path)[0] for path in ("/", url, f"{url}?curves")] == [200] * 3
    for file in (clip.path, *run.glob("index/*.rewards")):
        file.symlink_to(file.rename(tmp_path / file.name))
    assert [get(address, path)[0] for path in (url, f"{url}?curves")] == [404] * 2


def test_a_clip_that_arrives_in_pieces_is_updated(run, address, page, tmp_path):
    clip, _ = record_run(source := tmp_path / "source", steps=[0])
    page.goto(address)
    (run / "videos").mkdir()
    (run / "videos/eval_0.mp4").hardlink_to(clip.path)
    expect(page.locator(".facts")).to_have_text("step 0")
    (source / "index").rename(run / "index")
    expect(page.locator(".facts")).to_contain_text("length 2")
    expect(page.locator(".card")).to_have_count(1)
    (source / "videos/eval_0-1.mp4").rename(run / "videos/eval_0-1.mp4")
    expect(page.locator(".thumbnail canvas")).to_have_count(2)


def test_a_run_that_is_recorded_again_shows_its_new_video(run, address, page):
    page.expects_failures = True
    log_video(run, "t", paint(1, 0, torch.arange(20)), fps=10)
    page.goto(f"{address}#clip=videos/t_0.mp4&frame=7")
    sees(page, (1, 0, 7))
    shutil.rmtree(run)
    log_video(run, "t", paint(2, 0, torch.arange(20)), fps=10, caption="again")
    expect(page.locator(".caption")).to_have_text("again")
    sees(page, (2, 0, 7))
    assert cards(page) == ["videos/t_0.mp4"]


def test_the_view_outlives_the_server_and_no_clip_is_called_damaged(run, serve, page):
    page.expects_failures = True
    record_run(run, steps=range(0, 1500, 100))
    with serve(run) as address:
        page.goto(f"{address}#clip=videos/eval_100.mp4&frame=3&env=0&speed=2&order=ascending")
        sees(page, (0, 1, 3))
    expect(page.locator("#live")).to_have_text("offline")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.click("[data-file='videos/eval_1300.mp4'] .open")
    page.go_back()
    page.locator(".card").last.scroll_into_view_if_needed()
    page.click("[data-file='videos/eval_1400.mp4'] .corner")
    expect(page.locator(".stage").last).to_contain_text("cannot be reached")
    log_video(run, "more", paint(0, 0, torch.arange(3)))
    view = page.url
    with serve(run, urlsplit(address).port):
        expect(page.locator("#count")).to_have_text("15 of 31 clips")
        sees(page, (0, 1, 3))
        sees(page, (0, 14, 3), 1)
        expect(page.locator(".thumbnail:not(:has(canvas))")).to_have_count(0)
        expect(page.locator(".curve output").first).to_contain_text("return so far")
        assert page.url == view


def test_a_pause_of_the_network_heals(run, address, page):
    page.expects_failures = True
    record_run(run)
    page.goto(f"{address}#env=1")
    plays(page)
    page.context.set_offline(True)
    page.select_option("[name=env]", "0")
    page.locator(".card .open").last.click()
    expect(page.locator(".stage")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    sees(page, (0, 0))
    expect(page.locator(".thumbnail canvas")).to_have_count(3)


@pytest.mark.parametrize("size", [(1300, 850), (390, 720)])
def test_cards_stay_put_while_clips_arrive_and_panes_are_added(run, address, page, size):
    record_run(run, steps=range(20))
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto(f"{address}#clip=videos/eval_5.mp4&frame=4")
    page.evaluate("scrollBy(0, document.querySelector('#list').getBoundingClientRect().top + 300)")
    wait_until(lambda: len(places(page)) > 12)
    before = places(page)
    log_video(run, "new", paint(0, 0, torch.arange(3)))
    expect(page.locator("#news")).to_have_text("Show 1 new clip")
    page.click(f"[data-file='{next(f for f, (_, y) in before.items() if y > 0)}'] .corner")
    expect(page.locator(".pane")).to_have_count(2)
    # A page scrolls by whole pixels, and lines of text are not a whole number of them high.
    assert places(page) == {file: pytest.approx(place, abs=1) for file, place in before.items()}
    expect(page.locator("#scrubber")).to_have_value("4")
    page.click("#news")
    wait_until(lambda: cards(page)[0] == "videos/new_0.mp4")


def test_a_sweep_grows_and_an_update_holds_only_what_is_new(run, address, page):
    record_run(run / "lr1_seed0", steps=[0])
    page.goto(address)
    expect(page.locator(".card")).to_have_count(2)
    first = json.loads(get(address, "/clips.json?after=0&server=")[1])
    record_run(run / "lr1_seed1", steps=[5])
    expect(page.locator("#legend .run")).to_have_text(["seed0", "seed1"])
    later = f"/clips.json?after={len(first['clips'])}&server={first['server']}"
    assert [clip["step"] for clip in json.loads(get(address, later)[1])["clips"]] == [5, 5]


def test_the_frame_on_screen_is_saved(run, address, page):
    clip = record_run(run)[-1]
    page.goto(f"{address}#frame=4&clip=videos/{clip.path.name}")
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "eval_200-1_frame4.png"
    assert who_is_in(download.value.path().read_bytes()) == (1, 2, 4)
