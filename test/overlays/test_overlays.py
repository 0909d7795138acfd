import math
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, OneHot
from torchrl.envs import StepCounter, TransformedEnv

from test.envs import HEIGHT, WIDTH, PaintedEnv, UnlockedEnv, native, paint, read, reward_of
from test.helpers import TensorLogger, all_warnings, mean_error, noise, start_script, wait_until
from test.overlays.reading import marks, numbers, painted, texts
from torchrl_video import VideoRecorder, list_clips
from torchrl_video.arrays import host
from torchrl_video.media.lettering import BLUE
from torchrl_video.overlays.widgets import format_number

TILE = (64, WIDTH + 128)


@pytest.fixture(params=["host", "device"])
def _anywhere(request, monkeypatch):
    """The numbers are NumPy arrays on the host, and tensors on an accelerator."""
    if request.param == "device":
        monkeypatch.setattr(host, "is_on_host", lambda frames: False)


pytestmark = pytest.mark.usefixtures("_anywhere")


def film(env, steps, policy=None, after=(), stop=False, **options):
    logger = TensorLogger()
    env = env.append_transform(VideoRecorder(logger, "t", **{"skip": 1, "overlay": True} | options))
    for transform in after:
        env.append_transform(transform)
    env.rollout(steps, policy, break_when_any_done=stop)
    env.close()
    return logger.videos


def pictures(video):
    return read(video[..., :HEIGHT, :WIDTH])


def tiles(video):
    rows = video[..., 2:, 2:].split(TILE[0] + 2, -2)
    return [tile for row in rows for tile in row.split(TILE[1] + 2, -1)]


def assert_numbers_match_pictures(video):
    seen = pictures(video)
    assert numbers(video, "step") == [step for *_, step in seen]
    assert numbers(video, "reward") == [reward_of(*who) if who[2] else None for who in seen]
    assert numbers(video, "return") == [
        sum(reward_of(env, episode, s + 1) for s in range(step)) for env, episode, step in seen
    ]


def critic(td):
    """Writes what it saw, so that a test can tell which frame a value is from."""
    env, episode, step = td["who"].unbind(-1)
    return td.set("value", 100.0 * env + 10 * episode + step).set("action", step % 2)


@pytest.mark.parametrize("skip", [1, 2, 3])
def test_each_number_belongs_to_its_frame(skip):
    (video,) = film(PaintedEnv([[4, 7]]), 14, skip=skip)
    assert len(video) == 17 // skip
    assert_numbers_match_pictures(video)
    episodes = [episode for _, episode, _ in pictures(video)]
    last = [i for i in range(len(video) - 1) if episodes[i] != episodes[i + 1]]
    assert marks(video) == dict.fromkeys(last, "terminated")


@pytest.mark.parametrize("agents", [0, 2])
@pytest.mark.parametrize("options", [{}, {"dump_on_done": True}, {"step_trigger": 4}])
def test_each_tile_of_a_grid_has_its_own_numbers(options, agents):
    videos = film(PaintedEnv([3, 4, 6], (3,), agents=agents), 9, **options)
    for video in videos:
        *shown, blank = tiles(video)
        assert [pictures(tile)[0][0] for tile in shown] == [0, 1, 2]
        assert not texts(blank[0], "step")
        for tile, length in zip(shown, [3, 4, 6], strict=True):
            assert_numbers_match_pictures(tile)
            ends = [i for i, who in enumerate(pictures(tile)) if who[2] == length]
            assert marks(tile) == dict.fromkeys(ends, "terminated")


@pytest.mark.parametrize("skip", [1, 2])
def test_per_env_clips_show_what_the_policy_did_on_seeing_each_frame(skip):
    overlay = ["step", "reward", "return", "value", "action"]
    env = PaintedEnv([3, 5, 4], (3,))
    videos = film(env, 15, critic, per_env=True, env_indices=[1, 0], overlay=overlay, skip=skip)
    assert len(videos) == 5 + 3
    for video in videos:
        assert_numbers_match_pictures(video)
        *acted_on, _ = pictures(video)
        assert numbers(video, "value") == [*(100 * i + 10 * e + s for i, e, s in acted_on), None]
        assert numbers(video, "action") == [*(s % 2 for *_, s in acted_on), None]
        assert marks(video) == {len(video) - 1: "terminated"}


