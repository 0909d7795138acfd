import numpy as np
import pytest
import torch

from test.envs import paint, read
from test.loops.envs import MODES, vector
from test.summaries.envs import LENGTHS, GymGoal, distance, goal_env, roll
from torchrl_video import Recorder, RecordVectorVideo, VideoRecorder, list_clips, log_video
from torchrl_video.encoder import ring


def critic(td):
    env, episode, step = td["who"].unbind(-1)
    return td.update({"action": (step + env) % 2, "state_value": 10.0 * episode + step})


def same(curve, wanted):
    torch.testing.assert_close(curve, torch.tensor(wanted, dtype=torch.float32), equal_nan=True)


@pytest.mark.parametrize("overlay", [None, ["step", "action"]])
@pytest.mark.parametrize(
    "options",
    [
        {"per_env": True},
        {"per_env": True, "skip": 2, "env_indices": [2, 0, 1]},
        {"per_env": True, "max_frames": 2},
        {"env_indices": [1], "skip": 3},
        {"env_indices": [1], "step_trigger": 5, "video_length": 4},
    ],
)
def test_each_frame_has_its_own_values(run, options, overlay):
    curves = ["state_value", "action", "cost", "step"]
    recorder = VideoRecorder(run, "t", curves=curves, overlay=overlay, lossless=True, **options)
    roll(goal_env(recorder), 17, critic)
    clips = list_clips(run)
    assert clips
    for clip in clips:
        frames = read(clip.read()[..., :12, :32])
        same(clip.curve("cost"), [[step, env] for env, _, step in frames])
        same(clip.curve("step"), [step for *_, step in frames])
        values, actions = clip.curve("state_value"), clip.curve("action")
        for (env, episode, step), value, action in zip(frames, values, actions, strict=True):
            lengths = LENGTHS[env]
            is_last = step == lengths[episode % len(lengths)]
            is_newest = sum(lengths[n % len(lengths)] for n in range(episode)) + step == 17
            if is_last or is_newest:
                assert torch.stack([value, action]).isnan().all()
            elif not ("video_length" in options and (env, episode, step) == frames[-1]):
                assert (value, action) == (10 * episode + step, (step + env) % 2)


@pytest.mark.parametrize("mode", MODES)
def test_the_wrappers_keep_the_action_and_the_info(run, mode):
    env = vector(LENGTHS, mode, GymGoal)
    env = RecordVectorVideo(
        env, run, episode_trigger=1, per_env=True, curves=["action", "distance"]
    )
    env.reset()
    for _ in range(12):
        ended = np.logical_or(*env.step(np.array([1, 0, 1]))[2:4])
        if mode == "disabled" and ended.any():
            env.reset(options={"reset_mask": ended})
    env.close()
    for clip in (clip for clip in list_clips(run) if clip.complete):
        same(clip.curve("distance"), [distance(*who) for who in read(clip.read())])
        same(clip.curve("action"), [clip.env_index != 1] * clip.episode_length + [np.nan])


def test_curves_go_with_a_clip_and_name_their_keys(run, cli):
    roll(goal_env(VideoRecorder(run, "t", per_env=True, curves=["cost"])), 3)
    clip = list_clips(run)[0]
    log_video(run / "copy", "t", clip)
    cli("convert", run / "copy", "--format", "gif")
    assert [c.curve("cost").tolist() for c in list_clips(run / "copy")] == [
        clip.curve("cost").tolist()
    ] * 2
    with pytest.raises(KeyError, match=r"\['cost'\], and no 'value'"):
        clip.curve("value")


def test_a_key_that_never_comes_is_warned_of_and_text_is_refused(run):
    with pytest.warns(UserWarning, match="curves names 'value'.*'distance'"):
        roll(goal_env(VideoRecorder(run, "t", per_env=True, curves=["value"])), 4)
    with pytest.raises(TypeError, match="curves takes real numbers"):
        goal_env(VideoRecorder(run, "t", per_env=True, curves=["task"])).reset()


@pytest.mark.slow
def test_curves_that_are_larger_than_the_encoders_ring(run):
    frame, names = paint(0, 0, 0).numpy(), [f"k{n}" for n in range(20)]
    steps = ring.CAPACITY // (4 * 64 * len(names))
    with Recorder(run, "t", curves=names) as recorder:
        recorder.reset(frame)
        for step in range(steps):
            recorder.step(frame, 0, info=dict.fromkeys(names, np.full(64, step)))
    assert list_clips(run)[0].curve("k19")[1:, -1].tolist() == list(range(steps))
