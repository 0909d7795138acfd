"""The training step reaches every clip, and a dump need not split an episode."""

import gc
import json
import re
import threading

import pytest
import torch
from torchrl import collectors
from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer, SliceSampler
from torchrl.envs import Compose, ParallelEnv
from torchrl.trainers import LogValidationReward, Trainer

from test.envs import PaintedEnv, read, steps
from test.helpers import ROOT, TensorLogger, leftovers, load, needs_torchrl, wait_until
from test.loggers import stores
from torchrl_video import (
    Best,
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    FlightRecorder,
    TensorDictRecorder,
    VideoRecorder,
    dump_recorders,
    list_clips,
    publish_clips,
)
from torchrl_video.episode_files.names import episode_folders


def evaluate_twice(logger):
    env = PaintedEnv([3]).append_transform(VideoRecorder(logger, "eval", per_env=True, skip=1))
    evaluator = collectors.Evaluator(env, env.rand_action, num_trajectories=3, max_steps=5)
    for step in (1000, 2000):
        evaluator.evaluate(step=step)
    evaluator.shutdown()


def assert_two_evaluations(step_of_episode):
    found = [step for _, step in sorted(step_of_episode)]
    assert found == sorted(found)
    assert set(found) == {1000, 2000}
    assert min(found.count(1000), found.count(2000)) >= 3


@pytest.mark.parametrize("format", [None, "pt", "mp4"])
@needs_torchrl("0.12")
def test_an_evaluators_step_reaches_a_run_folder(run, format):
    evaluate_twice(run if format is None else CSVLogger(run.name, run.parent, format))
    clips = list_clips(run)
    assert_two_evaluations((read(clip.read())[0], clip.step) for clip in clips)
    assert all(clip.path.name.startswith(f"eval_{clip.step}") for clip in clips)
    assert {*(run / "videos").iterdir()} == {clip.path for clip in clips}
    assert [clip.episode for clip in clips] == sorted(clip.episode for clip in clips)
    assert all(len(clip.rewards()) == clip.num_frames for clip in clips)


@pytest.mark.slow
@pytest.mark.parametrize("store", stores.STORES)
def test_an_evaluators_step_reaches_every_tracker(tmp_path, store):
    evaluate_twice((store := store(tmp_path)).logger)
    assert_two_evaluations((read(video.frames)[0], video.step) for video in store.videos())


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("is_folder", [True, False])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"per_env": True}, [10, 10, 20, 20]),
        ({"episode_trigger": 2}, [10, 20]),
        ({"step_trigger": 3, "video_length": 2}, [10, 10, 20, 20]),
        ({"keep": lambda clip: clip.episode % 2}, [10, 20]),
        ({"keep": Best(1)}, [10, 20]),
        ({"per_env": True, "step_fn": lambda: 7}, [7, 7, 7, 7]),
        ({"dump_on_done": True}, [10, 10, 20, 20]),
    ],
)
def test_whose_step_a_clip_gets(run, options, expected, is_folder, wait):
    recorder = VideoRecorder(logger := run if is_folder else TensorLogger(), "t", **options)
    env = PaintedEnv([3]).append_transform(recorder)
    for step in (10, 20):
        env.rollout(6, break_when_any_done=False)
        recorder.dump(step=step, wait=wait)
    env.close()
    if "dump_on_done" in options and not is_folder:  # They wait only once a dump has given a step.
        expected = [0, 1, 20, 20]
    assert [clip.step for clip in (list_clips(run) if is_folder else logger.calls)] == expected


def test_a_folder_lists_a_clip_at_once_and_publishes_it_once(run):
    env = PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t", per_env=True))
    tracker = TensorLogger()
    for number, step in enumerate((10, 20, 30), start=1):
        env.rollout(3)
        recorder.flush()
        assert len(list_clips(run)) == number
        assert len(publish_clips(run, tracker)) == 1  # Its name may be one that another once had.
        recorder.dump(step=step)
        assert publish_clips(run, tracker) == []
    assert [(clip.step, clip.path.name) for clip in list_clips(run)] == [
        (step, f"t_{step}.mp4") for step in (10, 20, 30)
    ]


def test_a_deleted_clip_is_not_corrected(run):
    env = PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t", per_env=True))
    env.rollout(6, break_when_any_done=False)
    recorder.flush()
    list_clips(run)[0].path.unlink()
    recorder.dump(step=9)
    assert [path.name for path in (run / "videos").iterdir()] == ["t_9.mp4"]


def test_a_damaged_correction_is_left_out(run):
    env = PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t", per_env=True))
    env.rollout(3)
    recorder.flush()
    line = {"version": 2, "file": "../out.mp4", "replaces": "videos/t_0.mp4", "step": 1}
    (run / "index/other.jsonl").write_text(json.dumps(line | {"original": "x"}))
    with pytest.warns(UserWarning, match="damaged"):
        assert [clip.step for clip in list_clips(run)] == [3]


