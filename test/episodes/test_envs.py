"""What a stored episode says of its env: the order of its spaces, its resets and its recipe."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from torchrl.envs import GymWrapper, SerialEnv

from test.episodes.manifests import manifests
from torchrl_video import EpisodeRecorder, EpisodeWriter, RecordEpisodes


class Arm(gymnasium.Env):
    def __init__(self):
        box = partial(spaces.Box, -1, 1, (2,), seed=0)
        inner = spaces.Dict([("y", box()), ("b", box())])
        self.observation_space = spaces.Dict([("z", box()), ("m", inner), ("a", box())])
        self.action_space = spaces.Dict([("xyz", box()), ("gripper", box())])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def leaves(manifest, role):
    listed = (space for space in manifest.env[role] if space["type"] not in ("Dict", "Tuple"))
    return ["/".join(space["key"]) for space in listed]


@pytest.mark.parametrize("way", ["single", "vector", "writer", "torchrl", "serial", "rollout"])
def test_the_order_is_that_of_the_spaces(run, way):
    if way in ("single", "vector"):
        inner = Arm() if way == "single" else gymnasium.vector.SyncVectorEnv([Arm])
        env = RecordEpisodes(inner, run)
        env.reset()
        env.step(env.action_space.sample())
    elif way == "writer":
        arm, env = Arm(), EpisodeWriter(run)
        env.reset(arm.reset()[0])
        env.step(action := arm.action_space.sample(), *arm.step(action)[:4])
    elif way == "rollout":
        data = GymWrapper(Arm()).rollout(1)
        for name in ("xyz", "gripper"):  # Only by its name is an entry known as an action.
            data.rename_key_(name, ("action", name))
        (env := EpisodeWriter(run)).extend(data)
    else:
        inner = GymWrapper(Arm()) if way == "torchrl" else SerialEnv(1, lambda: GymWrapper(Arm()))
        (env := inner.append_transform(EpisodeRecorder(run))).rollout(1)
    env.close()
    (manifest,) = manifests(run)
    assert leaves(manifest, "observations") == ["z", "m/y", "m/b", "a"]
    assert [key.removeprefix("action/") for key in leaves(manifest, "actions")] == [
        "xyz",
        "gripper",
    ]


def test_a_writer_lists_texts_long_tuples_and_late_entries_in_their_order(run):
    with EpisodeWriter(run) as writer:
        writer.reset({"task": "go", "b": 1.0})
        writer.step(tuple(range(11)), {"task": "go", "b": 1.0}, 0.0, False)
        writer.step(tuple(range(11)), {"a": np.ones(2), "b": 1.0, "task": "go"}, 0.0, True)
    (manifest,) = manifests(run)
    assert leaves(manifest, "observations") == ["task", "b", "a"]
    assert leaves(manifest, "actions") == [f"action/{place}" for place in range(11)]
