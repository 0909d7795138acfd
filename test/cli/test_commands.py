import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchrl.record import CSVLogger as TorchRLCSVLogger

from test.envs import PaintedEnv, paint, read, steps
from test.helpers import duration, leftovers, posix_only, read_enlarged, record_run, run_script
from test.loggers import stores
from torchrl_video import (
    CSVLogger,
    EpisodeRecorder,
    VideoRecorder,
    list_clips,
    log_video,
    read_video,
)
from torchrl_video.cli import doctor
from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.runs.index import add_to_index

COMMANDS = ["gallery", "ls", "summary", "convert", "strip", "reel", "publish", "recover", "doctor"]
VIDEO = paint(0, 0, torch.arange(6)).movedim(-1, 1)[None].contiguous()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_wrong_arguments(cli, command):
    assert command in cli("--help").out
    assert f"usage: torchrl-video {command}" in cli(command, "--help").out
    assert "usage" in cli(command, "--no-such-flag", code=2).err


@pytest.mark.parametrize("command", COMMANDS[:-1])
def test_a_missing_folder_is_one_line(cli, command):
    more = ["--folder", "other"] if command == "publish" else []
    (line,) = cli(command, "nowhere", *more, code=1).err.splitlines()
    assert "nowhere" in line
    assert not Path("nowhere").exists()