@pytest.mark.prompt
def test_a_tracker_waits_for_a_dump_only_so_long_unless_one_has_come(monkeypatch):
    timer = threading.Timer.__init__  # A minute passes in 60 ms.
    monkeypatch.setattr(threading.Timer, "__init__", lambda t, s, f: timer(t, s / 1000, f))
    recorder = VideoRecorder(logger := TensorLogger(), "t", per_env=True)
    env = PaintedEnv([3]).append_transform(recorder)
    env.rollout(3)
    wait_until(lambda: env.reset() is not None and logger.calls)
    recorder.dump(step=5)
    env.rollout(3)
    with pytest.raises(AssertionError, match="timed out"):
        wait_until(lambda: env.reset() is not None and len(logger.calls) > 1, seconds=0.5)
    recorder.dump(step=6)
    env.rollout(3)
    env.close()
    assert [call.step for call in logger.calls] == [3, 6, 9]


@pytest.mark.slow
def test_too_many_waiting_clips_are_sent_with_a_warning():
    recorder = VideoRecorder(logger := TensorLogger(), "t", per_env=True)
    env = PaintedEnv([2], (130,)).append_transform(recorder)
    with pytest.warns(RuntimeWarning, match="step_fn"):
        env.rollout(8, break_when_any_done=False)
    recorder.dump(step=9)
    assert [call.step for call in logger.calls][:: len(logger.calls) - 1] == [260, 9]


def collect(run, split, after_batch=lambda: None):
    env = PaintedEnv([15]).append_transform(EpisodeRecorder(run))
    env.append_transform(VideoRecorder(run, "t", per_env=True, skip=1))
    collector, batches = Collector(env, env.rand_action, frames_per_batch=10, total_frames=60), []
    for batch in collector:
        batches.append(batch.clone())
        dump_recorders(collector, step=10 * len(batches), split=split)
        after_batch()
    collector.shutdown()
    return torch.cat(batches)


@pytest.mark.parametrize("split", [True, False])
def test_dumps_leave_whole_episodes(run, split):
    lengths = []
    data = collect(run, split, lambda: lengths.append([len(e) for e in EpisodeDataset(run)]))
    assert lengths[:3] == ([[10], [15, 5], [15, 15]] if split else [[], [15], [15, 15]])
    dataset = EpisodeDataset(run)
    assert len(dataset) == len(dataset.filter(lambda clip: clip.complete)) == 4
    assert len([*(run / "episodes").iterdir()]) == 4
    for key in ("pixels", "action", ("next", "pixels"), ("next", "reward"), ("next", "done")):
        assert torch.equal(torch.cat([episode[key] for episode in dataset]), data[key])
    assert not leftovers(run)


def test_without_splitting_each_episode_is_one_clip_at_the_step_after_its_end(run):
    collect(run, split=False)
    clips = list_clips(run)
    assert [(clip.step, clip.complete) for clip in clips] == [(s, True) for s in (20, 30, 50, 60)]
    assert all(steps(clip.read()) == list(range(16)) for clip in clips)


def test_an_open_dataset_outlasts_the_growth_of_its_episode(run):
    env = PaintedEnv([150]).append_transform(recorder := EpisodeRecorder(run))
    data = env.rollout(7)
    recorder.dump()
    early, unread = EpisodeDataset(run), EpisodeDataset(run)
    buffer = ReplayBuffer(storage=early.storage(), sampler=SliceSampler(slice_len=7), batch_size=7)
    td = env.step_mdp(data[-1])
    for length in (60, 11, 72):
        assert (early[0] == data).all()
        td = env.step_mdp(env.rollout(length, tensordict=td, auto_reset=False)[-1])
        recorder.dump()
    assert torch.equal(buffer.sample()["pixels"], data["pixels"])
    assert (unread.filter(lambda clip: True)[0] == data).all()
    for first in (0, 7, 63, 66, 67, 78, 128, 149):
        assert steps(EpisodeDataset(run)[0, first:]["pixels"].movedim(-1, 1)) == [
            *range(first, 150)
        ]


@pytest.mark.parametrize(
    ("keep", "expected"), [(None, [4, 2]), (lambda clip: not clip.complete, [2]), (Best(1), [4, 2])]
)
def test_keep_judges_the_whole_episode_again(run, keep, expected):
    env = PaintedEnv([4]).append_transform(recorder := EpisodeRecorder(run, keep=keep))
    td = env.reset()
    for _ in range(3):
        for _ in range(2):
            td = env.step_and_maybe_reset(env.rand_action(td))[1]
        recorder.dump()
    env.close()
    assert [len(episode) for episode in EpisodeDataset(run)] == expected
    assert not leftovers(run)


def test_a_compose_passes_every_argument_of_a_dump_to_every_recorder(run):
    recorders = Compose(
        VideoRecorder(run, "plain", skip=1),
        VideoRecorder(run, "episodes", per_env=True),
        EpisodeRecorder(run),
        FlightRecorder(run),
        TensorDictRecorder(run / "rows", skip=1),
    )
    (env := PaintedEnv().append_transform(recorders)).rollout(4)
    env.transform.dump(step=3, split=False, wait=True)
    assert [(clip.tag, clip.step) for clip in list_clips(run)] == [("plain", 3)]
    assert len(EpisodeDataset(run)) == 0
    assert len(load(run / "rows_tensordict.t")) == 4