def test_a_terminal_frame_does_not_get_the_next_episodes_action():
    (video,) = film(PaintedEnv([2, 5], (2,)), 4, critic, overlay=["value"])
    assert numbers(video, "value", tile=0) == [0, 1, None, 11, None]
    assert numbers(video, "value", tile=1) == [100, 101, 102, 103, None]


def test_a_key_of_the_observation_is_shown_with_the_last_frame_too():
    env = PaintedEnv([3]).append_transform(StepCounter())
    (video,) = film(env, 3, overlay=[("next", "step_count")], stop=True)
    assert numbers(video, "step_count") == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"dump_on_done": True}, {"per_env": True, "skip": 2}])
@pytest.mark.parametrize("stop", [True, False])
def test_a_later_truncation_is_marked(options, stop):
    video = film(PaintedEnv(), 7, after=[StepCounter(5)], stop=stop, **options)[0]
    assert marks(video) == {pictures(video).index((0, 0, 5)): "truncated"}


def test_a_clip_that_ends_before_its_episode_has_no_mark():
    for options in ({"max_frames": 3, "per_env": True}, {"step_trigger": 99, "video_length": 3}):
        (video,) = film(PaintedEnv([6]), 6, stop=True, **options)
        assert marks(video) == {}


@pytest.mark.parametrize("options", [{}, {"per_env": True}])
@pytest.mark.parametrize("kind", ["native", "blank"])
def test_envs_that_reset_themselves(kind, options):
    if kind == "native":
        env = native(TransformedEnv(PaintedEnv([3], resets_itself=True)))
    else:
        env = PaintedEnv([3], resets_itself=True, auto_reset=True, auto_reset_replace=True)
    video = torch.cat(film(env, 8, **options))
    assert_numbers_match_pictures(video)
    seen = pictures(video)
    last = [i for i in range(len(seen) - 1) if seen[i][1] != seen[i + 1][1]]
    assert len(last) == 2
    assert marks(video) == dict.fromkeys(last, "terminated")


def test_envs_that_stand_still_keep_their_numbers():
    for env, first in ((PaintedEnv([2, 3], (2,)), None), (UnlockedEnv(), TensorDict(batch_size=2))):
        logger = TensorLogger()
        env = env.append_transform(VideoRecorder(logger, "t", skip=1, overlay=True))
        td = env.reset(first)
        env.rollout(9, tensordict=td, auto_reset=False, break_when_all_done=True)
        env.close()
        for tile in tiles(logger.videos[0]):
            assert_numbers_match_pictures(tile)
        assert numbers(logger.videos[0], "step") == [0, 1, 2, 2]


@pytest.mark.parametrize("size", [(64, 64), (65, 63), (210, 160), (400, 600)])
def test_the_picture_and_the_observation_are_untouched(size):
    logger, images = TensorLogger(), noise(3, *size, 3)
    recorder = VideoRecorder(logger, "t", overlay=True)
    data = TensorDict(pixels=images.clone(), reward=torch.ones(3), batch_size=[3])
    assert set(recorder(data).keys()) == {"pixels", "reward"}
    recorder.dump()
    assert torch.equal(data["pixels"], images)
    assert torch.equal(logger.videos[0][..., : size[0], : size[1]], images.movedim(-1, 1))


def test_text_beside_a_64_pixel_frame_survives_encoding(run):
    env, logger = PaintedEnv([40]), TensorLogger()
    for target in (run, logger):
        env = env.append_transform(VideoRecorder(target, "t", overlay=True, resize=(64, 64)))
    env.rollout(40)
    env.close()
    exact, lossy = logger.videos[0], list_clips(run)[0].read()
    assert exact.shape[2:] == (64, 192)
    digits = (..., slice(0, 14), slice(96, 116))
    errors = torch.tensor([[mean_error(a[digits], b[digits]) for b in exact] for a in lossy])
    assert errors.argmin(1).tolist() == list(range(len(exact)))


@pytest.mark.parametrize("options", [{}, {"dump_on_done": True}])
def test_numbers_stay_true_across_pauses(options):
    logger, overlay = TensorLogger(), ["step", "reward", "return", "value"]
    recorder = VideoRecorder(logger, "t", skip=1, overlay=overlay, **options)
    env = PaintedEnv([8]).append_transform(recorder)
    td = env.reset()
    for step in range(13):
        with recorder.paused() if step in (2, 3, 4, 7, 8, 9) else nullcontext():
            _, td = env.step_and_maybe_reset(critic(td))
    env.close()
    video = torch.cat(logger.videos)
    assert_numbers_match_pictures(video)
    assert numbers(video, "value") == [0, 1, 2, 6, 7, 13, 14, None]


