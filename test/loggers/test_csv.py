import csv
import os
import pickle

import psutil
import pytest
import torch
from tensordict import MemoryMappedTensor, TensorDict
from torchrl.record import CSVLogger as TorchRLCSVLogger
from torchrl.record.loggers import Logger

from test.envs import PaintedEnv, steps
from test.helpers import duration, leftovers, mean_error, moving_ramp, needs_torchrl, noise
from torchrl_video import CSVLogger, VideoRecorder, list_clips, read_video


def contents(folder):
    files = [path for path in folder.rglob("*") if path.suffix in (".csv", ".txt", ".memmap")]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_writes_the_same_files_as_torchrl(tmp_path):
    for name, kind in (("ours", CSVLogger), ("theirs", TorchRLCSVLogger)):
        logger = kind(name, tmp_path, video_format="memmap")
        for value, step in ((1, None), (torch.tensor([0.1]), 50), (float("nan"), None), (1e-9, 7)):
            logger.log_scalar("train/loss", value, step)
        if hasattr(logger, "with_prefix"):
            logger.log_metrics(TensorDict(a={"b": torch.tensor(2.0)}), step=3)
            logger.with_prefix("eval").log_scalar("return", 3)
        logger.log_hparams({"lr": 0.1, "env": "CartPole"})
        logger.log_hparams({"again": True})
        logger.experiment.add_text("note", "héllo", 4)
        for step in (None, 9, None):
            logger.log_video("eval/clip", noise(2, 3, 3, 8, 8), step)
    assert len(contents(tmp_path / "theirs")) == (9 if hasattr(logger, "with_prefix") else 7)
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")


def test_the_basics(caplog):
    logger = CSVLogger("exp")
    assert isinstance(logger, Logger)
    assert sorted(os.listdir("csv_logs/exp")) == ["scalars", "texts", "videos"]
    assert repr(logger) == "CSVLogger(exp_name=exp, experiment=CSVExperiment(log_dir=csv_logs/exp))"
    logger.print_log_dir()
    assert "scalars" in caplog.text


@pytest.mark.parametrize("format", ["pt", "memmap"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16])
def test_tensor_formats_are_exact_and_their_shape_is_on_record(tmp_path, format, dtype):
    video = noise(50, 4, 1, 8, 9).to(dtype)[:2]
    CSVLogger("exp", tmp_path, format).log_video("v", video, caption="hi")
    (clip,) = list_clips(tmp_path / "exp")
    assert (clip.path.name, clip.num_frames, clip.caption) == (f"v_0.{format}", 8, "hi")
    assert torch.equal(clip.read(), video.flatten(0, 1))
    assert clip.path.stat().st_size < 4000
    if format == "pt":
        assert torch.equal(torch.load(clip.path), video)
    else:
        assert torch.equal(MemoryMappedTensor.from_filename(clip.path, dtype, video.shape), video)


@pytest.mark.parametrize("format", ["mp4", "webm", "gif"])
def test_playable_formats_join_the_batch_along_time(tmp_path, format):
    grey = moving_ramp(10)[:, :1]
    CSVLogger("exp", tmp_path, format, video_fps=5).log_video("v", grey.view(2, 5, 1, 48, 64) / 255)
    path = tmp_path / "exp" / "videos" / f"v_0.{format}"
    assert mean_error(read_video(path), grey.expand(-1, 3, -1, -1)) < 2
    assert duration(path) == pytest.approx(2)
    assert not leftovers(tmp_path)


def test_a_resumed_run_counts_on_and_overwrites_nothing(tmp_path):
    for value in range(2):
        logger = CSVLogger("exp", tmp_path)
        logger.log_scalar("x", value)
        logger.log_hparams({"run": value})
        logger.log_video("auto", noise(1, 1, 3, 8, 8, seed=value))
        logger.log_video("fixed", noise(1, 1, 3, 8, 8, seed=value), step=5)
        logger.log_histogram("w", torch.tensor([0.0, 1, 1, float("nan")]), bins=2)
    run = tmp_path / "exp"
    assert (run / "scalars/x.csv").read_text() == "0,0.0\n1,1.0\n"
    assert [(run / f"texts/hparams{n}.txt").read_text() for n in range(2)] == ["run: 0", "run: 1"]
    names = [clip.path.name for clip in list_clips(run)]
    assert names == ["auto_0.pt", "fixed_5.pt", "auto_1.pt", "fixed_5-1.pt"]
    rows = ["0,0.0,0.5,1", "0,0.5,1.0,2", "1,0.0,0.5,1", "1,0.5,1.0,2"]
    assert (run / "histograms/w.csv").read_text().split() == rows


