"""On demand, each kept frame is rendered once, and only for the envs that are filmed."""

import copy
from functools import partial

import pytest
from torchrl.envs import GymWrapper, ParallelEnv, SerialEnv

from test.envs import PaintedEnv, read
from torchrl_video import PixelRenderTransform, VideoRecorder, list_clips

LENGTHS = (3, 5, 4, 7)


def batch(kind=SerialEnv, **options):
    makers = [partial(PaintedEnv, [n], first_id=i, **options) for i, n in enumerate(LENGTHS)]
    return kind(4, makers)


def film(base, run, recorders, on_demand=True, **options):
    """Each clip's frames, by its recorder, env and episode."""
    env = base.append_transform(PixelRenderTransform("drawn", on_demand=on_demand, **options))
    for number, own in enumerate(recorders):
        env.append_transform(VideoRecorder(run, str(number), **{"in_keys": ["drawn"], **own}))
    env.rollout(12, break_when_any_done=False)
    env.transform.dump()
    return sorted((clip.tag, read(clip.read())) for clip in list_clips(run))


def renders(env):
    return [member.renders for member in env._envs]


EACH = {"per_env": True, "skip": 1}


@pytest.mark.parametrize(
    "recorders",
    [
        [{"env_indices": [0], "skip": 1}],
        [{"env_indices": [2], "skip": 1}, {"env_indices": [2], "skip": 2}],
        [{**EACH, "env_indices": [3, 1]}, {**EACH, "env_indices": [1], "skip": 3}],
        [{**EACH, "skip": 3}],
        [{**EACH, "skip": 2, "episode_trigger": lambda episode: episode == 1}],
    ],
)
def test_a_serial_env(tmp_path, recorders):
    clips = film(base := batch(pixels=False), tmp_path / "lazy", recorders)
    assert clips == film(batch(pixels=False), tmp_path / "eager", recorders, on_demand=False)
    kept = {frame for _, frames in clips for frame in frames}
    assert renders(base) == [sum(frame[0] == env for frame in kept) for env in range(4)]


@pytest.mark.slow
def test_a_parallel_env(run):
    base = batch(ParallelEnv, pixels=False)
    clips = film(base, run, [{**EACH, "env_indices": [2]}] * 2)
    kept = {frame for _, frames in clips for frame in frames}
    assert {frame[0] for frame in kept} == {2}
    assert list(base.renders) == [0, 0, len(kept), 0]
    base.close()


def test_a_gymnasium_vector_env(run):
    import gymnasium

    calls = []

    class Counted(gymnasium.Wrapper):
        def render(self):
            calls.append(self)
            return self.env.render()[::8, ::8]

    makers = [lambda: Counted(gymnasium.make("CartPole-v1", render_mode="rgb_array"))] * 3
    vector = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="Disabled")
    env = GymWrapper(vector).append_transform(PixelRenderTransform(on_demand=True))
    env.append_transform(VideoRecorder(run, "t", env_indices=[1], skip=1))
    calls.clear()
    env.rollout(4)
    env.transform.dump()
    assert calls == [vector.envs[1]] * 5


def test_one_env_and_two_recorders(run):
    base = PaintedEnv([20], pixels=False, in_place=True)
    first, second = film(base, run, [{"skip": 1}] * 2)
    assert first[1] == second[1] == [(0, 0, step) for step in range(13)]
    assert base.renders == 13


@pytest.mark.parametrize("options", [{}, {"preproc": copy.copy}])
def test_beside_a_stored_image_and_with_a_function_of_the_whole_batch(tmp_path, options):
    recorders = [{**EACH, "skip": 3, "env_indices": [1, 2], "in_keys": ["drawn", "pixels"]}]
    clips = film(base := batch(), tmp_path / "lazy", recorders, **options)
    assert clips == film(batch(), tmp_path / "eager", recorders, on_demand=False)
    assert bool(renders(base)[0]) == bool(options)
