"""Isaac Lab as a stand-in, and the simulators that run on a CPU as they are."""

import re
import sys
from types import SimpleNamespace

import pytest
import torch

from test.envs import read
from test.helpers import ROOT, mean_error, run_script, tutorial
from test.loops.envs import Painted, episodes, expected
from test.loops.isaac_lab import StandIn
from test.scenes.envs import installed
from torchrl_video import RecordSimulator, list_clips, list_episodes

pytestmark = pytest.mark.timeout(900)  # The real ones compile their kernels and shaders first.

LENGTHS = [[3, 4], [5, 2]]


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setitem(sys.modules, "isaaclab.envs", SimpleNamespace(ManagerBasedRLEnv=StandIn))


def play(env, steps=7):
    env.reset()
    for _ in range(steps):
        env.step(None)
    env.close()


def episode(env, number, has_first, has_last):
    frames, *totals = expected(env, number, LENGTHS[env][number], has_last=has_last)
    return frames[not has_first :], *totals


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("config", "has_first", "has_last"),
    [({}, False, True), ({"rerenders": 1}, True, False), ({"has_rtx": False}, False, False)],
)
def test_the_stand_ins_clips_have_only_their_own_frames(run, version, config, has_first, has_last):
    play(RecordSimulator(StandIn(LENGTHS, version, **config), run))
    assert episodes(run) == {
        (env, n): episode(env, n, has_first, has_last) for env in (0, 1) for n in (0, 1)
    }
    assert {clip.fps for clip in list_clips(run)} == {16}


def test_the_stand_ins_viewport_before_3(run):
    play(RecordSimulator(StandIn(LENGTHS, 2, cameras=()), run))
    assert episodes(run) == {(0, n): episode(0, n, False, False) for n in (0, 1)}


def test_the_stand_in_is_wrapped_late_and_reset_in_part(run):
    (inner := StandIn([[9], [9]], 3)).reset()
    env = RecordSimulator(inner, run)
    env.step(None)
    env.reset(env_ids=torch.tensor([1]))
    env.step(None)
    env.close()
    assert env.unwrapped is inner
    assert sorted(read(clip.read()) for clip in list_clips(run)) == [
        [(0, 0, 1), (0, 0, 2)],
        [(1, 0, 1)],
        [(1, 1, 1)],
    ]


def test_a_first_reset_in_part_cuts_no_other_episode(run):
    (inner := StandIn([[4], [3]], 3)).reset()
    inner.step(None)
    env = RecordSimulator(inner, run)
    env.reset(None, torch.tensor([1]))
    for _ in range(3):
        env.step(None)
    env.close()
    assert {clip.env_index: clip.complete for clip in list_clips(run)} == {0: False, 1: True}


def test_an_attribute_is_set_on_the_env(run):
    RecordSimulator(inner := StandIn(LENGTHS, 3), run).episode_length_buf = 5
    assert inner.episode_length_buf == 5


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (StandIn(LENGTHS, 3, cameras=()), {}, "Add a camera sensor"),
        (StandIn(LENGTHS, 3, cameras=("a", "b")), {}, r"\['a', 'b'\]. Name one in camera="),
        (StandIn(LENGTHS, 2, cameras=()), {"env_indices": [1]}, "The viewport shows env 0"),
        (Painted(), {}, "Isaac Lab or mjlab"),
    ],
)
def test_what_cannot_be_filmed_is_refused(run, env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RecordSimulator(env, run, **options)


def test_the_recipe_of_the_manual_on_the_stand_in():
    page = (ROOT / "docs/batched.md").read_text()
    (code,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "def film(" in c)
    exec(code, names := {})
    names["film"](StandIn([[3]] * 4, 3), lambda observation: None, 3)
    assert len(episodes("runs/sim")) == 4


def moves(clip):
    frames = clip.read()
    return frames[0].float().std() > 5 and mean_error(frames[0], frames[-1]) > 0.05


@pytest.mark.long
@installed("mjlab")
def test_mjlab():
    tutorial("mjlab_cartpole.py", fresh=True)
    returns = sorted(each.episode_return for each in list_episodes("runs/mjlab"))
    clips = list_clips("runs/mjlab")
    assert len(returns) == 32
    assert sorted(clip.episode_return for clip in clips) == [returns[0], returns[-1]]
    assert all(clip.num_frames == clip.episode_length + 1 and moves(clip) for clip in clips)


@pytest.mark.long
@installed("mjlab")
def test_mjlab_gives_the_same_clips_whoever_resets_it():
    source = """
        import mjlab.tasks, numpy, torch
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.rl import RslRlVecEnvWrapper
        from mjlab.tasks.registry import load_env_cfg
        from torchrl_video import RecordSimulator

        def draw(state):
            return numpy.full((16, 16, 3), 128 + 50 * state["qpos"][0], numpy.uint8)

        for run in ("itself", "by_hand"):
            config = load_env_cfg("Mjlab-Cartpole-Balance")
            config.scene.num_envs, config.episode_length_s, config.seed = 2, 0.5, 0
            config.auto_reset = run == "itself"
            env = ManagerBasedRlEnv(config, device="cpu")
            env = RecordSimulator(env, run, render_later=draw, lossless=True)
            trainers = RslRlVecEnvWrapper(env)
            for _ in range(20):
                done = trainers.step(torch.ones(2, 1))[2]
                if done.any() and run == "by_hand":
                    env.reset(env_ids=done.nonzero()[:, 0])
            trainers.close()
    """
    run_script(source, fresh=True)
    itself, by_hand = (
        {(c.env_index, c.episode): c.read()[:, 0, 0, 0].tolist() for c in list_clips(run)}
        for run in ("itself", "by_hand")
    )
    assert itself == by_hand
    assert [len(frames) for frames in itself.values()] == [11] * 4
    assert all(frames[-1] > frames[-2] > frames[0] for frames in itself.values())


@pytest.mark.long
@installed("mujoco_playground")
def test_mujoco_playground():
    tutorial("playground_cartpole.py", fresh=True)
    returns = [each.episode_return for each in list_episodes("runs/playground") if each.counted]
    (clip,) = list_clips("runs/playground")
    assert len(returns) >= 128
    assert (clip.episode_return, clip.num_frames) == (max(returns), clip.episode_length)
    assert moves(clip)


@pytest.mark.long
@installed("mani_skill")
def test_maniskill():
    tutorial("maniskill_pushcube.py", fresh=True)
    clips = [clip for clip in list_clips("runs/maniskill") if clip.env_index == 0]
    assert [(c.num_frames, c.complete, c.success) for c in clips] == [(11, True, False)] * 2
    assert all(map(moves, clips))
