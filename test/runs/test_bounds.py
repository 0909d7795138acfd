"""A run that somebody else has written gives its clips and their numbers, and nothing more."""

import json

import pytest

from test.envs import PaintedEnv
from test.helpers import TensorLogger, all_warnings, posix_only, record_run
from torchrl_video import EpisodeRecorder, list_clips, publish_clips, read_video

pytestmark = posix_only


def add_line(run, file):
    (index,) = run.glob("index/*.jsonl")
    line = json.loads(index.read_text().splitlines()[0]) | {"file": file, "tag": "stolen"}
    with index.open("a") as lines:
        print(json.dumps(line), file=lines)


def taken(run, cli, tmp_path):
    """All that the readers hand on."""
    with all_warnings() as caught:
        tags = [clip.tag for clip in list_clips(run)]
        publish_clips(run, tmp_path / "api")
    cli("publish", run, "--folder", tmp_path / "command")
    cli("gallery", run, "-o", tmp_path / "page.html")
    texts = [*tags, *cli("ls", run, "--json"), *(str(warning.message) for warning in caught)]
    files = [*tmp_path.glob("api/*/*"), *tmp_path.glob("command/*/*"), tmp_path / "page.html"]
    return "".join(texts).encode() + b"".join(file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("name", "leads_to"),
    [
        (".env", None),
        ("videos/notes.txt", None),
        ("checkpoint.pt", None),
        ("videos/a.mp4", "outside/a.mp4"),
        ("a.mp4", "outside/a.mp4"),
        ("videos/a.mp4", "run/.env"),
        ("videos/more/a.mp4", "outside"),
    ],
)
def test_an_index_names_what_is_no_clip_of_the_run(run, cli, tmp_path, name, leads_to):
    record_run(run, steps=[0])
    (tmp_path / "outside").mkdir()
    for file in (tmp_path / "outside/a.mp4", run / (".env" if leads_to else name)):
        file.write_text("hunter2")
    if leads_to is not None:
        (run / name.removesuffix("/a.mp4" * (leads_to == "outside"))).symlink_to(
            tmp_path / leads_to
        )
    add_line(run, name)
    found = taken(run, cli, tmp_path)
    assert b"hunter2" not in found
    assert b"stolen" not in found
    assert name.encode() in found
    assert len(list_clips(tmp_path / "api")) == len(list_clips(tmp_path / "command")) == 2


@pytest.mark.parametrize("pattern", ["index/*.rewards", "index/*.jsonl"])
def test_an_index_file_that_is_a_link(run, cli, tmp_path, pattern):
    record_run(run, steps=[0])
    (file,) = run.glob(pattern)
    (secret := tmp_path / file.name).write_text('{"version": "hunter2"}\n' * 20)
    file.unlink()
    file.symlink_to(secret)
    found = taken(run, cli, tmp_path)
    assert b"hunt" not in found
    assert b"is a link" in found


def test_publishing_writes_through_no_link(run, tmp_path):
    record_run(run, steps=[0])
    (outside := tmp_path / "outside").mkdir()
    (run / "published").symlink_to(outside)
    with pytest.raises(ValueError, match="Remove that link"):
        publish_clips(run, TensorLogger())
    assert not list(outside.iterdir())


def test_videos_on_another_disk_and_a_run_behind_a_link_are_read(run, tmp_path, cli):
    record_run(run, steps=[0])
    (run / "videos").symlink_to((run / "videos").rename(tmp_path / "disk"))
    (latest := tmp_path / "latest").symlink_to(run)
    with all_warnings("error"):
        assert len(publish_clips(latest, TensorLogger())) == 2
    assert "2 clips" in cli("gallery", latest).out


def test_a_playlist_opens_no_other_file(run):
    clip = record_run(run, steps=[0])[0]
    (playlist := clip.path.with_name("list.mp4")).write_text(
        f"ffconcat version 1.0\nfile {clip.path.name}\n"
    )
    with pytest.raises(ValueError, match="not a video"):
        read_video(playlist)


def test_converting_a_run_follows_no_link_to_episodes(run, tmp_path, cli):
    PaintedEnv([2]).append_transform(recorder := EpisodeRecorder(tmp_path / "mine")).rollout(2)
    recorder.close()
    record_run(run, steps=[0])
    (run / "episodes").symlink_to(tmp_path / "mine/episodes")
    assert "is a link" in cli("convert", run, "out", code=1).err
    assert {clip.tag for clip in list_clips("out")} == {"eval"}
