"""In any stack of TorchRL's transforms, each recorder keeps what has passed its own place."""

import itertools
import random
from contextlib import suppress

import pytest
import torch
from torchrl import envs

from test.envs import PaintedEnv
from test.helpers import TensorLogger, load, needs
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    FlightRecorder,
    TensorDictRecorder,
    VideoRecorder,
    list_clips,
)


def on_pixels(kind, *arguments, **options):
    return lambda: kind(*arguments, in_keys=["pixels"], **options)


# These keep their order, since each needs the images as those before it leave them.
ON_IMAGES = [
    on_pixels(envs.ToTensorImage),
    on_pixels(envs.Resize, 16, 24),
    on_pixels(envs.CenterCrop, 10),
    on_pixels(envs.GrayScale),
    on_pixels(envs.ObservationNorm, 0.25, 0.5),
]
ON_ANYTHING = [
    lambda: envs.StepCounter(4),
    envs.InitTracker,
    envs.RewardSum,
    envs.DoubleToFloat,
    lambda: envs.RewardScaling(1.0, 2.0),
    lambda: envs.CatTensors(["who"], "vector", del_keys=False),
    lambda: envs.RenameTransform(["who"], ["alias"], create_copy=True),
    lambda: envs.CatFrames(2, -1, in_keys=["who"], out_keys=["stacked"]),
    lambda: envs.DTypeCastTransform(torch.long, torch.long, in_keys=["who"]),
]
# These remove or change what the others read, so each comes last if at all.
LAST = [
    lambda: envs.FrameSkipTransform(2),
    lambda: envs.RewardClipping(-0.5, 0.5),
    lambda: envs.CatTensors(["who"], "joined"),
    lambda: envs.RenameTransform(["who"], ["renamed"]),
    lambda: envs.ExcludeTransform("pixels"),
    lambda: envs.UnsqueezeTransform(-1, in_keys=["who"]),
]


class Witness(envs.Transform):
    """Notes, in plain lists, the episodes of each env that pass it."""

    def __init__(self, size):
        super().__init__()
        self.episodes = [[] for _ in range(size)]
        self.in_order = []

    def _reset(self, td, result):
        mask = None if td is None else td.get("_reset", None)
        for row, observation in enumerate(result.reshape(-1).clone()):
            if mask is None or mask.reshape(-1)[row]:
                self.episodes[row].append([observation])
        return result

    def _step(self, td, result):
        self.in_order.append(result.clone().set("action", td["action"].clone()))
        for row, step in enumerate(self.in_order[-1].reshape(-1)):
            # A later frame skip may step on past the end.
            if not (episode := self.episodes[row][-1])[-1]["done"] or len(episode) == 1:
                episode.append(step)
        return result

    def stepped(self):
        return [episode for row in self.episodes for episode in row if len(episode) > 1]


def random_stack(rng):
    on_images = [ON_IMAGES[0], *(make for make in ON_IMAGES[1:] if rng.random() < 0.5)]
    stack = rng.sample(ON_ANYTHING, rng.randint(1, 5))
    place = 0
    for make in on_images if rng.random() < 0.7 else ():
        stack.insert(place := rng.randint(place, len(stack)), make)
        place += 1
    return [make() for make in stack], [make() for make in rng.sample(LAST, rng.randint(0, 1))]


def assert_same(stored, seen, key):
    assert torch.equal(stored[key], torch.stack([step[key] for step in seen])), key


def check_videos(logger, witness):
    episodes = witness.stepped()
    expected = [torch.stack([step["pixels"] for step in episode]) for episode in episodes]
    expected = [
        frames.movedim(-1, 1) if frames.dtype == torch.uint8 else (frames * 255).round()
        for frames in expected
    ]

    def flat(videos):
        return sorted(v.expand(-1, 3, -1, -1).to(torch.uint8).numpy().tobytes() for v in videos)

    assert flat(logger.videos) == flat(expected)


def check_episodes(run, witness):
    dataset, clips = EpisodeDataset(run), []
    dataset.filter(clips.append)
    assert len(dataset) == len(witness.stepped())
    for clip, stored in zip(clips, dataset, strict=True):
        seen = [e for e in witness.episodes[clip.env_index] if len(e) > 1][clip.episode]
        observed = {*seen[1].keys()} - {"done", "terminated", "truncated", "reward", "action"}
        assert {*stored["next"].keys()} - {"truncated"} == {*seen[1].keys()} - {
            "action",
            "truncated",
        }
        for key in observed:
            assert_same(stored, seen[:-1], key)
            assert_same(stored["next"], seen[1:], key)
        assert_same(stored, seen[1:], "action")
        assert_same(stored["next"], seen[1:], "reward")
        assert clip.episode_return == pytest.approx(stored["next", "reward"].sum().item())


def check_rows(rows, seen):
    for key in {*seen[0].keys()} - {"done", "truncated"}:
        assert_same(rows, seen, key)


@pytest.mark.parametrize("seed", range(40))
@needs("torchvision")
def test_random_stacks(run, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    batch = rng.choice([(), (2,)])
    recorders = [
        VideoRecorder(logger := TensorLogger(), "t", per_env=True, skip=1),
        EpisodeRecorder(run),
        flight := FlightRecorder(run),
        TensorDictRecorder(run / "rows", skip=1),
    ]
    (stack, last), witnesses = random_stack(rng), []
    stack = [[transform] for transform in stack]
    for recorder in recorders:
        witnesses.append(Witness(batch[0] if batch else 1))
        stack.insert(rng.randint(0, len(stack)), [witnesses[-1], recorder])
    transforms = [transform for group in stack for transform in group]
    env = PaintedEnv([[6, 2], [2, 8]], batch).append_transform(envs.Compose(*transforms, *last))
    env.rollout(11, break_when_any_done=False)
    paths = flight.save()
    env.transform.dump()
    check_videos(logger, witnesses[0])
    check_episodes(run, witnesses[1])
    for row, path in enumerate(paths):
        saved = load(path)
        seen = [step.reshape(-1)[row] for step in witnesses[2].in_order]
        check_rows(saved["next"].set("action", saved["action"]), seen)
    check_rows(load(run / "rows_tensordict.t"), witnesses[3].in_order)


@pytest.mark.parametrize("cause", ["a skipped step", "an inverse pass by hand"])
def test_an_inverse_pass_without_a_step_is_no_missed_step(run, cause):
    calls = itertools.count(1)
    stack = [EpisodeRecorder(run), VideoRecorder(run, "t", per_env=True)]
    if cause == "a skipped step":
        stack.insert(0, envs.ConditionalSkip(lambda td: torch.tensor(next(calls) % 3 == 0)))
    env = PaintedEnv([7]).append_transform(envs.Compose(*stack))

    def policy(td):
        td = env.rand_action(td)
        if cause == "an inverse pass by hand":
            env.transform.inv(td.clone())
        return td

    env.rollout(99, policy)
    env.close()
    assert [len(episode) for episode in EpisodeDataset(run)] == [7]
    assert [(clip.complete, clip.episode_length) for clip in list_clips(run)] == [(True, 7)]


def test_a_step_that_an_earlier_transform_loses_is_a_missed_step(run):
    def fail_once(td):
        if td["who"][2] == 2:
            raise TimeoutError
        return td

    env = PaintedEnv([4]).append_transform(fail_once)
    td = env.append_transform(VideoRecorder(run, "t", per_env=True)).reset()
    for _ in range(4):
        with suppress(TimeoutError):
            td = env.step_mdp(env.rand_step(td))
    env.close()
    assert [(clip.complete, clip.episode_length) for clip in list_clips(run)] == [(False, None)]
