"""Goal tasks whose every value follows from the env's index, its episode and its step."""

import gymnasium
import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack
from torchrl.data import NonTensor, Unbounded
from torchrl.envs import Transform

from test.envs import PaintedEnv, reward_of
from test.loops.envs import Painted

LENGTHS = [[3, 5, 2], [4, 2], [6]]
INFO_KEYS = {
    "task": ("task", "first"),
    "seed": "seed",
    "start": ("distance", "first"),
    "end": ("distance", "last"),
    **{how: ("distance", how) for how in ("sum", "mean", "min", "max")},
    "touched": ("contact", "any"),
}


def succeeds(env, episode):
    return (env + episode) % 2 == 0


def task(env, episode):
    return f"κόκκινο <b>{env}</b> куб {episode}"


def seed(env, episode):
    return 2**62 + 100 * env + episode  # A float would round it.


def distance(env, episode, step):
    return (3 * step + env + episode) % 7 / 4


def summary(env, episode, length):
    distances = [distance(env, episode, step) for step in range(length + 1)]
    return succeeds(env, episode), {
        "task": task(env, episode),
        "seed": seed(env, episode),
        "start": distances[0],
        "end": distances[-1],
        "sum": sum(distances[1:]),
        "mean": sum(distances[1:]) / length,
        "min": min(distances[1:]),
        "max": max(distances[1:]),
        "touched": length >= 4,
    }


def check(clips, least=6):
    finished = [clip for clip in clips if clip.complete]
    assert len(finished) >= least
    for clip in finished:
        wanted = summary(clip.env_index, clip.episode, clip.episode_length)
        assert (clip.success, clip.info) == wanted
        assert {name: type(v) for name, v in clip.info.items()} == {
            name: type(v) for name, v in wanted[1].items()
        }


class Goal(Transform):
    """It succeeds in its first step, and no longer at its end."""

    def __init__(self, name="success"):
        super().__init__()
        self.name = name

    def _call(self, td):
        env, episode, step = td["who"].unbind(-1)
        texts = [NonTensorData(task(e, n)) for e, n, _ in td["who"].reshape(-1, 3).tolist()]
        td["task"] = NonTensorStack(*texts) if td.ndim else texts[0]
        td[self.name] = (succeeds(env, episode) & (step == 1))[..., None]
        td["seed"], td["distance"] = seed(env, episode), distance(env, episode, step)[..., None]
        td["contact"], td["cost"] = step == 4, torch.stack([step, env], -1).float()
        return td

    def _reset(self, td, reset_td):
        return self._call(reset_td)

    def transform_observation_spec(self, spec):
        shape = spec.shape
        spec["task"] = NonTensor(shape=shape, example_data="")
        spec[self.name] = Unbounded((*shape, 1), dtype=torch.bool)
        spec["seed"], spec["distance"] = Unbounded(shape, dtype=torch.long), Unbounded((*shape, 1))
        spec["contact"], spec["cost"] = Unbounded(shape, dtype=torch.bool), Unbounded((*shape, 2))
        return spec


def goal_env(*recorders, lengths=LENGTHS, batch=(3,), name="success", **options):
    env = PaintedEnv(lengths, batch, **options).append_transform(Goal(name))
    for recorder in recorders:
        env.append_transform(recorder)
    return env


def roll(env, steps=16, policy=None):
    td = env.reset()
    for _ in range(steps):
        _, td = env.step_and_maybe_reset((policy or env.rand_action)(td))
    env.close()


class GymGoal(Painted):
    """Tells its task only at the reset, its success only at the end, and a contact only then."""

    def reset(self, **options):
        picture, _ = super().reset(**options)
        who = self.index, self.episode
        return picture, {"task": task(*who), "seed": seed(*who), "distance": distance(*who, 0)}

    def step(self, action):
        *result, _ = super().step(action)
        info = {"distance": distance(self.index, self.episode, self.t), "cost": 2.0 * self.t}
        info["contact"] = np.bool_(self.t == 4)
        if any(result[2:]):
            info["is_success"] = succeeds(self.index, self.episode)
        return *result, info


class Missions(gymnasium.ObservationWrapper):
    """Has its task in the observation, as MiniGrid does."""

    def __init__(self, env):
        super().__init__(env)
        letters = "".join(map(chr, range(32, 1200)))
        text = gymnasium.spaces.Text(99, charset=letters)
        self.observation_space = gymnasium.spaces.Dict(image=env.observation_space, mission=text)

    def observation(self, observation):
        return {"image": observation, "mission": task(self.env.index, self.env.episode)}


def return_of(env, episode, length):
    return sum(reward_of(env, episode, step + 1) for step in range(length))
