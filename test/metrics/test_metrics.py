import json
import math
import time

import numpy as np
import pytest
import torch

from test.envs import PaintedEnv, steps
from test.helpers import TensorLogger, all_warnings, noise, wait_until
from test.loggers.stores import tensorboard_values, tensorboard_videos
from torchrl_video import (
    Counter,
    CSVLogger,
    JSONLOutput,
    LoggerOutput,
    MetricsLogger,
    TensorBoardOutput,
    TerminalOutput,
    VideoRecorder,
    list_clips,
    log_video,
    publish_clips,
)
from torchrl_video.loggers import tensorboard
from torchrl_video.metrics import retrying


def plain(batches):
    return [[(step, name, value.tolist()) for step, name, value in batch] for batch in batches]


def test_counter():
    step = Counter(2)
    step.increment()
    step.increment(4)
    assert (int(step), step.value, step + 1, 1 + step) == (7, 7, 8, 8)
    assert step == 7 == Counter(7)
    assert 6 < step < 1e8
    assert step >= 7


def test_values_are_copied_and_stamped_with_the_live_step():
    step, batches, value = Counter(), [], np.array(1.0)
    logger = MetricsLogger(step, [batches.append], multiplier=4)
    logger.write()
    logger.add({"a": value}, prefix="train")
    value += 1
    step.increment(2)
    logger.scalar("b", torch.ones(1, dtype=torch.bfloat16, requires_grad=True))
    logger.image("c", [[True]])
    logger.write()
    logger.write()
    assert plain(batches) == [[(0, "train_a", 1), (8, "b", 1), (8, "c", [[True]])]]


def test_fps(monkeypatch):
    step, batches, clock = Counter(), [], iter([10, 12, 13])
    logger = MetricsLogger(step, [batches.append], multiplier=2)
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", clock.__next__)
        for amount in (5, 100, 10):
            step.increment(amount)
            logger.write(fps=True)
    assert plain(batches) == [[(10, "fps", 0)], [(210, "fps", 100)], [(230, "fps", 20)]]


@pytest.mark.parametrize("shape", [(3,), (4, 4, 5), (1, 2, 8, 8, 3), (1,) * 6, (0, 4)])
def test_a_wrong_shape_is_named_and_costs_no_other_value(shape):
    batches = []
    logger = MetricsLogger(Counter(), [batches.append])
    with pytest.raises(ValueError, match="'bad' has shape") as raised:
        logger.add({"bad": np.zeros(shape), "good": 1})
    assert str(shape) in str(raised.value)
    logger.write()
    assert plain(batches) == [[(0, "good", 1)]]


def test_bad_arguments(tmp_path):
    for outputs in (TerminalOutput(), [TerminalOutput], [CSVLogger("exp", tmp_path)]):
        with pytest.raises(TypeError, match="outputs must be a list"):
            MetricsLogger(Counter(), outputs)
    with pytest.raises(TypeError, match="real numbers"):
        MetricsLogger(Counter(), []).scalar("x", "high")
    with pytest.raises(TypeError, match="log_scalar"):
        LoggerOutput("logs")
    with pytest.raises(ValueError, match="videos would be lost"):
        VideoRecorder(MetricsLogger(Counter(), [TerminalOutput()]), "t")
    with pytest.raises(TypeError, match="cannot confirm"):
        publish_clips(tmp_path, MetricsLogger(Counter(), [print]))


def test_terminal(capsys):
    values = [0, 100, 3.14159, 0.01, -0.005, 10000, 12345, 1.5e-10, math.nan, math.inf, 0.5, 1e100]
    texts = "0 100 3.14 1e-2 -5e-3 1e4 1.2e4 1.5e-10 nan inf 0.5 1e100"
    logger = MetricsLogger(step := Counter(3), [TerminalOutput()])
    logger.add({f"m{n}": value for n, value in enumerate(values)})
    step.increment()
    logger.image("picture", np.zeros((4, 4)))
    logger.write()
    line = " / ".join(f"m{n} {text}" for n, text in enumerate(texts.split()))
    assert capsys.readouterr().out == f"[4] {line}\n"


def test_a_name_cannot_steer_the_terminal(capsys):
    logger = MetricsLogger(Counter(), [TerminalOutput()])
    logger.scalar("a\x1b[2J\nb", 1)
    logger.write()
    assert capsys.readouterr().out == "[0] a\\x1b[2J\\nb 1\n"