@pytest.mark.slow
def test_the_step_reaches_clips_in_workers(run):
    def make():
        return PaintedEnv([3]).append_transform(VideoRecorder(run, "t", per_env=True))

    env = ParallelEnv(2, make, mp_start_method="fork")
    for step in (10, 20):
        env.rollout(6, break_when_any_done=False)
        dump_recorders(env, step=step, split=False)
    env.close()
    clips = list_clips(run)
    assert sorted((clip.episode, clip.step) for clip in clips) == sorted(
        2 * [(0, 10), (1, 10), (2, 20), (3, 20)]
    )
    assert all(read(clip.read())[0][1] == clip.episode for clip in clips)


@pytest.mark.filterwarnings("ignore")
def test_the_manuals_recipes_give_a_trainers_step(run):
    page = (ROOT / "docs/pipelines.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[2], recipes := {})
    env = PaintedEnv([3]).append_transform(VideoRecorder(run, "train", per_env=True))
    trainer = Trainer(
        collector=Collector(env, env.rand_action, frames_per_batch=6, total_frames=12),
        total_frames=12,
        frame_skip=1,
        optim_steps_per_batch=0,
        loss_module=torch.nn.Identity(),
        progress_bar=False,
    )
    validation = PaintedEnv([3]).append_transform(recipes["validation_recorder"](trainer, run))
    hook = LogValidationReward(
        record_interval=1,
        record_frames=3,
        policy_exploration=validation.rand_action,
        environment=validation,
    )
    trainer.register_op("post_steps_log", hook)
    recipes["dump_workers_after_each_batch"](trainer)
    trainer.train()
    assert sorted((clip.tag, clip.step) for clip in list_clips(run)) == [
        *(("eval", step) for step in (6, 12)),
        *(("train", step) for step in (6, 6, 12, 12)),
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.prompt
def test_clips_that_are_not_kept_do_not_wait():
    def keep(clip):
        asked.append(clip)
        return not (clip.episode or clip.env_index)

    asked, logger = [], TensorLogger()
    recorder = VideoRecorder(logger, "t", per_env=True, keep=keep)
    env = PaintedEnv([2], (130,)).append_transform(recorder)
    for count in range(130, 521, 130):
        env.rollout(2)
        wait_until(lambda count=count: env.reset() is not None and len(asked) == count)
    recorder.dump(step=9)
    assert [call.step for call in logger.calls] == [9]


def test_a_bare_dump_does_not_give_the_step_of_an_earlier_one(run):
    def make():
        return PaintedEnv([3]).append_transform(VideoRecorder(run, "t", per_env=True))

    (old := make()).transform.dump(step=1000)
    (new := make()).load_state_dict(old.state_dict())
    new.rollout(5, break_when_any_done=False)
    new.transform.dump()
    assert [clip.step for clip in list_clips(run)] == [3, 5]


@pytest.mark.prompt
def test_an_episodes_keep_that_raises_ends_no_step_and_loses_nothing(run):
    env = PaintedEnv([3]).append_transform(recorder := EpisodeRecorder(run, keep=lambda _: 1 / 0))
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        env.rollout(6, break_when_any_done=False)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        recorder.flush()
    assert len(EpisodeDataset(run)) == 2


@pytest.mark.parametrize("length", [1, 20])
def test_a_close_right_after_a_dump_that_did_not_wait(run, length):
    (env := PaintedEnv().append_transform(recorder := EpisodeRecorder(run))).rollout(length)
    recorder.dump(wait=False)
    env.close()
    assert [len(episode) for episode in EpisodeDataset(run)] == [length]
    assert not leftovers(run)


@pytest.mark.slow
@pytest.mark.parametrize("split", [True, False])
def test_a_dump_ends_the_episodes_of_an_env_that_is_gone(run, split):
    recorder = EpisodeRecorder(run)
    PaintedEnv().append_transform(recorder.clone()).rollout(3)
    gc.collect()
    recorder.dump(split=split)
    assert [len(episode) for episode in EpisodeDataset(run)] == [3]
    assert not leftovers(run)


def test_a_dataset_opens_while_a_copy_is_replaced(run, monkeypatch):
    env = PaintedEnv().append_transform(recorder := EpisodeRecorder(run))
    last = env.rollout(3)[-1]
    recorder.dump()

    def list_then_grow(folder):
        found = episode_folders(folder)
        env.rollout(2, tensordict=env.step_mdp(last), auto_reset=False)
        recorder.dump()
        return found

    monkeypatch.setattr("torchrl_video.episodes.dataset.episode_folders", list_then_grow)
    assert len(EpisodeDataset(run).storage()) == 5