@pytest.mark.slow
def test_the_installed_command_lists_and_builds_without_torch(run):
    record_run(run)
    (run / "videos/unindexed_3.mp4").hardlink_to(run / "videos/eval_0.mp4")
    for command in ("ls", "gallery", "summary"):
        program = [Path(sys.executable).with_name("torchrl-video"), command, run]
        env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = subprocess.run(program, capture_output=True, text=True, env=env, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert ("numpy" if command == "summary" else "av") in imported
        assert "torch" not in imported


def test_ls(cli, run):
    first, *_ = clips = record_run(run)
    log_video(run, "a\x1b[31m\nb", VIDEO)
    clips[1].path.unlink()
    table = cli("ls", run)
    lines = table.out.splitlines()
    assert lines[1].split() == [
        "eval",
        "0",
        "0",
        "0",
        "0.25",
        "2",
        "terminated",
        "3",
        "videos/eval_0.mp4",
    ]
    assert lines[6].startswith(r"a\x1b[31m\nb")
    assert (clips[1].path.name in table.out, table.err) == (False, "")
    entries = json.loads(cli("ls", run, "--json", "--tag", "eval").out)
    assert len(entries) == 5
    assert (entries[0]["path"], entries[0]["episode_return"]) == (str(first.path), 0.25)
    empty = cli("ls", run, "--json", "--tag", "other")
    assert (json.loads(empty.out), "no clips" in empty.err) == ([], True)


@pytest.mark.parametrize("target", ["mp4", "webm", "gif"])
@pytest.mark.parametrize("source", ["pt", "memmap", "mp4"])
def test_convert_a_file(cli, run, source, target):
    CSVLogger("run", run.parent, video_format=source, video_fps=5).log_video("t", VIDEO)
    cli("convert", run / f"videos/t_0.{source}", f"new/out.{target}")
    assert steps(read_video(f"new/out.{target}")) == list(range(6))
    assert duration(f"new/out.{target}") == pytest.approx(6 / 5)
    assert not leftovers("new")


def test_convert_replaces_nothing_unasked(cli):
    torch.save(VIDEO / 255, "a.pt")
    cli("convert", "a.pt")
    assert "--force" in cli("convert", "a.pt", "--fps", 3, code=1).err
    assert "is a source" in cli("convert", "a.mp4", "--force", code=1).err
    assert "must end in" in cli("convert", "a.pt", "-o", "a.avi", code=1).err
    assert duration("a.mp4") == pytest.approx(6 / 30)
    cli("convert", "a.pt", "--fps", 3, "--force")
    assert (duration("a.mp4"), steps(read_video("a.mp4"))) == (2, list(range(6)))


def test_convert_a_run_of_torchrls_own(cli, run):
    for format, step in (("pt", 10), ("memmap", 20)):
        TorchRLCSVLogger("run", run.parent, video_format=format).log_video("a/b_c", VIDEO, step)
    assert "--shape" in cli("convert", run, code=1).err
    assert "Correct --shape" in cli("convert", run, "--shape", "3,12,31", code=1).err
    assert "Converted 1 of 2" in cli("convert", run, "--shape", "3,12,32").out
    assert "Converted 0 of 2" in cli("convert", run).out
    found = [(clip.tag, clip.step, steps(clip.read())) for clip in list_clips(run)]
    assert found == [("a/b_c", step, list(range(6))) for step in (10, 20)]
    assert "2 clips" in cli("gallery", run).out


def test_converted_clips_keep_what_is_known_of_them(cli, run):
    clips = record_run(run)
    cli("convert", run, "copy", "--format", "webm")
    for old, new in zip(clips, list_clips("copy"), strict=True):
        assert (new.path.name, new.episode_return) == (f"{old.path.stem}.webm", old.episode_return)
        assert torch.equal(new.rewards(), old.rewards())


@pytest.mark.parametrize("source", ["", "videos/t_3.pt"])
def test_a_clip_and_its_copies_count_as_one(cli, run, source):
    recorder = VideoRecorder(CSVLogger("run", run.parent), "t", per_env=True)
    PaintedEnv([3]).append_transform(recorder).rollout(3)
    recorder.close()
    assert "Sent 1 new" in cli("publish", run, "--folder", "other").out
    for format in ("mp4", "gif"):
        cli("convert", run / source, "--format", format)
    (entry,) = Catalogue([run]).entries
    assert (entry["file"], entry["episode_length"]) == ("videos/t_3.mp4", 3)
    assert "Sent 0 new" in cli("publish", run, "--folder", "other").out


def test_two_runs_convert_into_one_folder_and_lossless_gets_a_plain_copy(cli):
    for env, name in enumerate("ab"):
        logger = CSVLogger(name, ".", video_format="mp4")
        logger.log_video("t", paint(env, 0, torch.arange(3)).movedim(-1, 1)[None], lossless=True)
        for count in (1, 0):
            assert f"Converted {count} of 1" in cli("convert", name, "both").out
            assert f"Converted {count} of 1" in cli("convert", name).out
    assert [read(clip.read())[0][0] for clip in list_clips("both")] == [0, 1]
    assert [entry["file"] for entry in Catalogue([Path("a").absolute()]).entries] == [
        "videos/t_0-1.mp4"
    ]


def test_the_gallery_replaces_no_other_page(cli, run):
    record_run(run, steps=[0])
    Path("index.html").write_text("mine")
    assert "is no gallery" in cli("gallery", run, "-o", "index.html", code=1).err
    assert Path("index.html").read_text() == "mine"
    for _ in range(2):
        assert "site/gallery.html" in cli("gallery", run, "-o", "site").out


def test_a_reel_passes_over_damage_and_counts_survivors(cli, run):
    clips = record_run(run)
    for clip in clips[:2]:
        clip.path.write_bytes(b"")
    assert "steps 100 to 200" in cli("reel", run).out
    short, survivor = (
        replace(
            clips[4],
            path=clips[4].path.with_stem(f"stub{n}"),
            complete=False,
            terminated=False,
            episode_length=n,
            episode_return=n,
        )
        for n in (-99, 99)
    )
    for clip, source in ((replace(short, episode_length=1), 2), (survivor, 3)):
        clip.path.hardlink_to(clips[source].path)
        add_to_index(run, clip)
    for pick, shown in (
        ("best", clips[3]),
        ("worst", min(clips[4:], key=lambda c: c.episode_return)),
    ):
        cli("strip", run, "--pick", pick, "--at", 1, "--no-labels", "--force")
        still = torch.tensor(np.asarray(Image.open(run / "strip.png"))).movedim(-1, 0)
        assert torch.equal(still, shown.read()[1])


def test_convert_stored_episodes(cli, run):
    env = PaintedEnv([[3, 4]]).append_transform(EpisodeRecorder(run))
    env.rollout(7, break_when_any_done=False)
    env.close()
    second = sorted(run.glob("episodes/*"))[1]
    cli("convert", second, "one.gif")
    assert read(read_video("one.gif")) == [(0, 1, step) for step in range(5)]
    assert "['pixels']" in cli("convert", second, "--key", "depth", code=1).err
    cli("convert", run, "all")
    assert [(clip.episode_length, len(clip.read())) for clip in list_clips("all")] == [
        (3, 4),
        (4, 5),
    ]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Trap(), "never unpickled"),
        ({"video": VIDEO}, "holds a dict"),
        (torch.zeros(5), "not a video"),
        (torch.zeros(1).expand(10**6, 10**3, 3, 64, 64), "lacks the pixels"),
    ],
    ids=["object", "dict", "vector", "huge view"],
)
def test_convert_refuses_what_is_no_video(cli, content, message):
    torch.save(content, "a.pt")
    assert message in cli("convert", "a.pt", code=1).err
    assert os.listdir() == ["a.pt"]