def test_jsonl_keeps_every_value_at_its_step(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    logger = MetricsLogger(step := Counter(), [JSONLOutput("~/new/logs")])
    logger.add({"a": 1, "step": 9, "picture": np.zeros((4, 4))})
    logger.add({"a": math.nan})
    step.increment(5)
    logger.add({"b": math.inf})
    logger.write()
    logger.add({"a": 2})
    logger.write()
    lines = (tmp_path / "new/logs/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_constant=pytest.fail) for line in lines] == [
        {"step": 0, "a": 1, "step_": 9},
        {"step": 0, "a": None},
        {"step": 5, "b": None},
        {"step": 5, "a": 2},
    ]


def test_jsonl_goes_on_in_a_file_that_an_editor_has_saved(tmp_path):
    (path := tmp_path / "metrics.jsonl").write_bytes(b'\xef\xbb\xbf{"step": 0}\r\n{"step": 1}')
    JSONLOutput(tmp_path)([(2, "a", np.array(1))])
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    assert [json.loads(line)["step"] for line in lines] == [0, 1, 2]


def pictures():
    video = noise(4, 8, 6, 3) // 128 * 255
    rgba = torch.cat([video, noise(4, 8, 6, 1)], -1)
    grey = video[..., :1].expand(-1, -1, -1, 3)
    return {
        "uint8": (video, video),
        "float": ((video / 255).requires_grad_(), video),
        "clipped": (video / 100 - 1, video),
        "rgba": (rgba, video),
        "batch": (video.movedim(-1, 1).reshape(2, 2, 3, 8, 6), video),
        "image": (rgba[0], video[:1]),
        "grey": (video[0, ..., 0] / 255, grey[:1]),
    }


def test_tensorboard_output(tmp_path):
    logger = MetricsLogger(Counter(7), [TensorBoardOutput(tmp_path / "logs")])
    assert not (tmp_path / "logs").exists()
    logger.add({"loss": 0.5} | {name: given for name, (given, _) in pictures().items()})
    logger.write()
    tag, step, value = tensorboard_values(tmp_path)[0]
    assert (tag, step, value.simple_value) == ("scalars/loss", 7, 0.5)
    videos = {video.name: video for video in tensorboard_videos(tmp_path)}
    for name, (_, expected) in pictures().items():
        assert torch.equal(videos[name].frames.movedim(1, -1), expected)
        assert videos[name].content.startswith(b"GIF" if len(expected) > 1 else b"\x89PNG")


def test_tensorboard_output_keeps_a_url_whole(monkeypatch, tmp_path):
    opened, open_writer = [], tensorboard.open_writer
    monkeypatch.setattr(
        tensorboard, "open_writer", lambda d: opened.append(d) or open_writer(tmp_path)
    )
    TensorBoardOutput("gs://bucket/run")([(0, "x", np.array(1))])
    assert opened == ["gs://bucket/run"]


def test_logger_output(tmp_path):
    logger = MetricsLogger(Counter(7), [LoggerOutput(CSVLogger("exp", tmp_path))])
    logger.add({"loss": 0.5} | {name: given for name, (given, _) in pictures().items()})
    logger.write()
    assert (tmp_path / "exp/scalars/loss.csv").read_text() == "7,0.5\n"
    clips = list_clips(tmp_path / "exp")
    for clip, (name, (_, expected)) in zip(clips, pictures().items(), strict=True):
        assert (clip.tag, clip.step) == (name, 7)
        assert torch.equal(clip.read().movedim(1, -1), expected)


def test_a_failing_output_blocks_no_other_and_loses_nothing():
    is_down, flaky, steady = [True], [], []

    def output(metrics):
        if is_down[0] or metrics[0][2] == 1:  # It never takes the second value.
            raise ConnectionError("down")
        flaky.append(metrics)

    logger = MetricsLogger(Counter(), [output, steady.append])
    with all_warnings() as caught:
        for value in range(6):
            is_down[0] = value < 3
            logger.scalar("x", value)
            logger.write()
    assert len(caught) == 1
    assert [batch[0][2] for batch in steady] == list(range(6))
    assert [batch[0][2] for batch in flaky] == [0, 2, 3, 4, 5]


def test_a_retry_repeats_nothing():
    class Logger(TensorLogger):
        def log_scalar(self, name, value, step):
            scalars.append(name)

    scalars, tracker = [], Logger(failures=1)
    logger = MetricsLogger(Counter(), [LoggerOutput(tracker)])
    logger.add({"a": 1, "video": noise(2, 8, 8, 3), "b": 2})
    with pytest.warns(RuntimeWarning, match="tracker is down"):
        logger.write()
    logger.write()
    assert (scalars, len(tracker.calls)) == (["a", "b"], 1)


def test_a_backlog_has_a_limit_and_says_when_it_drops(monkeypatch):
    monkeypatch.setattr(retrying, "MAX_BACKLOG_BYTES", 1000)
    logger = MetricsLogger(step := Counter(), [lambda _: 1 / 0])
    with all_warnings() as caught:
        for _ in range(4):
            logger.scalar("x", 1)
            logger.write()
            step.increment()
    assert "from step 0 are dropped" in str(caught[-1].message)


def test_it_is_a_recorders_logger(tmp_path):
    logger = MetricsLogger(step := Counter(), [TensorBoardOutput(tmp_path)], multiplier=2)
    env = PaintedEnv([2]).append_transform(r := VideoRecorder(logger, "eval", skip=1, per_env=True))
    for _ in range(2):
        step.increment(10)
        env.rollout(2)
    env.rollout(1)
    r.dump(step=99)
    log_video(logger, "eval2", tensorboard_videos(tmp_path)[0].frames)
    found = [(v.name, v.step, steps(v.frames)) for v in tensorboard_videos(tmp_path)]
    whole = [0, 1, 2]
    assert found == [
        ("eval", 20, whole),
        ("eval", 40, whole),
        ("eval", 99, [0, 1]),
        ("eval2", 40, whole),
    ]


@pytest.mark.prompt
def test_a_recorders_clip_is_not_written_inside_a_step():
    batches = []
    logger = MetricsLogger(Counter(), [batches.append])
    env = PaintedEnv([2]).append_transform(r := VideoRecorder(logger, "eval", per_env=True))
    env.rollout(2)
    wait_until(lambda: env.reset() is not None and r.stats.clips)
    assert not batches
    logger.write()
    assert [(name, value.shape) for _, name, value in batches[0]] == [("eval", (1, 2, 3, 12, 32))]