SAVED_AGAIN = {
    "as it was": "0,{0}\n1000,{0}\n",
    "Windows": "\ufeff0,{0}\r\n1000,{0}\r\n",
    "old Mac": "0,{0}\r1000,{0}\r",
    "no final newline": "0,{0}\n1000,{0}",
    "quotes": '"0",{0}\n"1000",{0}\n',
    "header": "\ufeffRun 3\n\nstep,value\n0,{0}\n1000,{0}\n",
    "empty rows": "0,{0}\n,\n1000,{0}\n,\n \n",
    "decimals": "0.0,{0}\n1000.0,{0}\n",
    "exponents": "0.00E+00,{0}\n1.00E+03,{0}\n",
    "sorted": "1000,{0}\n0,{0}\n",
    "notes": '0,{0},"two\nlines"\n 1000 ,{0},\n',
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_files_that_were_saved_again_resume_at_the_right_step(tmp_path, form):
    logger = CSVLogger("exp", tmp_path)
    scalars, histograms = tmp_path / "exp/scalars/x.csv", tmp_path / "exp/histograms/x.csv"
    histograms.parent.mkdir()
    scalars.write_bytes(SAVED_AGAIN[form].format("0.5").encode())
    histograms.write_bytes(SAVED_AGAIN[form].format("0,1,5").encode())
    for _ in range(2):
        logger.log_scalar("x", 7)
        logger.log_histogram("x", torch.tensor([0.0, 1]), bins=1)
    for path, expected in (
        (scalars, [["2", "7.0"], ["3", "7.0"]]),
        (histograms, [["1001", "0.0", "1.0", "2"], ["1002", "0.0", "1.0", "2"]]),
    ):
        with path.open(encoding="utf-8-sig", newline="") as file:
            assert list(csv.reader(file))[-2:] == expected


@pytest.mark.parametrize("step", [None, 5])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0;0,5\r\n", "line 1: .*semicolons or tabs"),
        (b"0,00E+00;0,5\r\n", "line 1: .*semicolons or tabs"),
        (b"step\tvalue\n0\t0.5\n", "line 2: .*semicolons or tabs"),
        (b'0,0.5\n"1,000",0.5\n', "line 2: the step '1,000' is not a whole number"),
        (b",0,0.5\n", "line 1: the step ''"),
        (b'0,"0.5\n', "line 1: unexpected end"),
        ("0,0.5\r\n".encode("utf-16"), "'utf-8' codec can't decode"),
    ],
)
def test_a_file_that_cannot_be_continued_is_named_and_left_alone(tmp_path, content, cause, step):
    logger = CSVLogger("exp", tmp_path)
    (path := tmp_path / "exp/scalars/x.csv").write_bytes(content)
    with pytest.raises(ValueError, match=rf"x\.csv.*{cause}.*Save it as"):
        logger.log_scalar("x", 1, step)
    assert path.read_bytes() == content
    path.write_text("0,0.5\n1")  # A row that a crash has torn is no obstacle.
    logger.log_scalar("x", 1)
    assert path.read_text() == "0,0.5\n1\n2,1.0\n"


@needs_torchrl("0.14")
def test_a_checkpoints_counter_does_not_spare_a_file_the_check(tmp_path):
    (old := CSVLogger("exp", tmp_path)).log_scalar("x", 1)
    (tmp_path / "exp/scalars/x.csv").write_text("0;1\n")
    (new := CSVLogger("exp", tmp_path)).load_state_dict(old.state_dict())
    with pytest.raises(ValueError, match="semicolons"):
        new.log_scalar("x", 2)


def test_holds_no_files_or_values_and_pickles(tmp_path):
    logger = CSVLogger("exp", tmp_path)
    before = psutil.Process().num_fds()
    for number in range(2000):
        logger.log_scalar(f"x{number % 20}", number)
    assert psutil.Process().num_fds() <= before
    assert len(pickle.dumps(logger)) < 1500
    pickle.loads(pickle.dumps(logger)).log_scalar("x0", -1)
    assert (tmp_path / "exp/scalars/x0.csv").read_text().endswith("\n100,-1.0\n")


