import errno
import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from test.helpers import run_script, start_script
from torchrl_video import Clip, list_clips
from torchrl_video.runs.clip import Source
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import publish
from torchrl_video.runs.names import safe_path

NAMES = ["../../x", "/etc/x", "a/../..", "..", "a\\b", "a:b", "a%3Ab", "nul", "\0", "é" * 300]
NAMES += ["é" * 301, "a/" * (3000 if os.name == "posix" else 14), "\udc80", "dot.", "<b>#1 50%"]


def add(run, content="", **fields):
    clip = Clip(**{"tag": "eval", "step": 0, "fps": 30.0, "source": Source("host")} | fields)
    with draft_folder(run) as folder:
        (folder / "video.mp4").write_text(content)
        return publish(run, folder / "video.mp4", clip)


def test_any_tag_stays_in_the_folder_and_comes_back_as_it_was(run):
    for name in NAMES:
        assert add(run, tag=name).path.resolve().is_relative_to(run / "videos")
    assert [clip.tag for clip in list_clips(run)] == NAMES
    assert len({safe_path(name) for name in NAMES}) == len(NAMES)


def test_plain_names_are_left_alone():
    assert safe_path("eval/success rate (%) 評価", ".csv") == Path("eval/success rate (%) 評価.csv")


@pytest.mark.parametrize("hard_links", [True, False])
def test_threads_never_overwrite_each_other(run, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links here")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add(run, str(n)), range(120)))
    assert sorted(int(clip.path.read_text()) for clip in list_clips(run)) == list(range(120))
    assert {"eval_0.mp4", "eval_0-1.mp4"} <= set(os.listdir(run / "videos"))
    assert len(os.listdir(run / "videos")) == 120


@pytest.mark.slow
def test_eight_processes_share_one_tag(run):
    source = """
        import sys, pathlib
        from torchrl_video.runs.clip import Clip, Source
        from torchrl_video.runs.drafts import draft_folder
        from torchrl_video.runs.folder import publish

        run = pathlib.Path(sys.argv[1])
        for n in range(25):
            with draft_folder(run) as folder:
                (folder / "v.mp4").write_text(f"{sys.argv[2]} {n}")
                publish(run, folder / "v.mp4", Clip(tag="t", step=0, fps=1, source=Source("h")))
    """
    for process in [start_script(source, run, number) for number in range(8)]:
        with process:
            assert process.wait() == 0
    assert len({clip.path.read_text() for clip in list_clips(run)}) == 200


def test_a_moved_folder_lists_its_clips_in_order(run, tmp_path):
    clips = [add(run, step=step, episode_return=math.inf, caption="a\nb") for step in (5, 1, 3)]
    assert list_clips(run) == clips
    moved = run.rename(tmp_path / "moved")
    assert [clip.path for clip in list_clips(moved)] == [
        moved / "videos" / f"eval_{step}.mp4" for step in (5, 1, 3)
    ]


@pytest.mark.parametrize(
    "damage", ['{"version": 1, "fi', "[]", "\0\0", {"file": "../x"}, {"step": "1"}]
)
def test_a_damaged_entry_costs_only_itself(run, damage):
    add(run, step=1)
    (index,) = run.glob("index/*.jsonl")
    line = index.read_text()
    index.write_text(
        line + (damage if isinstance(damage, str) else json.dumps(json.loads(line) | damage))
    )
    add(run, step=2)
    with pytest.warns(UserWarning, match="Line 2 of .* is damaged"):
        assert [clip.step for clip in list_clips(run)] == [1, 2]


def test_a_newer_format_is_refused(run):
    add(run)
    (run / "index" / "future.jsonl").write_text('{"version": 2}\n')
    with pytest.raises(RuntimeError, match=r"version 2.*Upgrade"):
        list_clips(run)


def test_missing_and_empty_folders(tmp_path):
    assert list_clips(tmp_path) == []
    with pytest.raises(FileNotFoundError, match="not a folder"):
        list_clips(tmp_path / "typo")


def test_listing_and_encoding_need_no_torch(run):
    add(run)
    source = """
        import sys, torchrl_video, torchrl_video.encoder.server, torchrl_video.encoder.client
        print(len(torchrl_video.list_clips(sys.argv[1])), "torch" in sys.modules)
    """
    assert run_script(source, run, fresh=True).split() == ["1", "False"]
