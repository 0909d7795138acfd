import json
import shutil

import pytest
import torch

from test.helpers import TensorLogger, record_outcomes
from test.labels.runs import files_of, fixture, store
from torchrl_video import (
    CSVLogger,
    EpisodeDataset,
    label,
    list_clips,
    list_episodes,
    publish_clips,
    summarize,
)


def test_it_lists_and_then_deletes_only_what_was_recorded(run, cli):
    clips = record_outcomes(run, {100: "sf", 200: "ff"})
    store(run, "ffs")
    for name in ("videos/mine_5.mp4", "mine.mp4", "model.pt"):
        shutil.copy(clips[0].path, run / name)
    [first, second, _] = [episode.path.parent for episode in EpisodeDataset(run).episodes]
    (first / "notes.txt").write_text("mine")
    before, numbers = files_of(run), summarize(run)
    listing = cli("prune", run, "--where", "success=no")
    assert files_of(run) == before
    assert "notes.txt" in listing.err
    assert (
        f"{clips[1].path.stat().st_size / 1000:.1f} kB  videos/{clips[1].path.name}" in listing.out
    )
    assert "this deletes 3 videos and 1 stored episode" in listing.out
    cli("prune", run, "--where", "success=no", "--yes")
    gone = {f"videos/{clip.path.name}" for clip in clips[1:]}
    assert before.keys() - files_of(run).keys() == gone | {n for n in before if second.name in n}
    assert summarize(run) == numbers
    assert list_clips(run) == clips[:1]
    assert [episode.seed for episode in EpisodeDataset(run).episodes] == [0, 2]
    assert cli("ls", run).err == ""


def test_keep_last_counts_episodes_and_not_their_copies(run, cli):
    record_outcomes(run, {100: "sf", 200: "fs"})
    cli("convert", run, "--format", "gif")
    cli("prune", run, "--keep-last", 3, "--where", "success=no", "--yes")
    assert len(list_clips(run)) == 8
    cli("prune", run, "--keep-last", 2, "--yes")
    assert [clip.step for clip in list_clips(run)] == [200] * 4
    assert len(list((run / "videos").iterdir())) == 4


def test_nothing_is_deleted_through_a_link_or_beneath_a_sweep(run, cli, tmp_path):
    store(other := tmp_path / "other", "s")
    [clip] = record_outcomes(run, {100: "s"})
    clip.path.symlink_to(clip.path.rename(other / "kept.mp4"))
    (run / "episodes").symlink_to(other / "episodes")
    before = files_of(other)
    assert "0 videos and 0 stored" in cli("prune", run, "--yes").out
    assert "is no run" in cli("prune", tmp_path, "--yes", code=1).err
    assert files_of(other) == before


@pytest.mark.parametrize("name", ["v1/run", "v1/dataset", "v2/summaries"])
def test_released_runs_keep_their_outcomes(run, cli, name):
    def facts(episodes):
        return {(e.id, e.episode_return, e.success, e.info.get("seen")) for e in episodes}

    def everything():
        stored = EpisodeDataset(run).episodes if (run / "episodes").exists() else []
        return list_episodes(run) + stored

    fixture(name, run)
    label(everything(), seen=True)
    before = facts(everything())
    cli("prune", run, "--yes")
    assert not [*run.rglob("*.mp4"), *run.rglob("*.memmap")]
    assert facts(list_episodes(run)) == before


def test_a_video_deleted_by_hand_is_gone_and_its_episode_stays(run, cli, tmp_path):
    clips = record_outcomes(run, {100: "sf"})
    clips[0].path.unlink()
    assert list_clips(run) == publish_clips(run, TensorLogger()) == clips[1:]
    listed = cli("ls", run, "--json")
    assert ([entry["episode"] for entry in json.loads(listed.out)], listed.err) == ([1], "")
    assert tuple(cli("publish", run, "--folder", tmp_path / "to")) == ("Sent 1 new clip.\n", "")
    assert cli("gallery", run).out.startswith("1 clip in")
    assert [episode.path for episode in list_episodes(run)] == [None, clips[1].path]
    assert summarize(run)[0]["success_rate"] == 0.5


def test_a_resumed_logger_counts_on_after_pruning(run, cli):
    for _ in range(2):
        CSVLogger(run.name, run.parent).log_video("a", torch.zeros(1, 2, 3, 8, 8))
        steps = [clip.step for clip in list_clips(run)]
        cli("prune", run, "--yes")
    assert steps == [1]
