"""Stored episodes are listed and played like clips."""

import json
import pickle
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from test.envs import paint, read
from test.gallery.screen import cards, sees
from torchrl_video import EpisodeDataset, EpisodeWriter, read_video, summarize
from torchrl_video.gallery.catalogue import Catalogue


def cameras(episode, step):
    return {name: paint(n, episode, step).numpy() for n, name in enumerate(("top", "wrist"))}


def store(run, observe=cameras, lengths=(3, 5)):
    """Step t has the action (t, -t) and the reward t."""
    with EpisodeWriter(run, fps=10) as writer:
        for episode, length in enumerate(lengths):
            writer.reset(observe(episode, 0))
            for t in range(1, length + 1):
                writer.step(np.float32([t, -t]), observe(episode, t), t, t == length, False)
    return run


def store_with_filler(run):
    with EpisodeWriter(run, fps=10, num_envs=1, autoreset="same_step") as writer:
        writer.reset(paint(0, 0, [0]).numpy())
        for t, shown in enumerate([(0, [1]), (0, [2]), (1, [0])]):
            flags = np.array([t == 2]), np.array([False])
            writer.step(np.zeros(1), paint(0, *shown).numpy(), np.ones(1), *flags)
    return run


def listed(cli, *arguments):
    return json.loads(cli("ls", *arguments, "--json").out)


def test_ls_and_strip_take_each_camera(cli, run):
    clips = listed(cli, store(run))
    assert [(c["tag"], c["episode"], c["episode_return"], c["standing"]) for c in clips] == [
        (f"episode/{camera}", episode, earned, "counted")
        for episode, earned in enumerate([6, 15])
        for camera in ("top", "wrist")
    ]
    cli("strip", run, "--tag", "episode/wrist", "--pick", "best", "--at", 2, "--no-labels")
    assert read(read_video(run / "strip.png")) == [(1, 1, 2)]
    cli("reel", run)
    assert len(listed(cli, run)) == 4


@pytest.mark.filterwarnings("ignore")
def test_a_filler_is_never_shown(cli, run):
    clip = EpisodeDataset(store_with_filler(run)).episodes[0]
    real = [(0, 0, step) for step in range(3)]
    assert len(read_video(clip.path)) == 4
    assert read(pickle.loads(pickle.dumps(clip)).read()) == real
    assert clip.num_frames == listed(cli, run)[0]["num_frames"] == 3
    cli("gallery", run)
    assert read(read_video(next(run.glob("gallery_files/*/episodes/*/*.mp4")))) == real
    cli("convert", clip.path, "a.mp4")
    assert read(read_video("a.mp4")) == real


def test_frames_that_are_stacked_on_the_channels_lie_side_by_side(run):
    def stack(episode, step):
        return torch.cat([paint(n, episode, step) for n in range(3)], -1).numpy()

    frames = EpisodeDataset(store(run, stack)).episodes[0].read()
    tiles = [read(tile) for row in frames.chunk(2, -2) for tile in row.chunk(2, -1)]
    assert tiles == [*([(n, 0, step) for step in range(4)] for n in range(3)), [None] * 4]


def test_a_damaged_episode_is_named_and_copies_go_with_their_episodes(cli, run):
    cli("gallery", store(run, lengths=(2, 2, 2, 2)))
    first, second, third, _ = sorted(run.glob("episodes/[0-9]*"))
    shutil.rmtree(first)
    (second / "episode.json").write_text("{")
    (third / "rows.bin").write_bytes(b"")
    done = cli("gallery", run)
    assert "4 clips" in done.out
    assert str(second) in done.err
    assert str(third) in done.err
    assert len(list(run.glob("gallery_files/*/episodes/*"))) == 2


def test_copies_are_neither_written_nor_deleted_through_a_link(cli, run, tmp_path):
    cli("gallery", store(run))
    (copies,) = run.glob("gallery_files/*/episodes")
    shutil.rmtree(copies)
    (other := tmp_path / "other/1-a/images-0.mp4").parent.mkdir(parents=True)
    other.touch()
    copies.symlink_to(other.parent.parent)
    assert "is a link" in cli("gallery", run).err
    assert list(tmp_path.glob("other/*/*")) == [other]


def test_a_running_episode_is_listed_once(run):
    with EpisodeWriter(run, fps=10) as writer:
        writer.reset(cameras(0, 0)["top"])
        catalogue = Catalogue([run])
        for t in (1, 2):
            writer.step(0, cameras(0, t)["top"], 1, False, False)
            writer.dump()
            catalogue.refresh()
            assert [listed.clip.num_frames for listed in catalogue.files.values()] == [t + 1]
            assert len(next(iter(catalogue.files.values())).clip.read()) == t + 1


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_the_datasets_of_earlier_releases(cli, run, version):
    fixtures = Path(__file__).parents[1] / "fixtures" / version
    for folder in {file.parents[2] for file in fixtures.glob("**/episodes/[0-9]*/episode.json")}:
        shutil.copytree(folder, copy := run / folder.name)
        ids = {clip.id for clip in EpisodeDataset(copy).episodes}
        assert ids <= {clip["id"] for clip in listed(cli, copy)}
        assert "damaged" not in cli("gallery", copy).err
    assert run.exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, True])
def test_the_page_plays_each_camera_with_actions_and_rewards(page, cli, serve, run, is_served):
    store(run)
    if not is_served:
        cli("gallery", run)
    with serve(run) if is_served else nullcontext((run / "gallery.html").as_uri()) as address:
        page.goto(address + "#frame=2")
        sees(page, (1, 1, 2))
        assert len(cards(page)) == 4
        last = summarize(run)[-1]
        facts = f"step {last['step']} · return {last['return_mean']:g} · length 5"
        expect(page.locator(".pane .facts")).to_contain_text(facts)
        expect(page.locator(".curve output")).to_have_text(["reward 2return so far 3", "action3-3"])
        page.get_by_role("button", name="top", exact=True).click()
        sees(page, (0, 1, 2))
        page.goto("about:blank")
    assert (run / "gallery_files").exists() != is_served


@pytest.mark.slow
def test_an_episode_without_images_has_its_curves(page, open_gallery, run):
    open_gallery(store(run, lambda episode, step: np.float32([episode, step])))
    expect(page.locator(".pane .message")).to_contain_text("without images")
    chart = page.locator(".rewards .canvas-box")
    expect(page.locator(".rewards output")).to_contain_text("so far 0")
    chart.click(position={"x": chart.bounding_box()["width"] - 1, "y": 5})
    earned = summarize(run)[-1]["return_mean"]
    expect(page.locator(".rewards output")).to_contain_text(f"so far {earned:g}")


@pytest.mark.slow
def test_episodes_and_other_videos_in_a_bucket(cli, s3):
    import fsspec

    store(run := f"{s3.url}/data")
    assert "4 clips" in cli("gallery", run, "-o", "page.html").out
    copies = sorted(Path().glob("gallery_files/*/episodes/*/*.mp4"))
    assert read(read_video(copies[-1]))[-1] == (1, 1, 5)
    assert "4 clips" in cli("gallery", run).out
    fsspec.filesystem("s3").put_file(str(copies[0]), f"{s3.url}/gym/a-episode-3.mp4")
    assert [clip["episode"] for clip in listed(cli, f"{s3.url}/gym")] == [3]