@pytest.mark.parametrize("saver", [CSVLogger, TorchRLCSVLogger])
@needs_torchrl("0.14")
def test_state_dict_carries_the_counters(tmp_path, saver):
    old = saver("old", tmp_path)
    old.log_scalar("x", 1)
    old.log_video("v", noise(1, 1, 3, 8, 8))
    new = CSVLogger("new", tmp_path)
    new.load_state_dict(old.state_dict())
    new.log_scalar("x", 2)
    new.log_video("v", noise(1, 1, 3, 8, 8))
    assert (tmp_path / "new/scalars/x.csv").read_text() == "1,2.0\n"
    assert list_clips(tmp_path / "new")[0].step == 1


def test_names_stay_inside_and_a_chdir_moves_nothing(tmp_path):
    logger = CSVLogger("exp", "logs")
    run = logger.experiment.run
    os.chdir(tmp_path)
    logger.log_scalar("../../../x", 1)
    logger.log_video(f"{tmp_path}/v", noise(1, 1, 3, 8, 8))
    logger.experiment.add_text("../../../t", "text")
    assert not list(tmp_path.iterdir())
    assert len([path for path in run.rglob("*") if path.suffix in (".csv", ".pt", ".txt")]) == 3


def test_bad_input(tmp_path):
    with pytest.raises(ValueError, match="video_format must be one of"):
        CSVLogger("exp", tmp_path, video_format="avi")
    with pytest.raises(ValueError, match="video_fps"):
        CSVLogger("exp", tmp_path, video_fps=0)
    logger = CSVLogger("exp", tmp_path, "mp4")
    for shape in ((4, 3, 8, 8), (1, 4, 8, 8, 3), (1, 0, 3, 8, 8)):
        with pytest.raises(ValueError, match=r"\(N, T, C, H, W\)"):
            logger.log_video("v", noise(*shape))
    with pytest.raises(TypeError, match="one number"):
        logger.log_scalar("x", torch.zeros(2))
    assert not leftovers(tmp_path)


def record(logger, count=59, **options):
    recorder = VideoRecorder(logger, "eval", skip=1, **options)
    PaintedEnv().append_transform(recorder).rollout(count)
    return recorder.dump(step=20)


@pytest.mark.parametrize(
    ("kind", "format"),
    [*[(CSVLogger, f) for f in ("pt", "memmap", "mp4", "webm", "gif")], (TorchRLCSVLogger, "mp4")],
)
def test_a_recorder_streams_into_the_run_folder(tmp_path, kind, format):
    logger = kind("exp", tmp_path, video_format=format)
    logger.log_scalar("x", 1, step=50)
    prefix = "agent" if hasattr(logger, "with_prefix") else ""
    (clip,) = record(logger.with_prefix(prefix) if prefix else logger)
    assert clip.path == tmp_path / "exp" / "videos" / prefix / f"eval_20.{format}"
    assert list_clips(tmp_path / "exp") == [clip]
    assert steps(clip.read()) == list(range(60))
    assert clip.num_frames / clip.fps == 2
    assert format in ("pt", "memmap") or duration(clip.path) == pytest.approx(2)
    assert (tmp_path / "exp/scalars/x.csv").read_text() == "50,1.0\n"
    assert not leftovers(tmp_path)


def test_torchrls_pt_logger_and_overriding_subclasses_get_the_exact_tensor(tmp_path):
    class Counting(CSVLogger):
        def log_video(self, name, video, step=None, **kwargs):
            self.log_scalar("frames", video.shape[1], step)

    record(Counting("sub", tmp_path, "mp4"))
    assert (tmp_path / "sub/scalars/frames.csv").read_text() == "20,60.0\n"
    for count in (59, 9):
        record(TorchRLCSVLogger("exp", tmp_path), count)
    assert steps(torch.load(tmp_path / "exp/videos/eval_20.pt")[0]) == list(range(60))
    assert steps(torch.load(tmp_path / "exp/videos/eval_20-1.pt")[0]) == list(range(10))


@pytest.mark.slow
@needs_torchrl("0.14")
def test_the_process_back_end(tmp_path):
    logger = CSVLogger("exp", tmp_path, video_format="mp4", video_fps=10, service_backend="process")
    try:
        logger.log_scalar("x", 1)
        record(logger)
        record(logger.client())  # A bare client does not tell its class, so it gets the tensor.
    finally:
        logger.shutdown()
    assert (tmp_path / "exp/scalars/x.csv").read_text() == "0,1.0\n"
    clips = list_clips(tmp_path / "exp")
    assert [(steps(clip.read()), duration(clip.path)) for clip in clips] == [
        (list(range(60)), 6)
    ] * 2