@pytest.mark.parametrize(("pick", "env"), [("best", 1), ("worst", 0)])
def test_reel(cli, run, pick, env):
    record_run(run, steps=[0, 10, 20, 30, 40], fps=5)
    record_run(run, steps=[99], tag="rare")
    cli("reel", run, "--clips", 3, "--pick", pick, "--fps", 10, "--seconds", 2)
    film = read_video(run / "reel.mp4")
    shown = read_enlarged(film[..., :96:2, 32:-32:2])
    wanted = []
    for episode in (0, 2, 4):
        frames = [(env, episode, step) for step in range(min(10, 3 + env + 3 * episode))]
        wanted += [frame for frame in frames for _ in range(2)] + [frames[-1]] * 5
    assert shown == wanted
    captions = film[[0, 1, -1], :, 100:].float()
    assert (captions[0] - captions[1]).abs().max() < 30 < (captions[0] - captions[2]).abs().max()
    assert "--force" in cli("reel", run, code=1).err
    assert "'eval', 'rare'" in cli("reel", run, "--tag", "x", code=1).err


def test_publish_sends_each_clip_once(cli, run):
    record_run(run, steps=[0])
    assert "Sent 2 new clips" in cli("publish", run, "--tensorboard", "board").out
    log_video(run, "late", VIDEO, step=5)
    assert "Sent 1 new clip." in cli("publish", run, "--tensorboard", "board").out
    found = sorted((video.name, video.step) for video in stores.tensorboard_videos("board"))
    assert found == [("eval", 0), ("eval/2", 0), ("late", 5)]
    log_video(run, "broken", VIDEO)
    list_clips(run)[-1].path.write_bytes(b"")
    assert "1 failed" in cli("publish", run, "--tensorboard", "board", code=1).out


@pytest.mark.slow
def test_publish_to_the_other_trackers(cli, run, tmp_path, monkeypatch):
    log_video(run, "t", VIDEO, step=5)
    main = "import sys; from torchrl_video.cli.main import main; sys.exit(main())"
    run_script(main, "publish", run, "--wandb", "test/abc", env={"WANDB_DIR": str(tmp_path)})
    mlflow = stores.MLflow(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.logger.log_dir)
    assert "MLFLOW_TRACKING_URI" in cli("publish", run, "--mlflow", "0" * 32, code=1).err
    cli("publish", run, "--mlflow", mlflow.logger.experiment.info.run_id)
    trackio = stores.Trackio(tmp_path)
    cli("publish", run, "--trackio", f"{trackio.project}/exp")
    for (video,) in (stores.wandb_videos(tmp_path), mlflow.videos(), trackio.videos()):
        assert (video.name, video.step, steps(video.frames)) == ("t", 5, list(range(6)))


@pytest.mark.slow
@posix_only
def test_long_work_shows_progress_on_a_terminal(run):
    record_run(run)
    ours, theirs = os.openpty()
    subprocess.run(["stty", "rows", "24", "cols", "80"], stdin=theirs, check=True)
    slow_publish = """
        import sys, time
        from torchrl_video.cli.main import main
        from torchrl_video.loggers import publishing
        publishing.send_clip = lambda *_: time.sleep(0.3)
        main(["publish", sys.argv[1], "--folder", "other"])
    """
    run_script(slow_publish, run, stderr=theirs)
    os.close(theirs)
    assert b"5/6" in os.read(ours, 9999)
    os.close(ours)


def test_doctor(cli, monkeypatch):
    report = cli("doctor").out
    assert torch.__version__.partition("+")[0] in report
    assert report.count("30 frames came back") == 3
    monkeypatch.setattr(doctor, "_ENCODERS", ["libnothing"])
    failures = [
        line for line in cli("doctor", "nowhere", code=1).out.splitlines() if "FAILED" in line
    ]
    assert len(failures) == 4