@pytest.mark.parametrize("key", ["pixels", ("next", "pixels")])
def test_a_stored_rollout(key):
    data, logger = PaintedEnv([3]).rollout(8, critic, break_when_any_done=False), TensorLogger()
    recorder = VideoRecorder(logger, "t", [key], overlay=["step", "reward", "return", "action"])
    for _ in range(2):
        recorder(data)
        recorder.dump()
        assert_numbers_match_pictures(video := logger.videos[-1])
        assert numbers(video, "action") == data["action"].tolist()
        assert marks(video) == {2: "terminated", 5: "terminated"}


@pytest.mark.parametrize(("spec", "text"), [(OneHot(3), "2"), (Categorical(5, (3,)), "")])
def test_only_a_one_hot_action_is_named_by_its_index(spec, text):
    env = PaintedEnv()
    env.action_spec = spec
    action = torch.tensor([0, 0, 1]).to(spec.dtype)
    (video,) = film(env, 2, lambda td: td.set("action", action), overlay=["action"])
    assert texts(video[0], "action") == [text]


def test_a_trace_follows_its_values():
    logger, values = TensorLogger(), torch.tensor([0.0, 1, 2, 3, math.nan, 1, math.inf])
    recorder = VideoRecorder(logger, "t", overlay=["loss"])
    recorder(TensorDict(pixels=paint(0, 0, torch.arange(7)), loss=values, batch_size=[7]))
    recorder.dump()
    (video,) = logger.videos
    assert [texts(frame, "loss")[0] for frame in video] == ["0", "1", "2", "3", "nan", "1", "inf"]
    rows, columns = painted(video[-1], BLUE).nonzero()
    height = {x // 2: -y for y, x in zip(rows, columns - columns.min(), strict=True) if x % 2}
    assert sorted(height) == [0, 1, 2, 3, 5]
    assert height[0] < height[1] == height[5] < height[2] < height[3]


def test_an_action_is_bars_on_the_scale_of_its_spec():
    env = PaintedEnv()
    env.action_spec = Bounded(-2, 2, (3,))
    action = torch.tensor([2.0, -1.0, 0.0])
    (video,) = film(env, 2, lambda td: td.set("action", action), overlay=["action"])
    ink = painted(video[0], BLUE)
    first, second = np.split(ink, [np.flatnonzero(np.diff(ink.any(0)))[1] + 1], axis=1)
    up, down = first.any(1).nonzero()[0], second.any(1).nonzero()[0]
    assert up.max() == down.min()
    assert len(up) - 1 == pytest.approx(2 * (len(down) - 1), abs=1)


def test_a_killed_process_keeps_the_frame_that_waited_for_its_notes(run):
    script = """
        import os, signal, sys
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder
        recorder = VideoRecorder(sys.argv[1], "t", skip=1, overlay=True, lossless=True)
        PaintedEnv().append_transform(recorder).rollout(6)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    with start_script(script, run) as process:
        assert process.wait() == -signal.SIGKILL
    wait_until(lambda: list_clips(run))
    assert numbers(list_clips(run)[0].read(), "step") == list(range(7))


def test_a_missing_key_warns_once_and_is_shown_when_it_comes():
    def policy(td):
        return critic(td) if td["who"][2] > 2 else td.set("action", torch.tensor(0))

    with all_warnings() as caught:
        (video,) = film(PaintedEnv(), 5, policy, overlay=["value"])
    (message,) = [str(w.message) for w in caught if "overlay" in str(w.message)]
    assert "'value'" in message
    assert "'who'" in message
    assert numbers(video, "value") == [None, None, None, 3, 4, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overlay": ["pixels"]}, "1152 values for each env"),
        ({"overlay": ["step", "step"]}, "different keys"),
        ({"overlay": 3}, "overlay must be"),
        ({"make_grid": False}, "make_grid=True or per_env=True"),
    ],
)
def test_bad_overlays(options, message):
    with pytest.raises(ValueError, match=message):
        film(PaintedEnv(batch=(2,)), 2, **options)


def test_numbers_are_short_and_right_to_two_digits():
    assert format_number(-0.0) == "0"
    rng = np.random.default_rng(0)
    for value in (rng.standard_normal(2000) * 10.0 ** rng.integers(-12, 12, 2000)).tolist():
        assert len(text := format_number(value)) <= 8
        assert float(text) == pytest.approx(value, rel=0.05, abs=5e-4 * (abs(value) >= 1e-3))
