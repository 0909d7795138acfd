"""strip, the edits of convert, and reels of several runs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from test.cli.runs import play, record_troubles
from test.envs import HEIGHT, WIDTH, paint, read, steps
from test.helpers import duration, record_outcomes, record_run
from torchrl_video import Recorder, list_clips, read_video, write_video


@pytest.fixture
def video():
    return write_video("in.mp4", paint(0, 0, torch.arange(21)), fps=10, lossless=True)


def stills(path, zoom=1):
    """What each still of a strip without labels shows, row by row."""
    page = torch.tensor(np.asarray(Image.open(path))).movedim(-1, 0)
    height, width = HEIGHT * zoom, WIDTH * zoom
    rows = (row[:, :height] for row in page.split(height + 2, 1))
    return [read(s[:, ::zoom, :width:zoom] for s in row.split(width + 2, 2)) for row in rows]


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ([], [0, 4, 8, 12, 16, 20]),
        (["--frames", 3, "--start", "0.5s", "--end", 10], [5, 7, 9]),
        (["--at", "7,0,1.5s"], [7, 0, 15]),
        (["--frames", 99, "--end", 3], [0, 1, 2]),
    ],
)
def test_the_frames_of_a_strip(cli, video, flags, wanted):
    cli("strip", video, "--no-labels", "-o", "out.png", *flags)
    assert stills("out.png") == [[(0, 0, step) for step in wanted]]


def test_a_strip_has_a_row_for_each_run_and_step(cli):
    for name in ("seed0", "seed1"):
        record_run(Path("sweep", name).absolute())
    cli("strip", "sweep", "--clips", 2, "--at", "0,1", "--no-labels", "--pick", "best")
    shown = [[(1, episode, step) for step in (0, 1)] for episode in (0, 2)]
    assert stills("sweep/strip.png", zoom=4) == shown * 2


def test_a_run_that_ended_early_is_named_and_can_be_passed(cli):
    record_run(Path("sweep/crashed").absolute(), steps=[0])
    record_run(Path("sweep/whole").absolute(), steps=[0, 100])
    flags = ["--at", 0, "--no-labels", "--pick", "best", "--force"]
    assert "crashed ends at step 0" in cli("strip", "sweep", *flags).err
    assert not cli("strip", "sweep", "--step", 100, *flags).err
    assert stills("sweep/strip.png", zoom=4) == [[(1, 0, 0)], [(1, 1, 0)]]


def test_the_worst_is_a_failure_whatever_its_return(cli, run):
    record_outcomes(run, {0: "ssf"})
    cli("strip", run, "--pick", "worst", "--at", 1, "--no-labels")
    assert stills(run / "strip.png", zoom=4) == [[(0, 2, 1)]]


def episodes_shown(cli, *arguments):
    cli("strip", *arguments, "--at", 0, "--no-labels", "-o", "out.png", "--force")
    return [row[0][1] for row in stills("out.png", zoom=4)]


def test_only_episodes_that_count_stand_for_a_step(cli, run):
    record_troubles(run)
    assert episodes_shown(cli, run, "--clips", 9, "--pick", "worst") == [0, 5]
    assert episodes_shown(cli, run, "--clips", 9, "--pick", "best") == [1, 4]
    assert "2 clips of 'eval', steps 100 to 200" in cli("reel", run).out


def test_without_evaluations_a_row_stands_for_a_range_of_steps(cli, run):
    with Recorder(run, "eval", per_env=True, resize=4) as recorder:
        play(recorder, "sfsfs")
    assert episodes_shown(cli, run, "--pick", "worst") == [1]
    assert episodes_shown(cli, run, "--pick", "worst", "--clips", 2) == [1, 3]
    assert episodes_shown(cli, run, "--pick", "best", "--step", 8) == [2]
    assert episodes_shown(cli, run, "--clips", 9) == [0, 1, 2, 3, 4]


def test_a_run_with_only_pending_clips_is_shown_alone_but_not_beside_others(cli, run, tmp_path):
    with Recorder(run, "eval", per_env=True, resize=4) as recorder:
        play(recorder, "s")
        recorder.dump(step=5)
        play(recorder, "sf", 1)
    list_clips(run)[0].path.unlink()
    assert episodes_shown(cli, run, "--pick", "worst") == [2]
    assert "pending" in cli("reel", run).out
    record_outcomes(other := tmp_path / "other", {5: "s"})
    assert episodes_shown(cli, run, other) == [0]


def test_labels_are_drawn_above_a_row(cli, video):
    for text in ("ours", "theirs"):
        cli("strip", video, "--label", text, "-o", f"{text}.png")
    ours, theirs = (np.asarray(Image.open(f"{text}.png")) for text in ("ours", "theirs"))
    assert 0 < (ours != theirs).nonzero()[0].max() < 22


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--start", 50], "It has 21"),
        (["--crop", "30,0,9,9"], "32 wide"),
        (["--at", 1, "--start", 1], "--at"),
        (["--label", "a", "--label", "b"], "one --label for each"),
        (["--height", 8000], "limit"),
    ],
)
def test_a_strip_that_cannot_be_made_leaves_no_file(cli, video, flags, message):
    assert message in cli("strip", video, "-o", "out.png", *flags, code=1).err
    assert list(Path().iterdir()) == [Path("in.mp4")]


def test_convert_trims_crops_and_resizes(cli, video):
    cli("convert", video, "out.gif", "--start", 3, "--end", "0.6s", "--width", 64)
    assert steps(read_video("out.gif")[..., ::2, ::2]) == [3, 4, 5]
    cli("convert", video, "part.gif", "--crop", "4,8,12,4")
    assert torch.equal(read_video("part.gif"), read_video(video)[..., 8:12, 4:16])


def test_a_reel_of_two_files_plays_each_at_its_own_speed(cli, video):
    write_video("slow.mp4", paint(1, 0, torch.arange(5)), fps=5)
    cli("reel", video, "slow.mp4", "-o", "reel.mp4", "--fps", 10)
    panes = [pane[..., 5:120:10, 5:320:10] for pane in read_video("reel.mp4").split(328, -1)]
    assert [steps(pane)[:12:2] for pane in panes] == [[0, 2, 4, 6, 8, 10], [0, 1, 2, 3, 4, 4]]
    assert duration("reel.mp4") == pytest.approx(2.6)
