import json
import shutil

import pytest
import torch

from test.helpers import TensorLogger, record_outcomes
from test.labels.runs import files_of, fixture, store, take
from torchrl_video import (
    CSVLogger,
    EpisodeDataset,
    EpisodeWriter,
    label,
    list_clips,
    list_episodes,
    log_video,
    publish_clips,
    summarize,
    write_video,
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
    assert "Nothing is chosen" in cli("prune", run, "--yes").out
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


BLACK = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)


def test_a_condition_is_about_the_whole_episode(run, cli):
    with EpisodeWriter(run, fps=10) as writer:
        take(writer, 0, "s", [0, 1])
        writer.close()  # The rest becomes a part of its own.
        take(writer, 0, "s", [2, 3])
        take(writer, 1, "s", [0, 1])
        writer.dump()
        assert len(EpisodeDataset(run)) == 3
        assert "Nothing is chosen" in cli("prune", run, "--where", "success=no").out
        assert "2 stored episodes" in cli("prune", run, "--where", "success=yes").out
        cli("label", run, "--where", "length<3", "discard=yes", code=1)
        take(writer, 1, "s", [2, 3])
    parquet = pytest.importorskip("pyarrow.parquet")
    label(EpisodeDataset(run).episodes[0], success=True)
    (file,) = EpisodeDataset(run).to_lerobot(run / "export").glob("data/*/*")
    flags = parquet.read_table(file)["next.success"]
    assert flags.to_pylist() == [False, False, True] * 2


def test_a_converted_copy_does_not_make_a_clip_the_newest(run, cli):
    clips = record_outcomes(run, {100: "s", 200: "s", 300: "s"})
    cli("convert", clips[0].path, "--format", "gif")
    cli("prune", run, "--keep-last", "1", "--yes")
    assert list_clips(run) == clips[2:]


def test_an_episode_goes_only_with_all_its_cameras(run, cli):
    seen = dict.fromkeys(("top", "wrist"), BLACK[0])
    with EpisodeWriter(run) as writer:
        writer.reset(seen), writer.step(0, seen, 1, True)
    assert "Nothing is chosen" in cli("prune", run, "--where", "tag!=episode/wrist").out
    assert "1 stored episode" in cli("prune", run, "--where", "tag~episode").out


def test_a_new_video_does_not_get_the_labels_of_an_old_one_of_its_name(run, tmp_path, cli):
    log_video(run, "a", BLACK, step=0)
    cli("label", run / "videos", "--where", "step=0", "discard=yes")
    assert "Deleted 1 video" in cli("prune", run, "--where", "discard=yes", "--yes").out
    log_video(run, "a", BLACK, step=0)
    assert [clip.info for clip in list_clips(run)] == [{}]
    write_video(foreign := tmp_path / "theirs" / "rl-video-episode-0.mp4", BLACK)
    cli("label", foreign.parent, "--where", "episode=0", "task=1.10")
    assert '"1.10"' in cli("ls", foreign.parent, "--json").out
    write_video(foreign, BLACK.repeat(9, 1, 1, 1))
    assert '"1.10"' not in cli("ls", foreign.parent, "--json").out


def test_the_copies_of_a_page_go_with_the_last_episode(run, cli):
    store(run, "s")
    cli("gallery", run)
    assert list(run.glob("gallery_files/**/*.mp4"))
    cli("prune", run, "--yes")
    cli("gallery", run)
    assert not list(run.glob("gallery_files/**/*.mp4"))


def test_a_value_may_be_quoted_as_in_the_gallery(run, cli):
    store(run, "ss")
    label(EpisodeDataset(run).episodes[0], task="open door")
    label(EpisodeDataset(run).episodes[1], task=7)
    cli("prune", run, "--where", 'task!="open door"', "--yes")
    assert [episode.seed for episode in EpisodeDataset(run).episodes] == [0]
