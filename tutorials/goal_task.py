"""Films only the failures of a careless demonstrator, and clones it from its successes alone.

The task is MiniGrid's Fetch: a mission names one of two objects, and picking up either ends the
episode. So `terminated` says nothing about success.

Needs: pip install . minigrid
"""

import argparse

import gymnasium
import minigrid
import numpy as np
import torch
from minigrid.core.actions import Actions
from torch import nn

from torchrl_video import EpisodeDataset, RecordEpisodes, RecordVideo

RUN = "runs/fetch"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=800)
arguments = parser.parse_args()
gymnasium.register_envs(minigrid)
rng = np.random.default_rng(0)
torch.manual_seed(0)


class Views(gymnasium.ObservationWrapper):
    """Two pictures for people, and for the policy a map of the wanted object and the other."""

    def __init__(self, env, has_pictures):
        super().__init__(env)
        self.has_pictures = has_pictures
        spaces = {
            "map": gymnasium.spaces.Box(0, 1, (2, 5, 5)),
            "mission": gymnasium.spaces.Text(60, charset="abcdefghijklmnopqrstuvwxyz "),
        }
        if has_pictures:
            spaces["room"] = gymnasium.spaces.Box(0, 255, (160, 160, 3), np.uint8)
            spaces["agent"] = gymnasium.spaces.Box(0, 255, (56, 56, 3), np.uint8)
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def observation(self, observation):
        world, cells = self.unwrapped, np.zeros((2, 5, 5), np.float32)
        for thing in world.grid.grid:
            if thing is not None and thing.can_pickup():
                is_wanted = (thing.type, thing.color) == (world.targetType, world.targetColor)
                offset = np.subtract(thing.cur_pos, world.agent_pos)
                cells[1 - is_wanted, 2 + offset @ world.dir_vec, 2 + offset @ world.right_vec] = 1
        seen = {"map": cells, "mission": observation["mission"]}
        if self.has_pictures:
            seen["room"] = world.get_frame(tile_size=32)
            seen["agent"] = world.get_frame(tile_size=8, agent_pov=True)
        return seen


def make_env(has_pictures):
    return Views(gymnasium.make("MiniGrid-Fetch-5x5-N2-v0"), has_pictures)


def fetch(cells, goal):
    """Walk to the object on one plane of the map, and pick it up."""
    ahead, right = np.argwhere(cells[goal if cells[goal].any() else 0])[0] - 2
    if (ahead, right) == (1, 0):
        return Actions.pickup
    if ahead > 0 and not cells[:, 3, 2].any():
        return Actions.forward
    return Actions.right if right > 0 else Actions.left


def play(env, seed, policy):
    """Return whether the episode succeeded."""
    observation, _ = env.reset(seed=seed)
    while True:
        observation, reward, terminated, truncated, _ = env.step(policy(observation["map"]))
        if terminated or truncated:
            return reward > 0


def clone(dataset):
    steps = torch.cat([episode.select("map", "action") for episode in dataset])
    network = nn.Sequential(nn.Flatten(-3), nn.Linear(50, 128), nn.ReLU(), nn.Linear(128, 4))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(300):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(steps["map"]), steps["action"]).backward()
        optimizer.step()
    return lambda cells: network(torch.from_numpy(cells)).argmax().item()


# MiniGrid has no key for success, but pays only for that.
about = {"success_key": "reward", "info_keys": ["mission"]}
env = RecordEpisodes(make_env(has_pictures=True), RUN, in_keys=["map"], **about)
env = RecordVideo(
    env,
    RUN,
    episode_trigger=lambda episode: episode < 20,
    keep=lambda clip: clip.complete and not clip.success,
    in_keys=["room", "agent"],
    mosaic=True,
    overlay=["step", "mission", "action"],
    caption=lambda clip: f"Failed after {clip.episode_length} steps: {clip.info['mission']}",
    fps=2,
    **about,
)
for seed in range(arguments.episodes):
    goal = rng.integers(2)  # The demonstrator does not read the mission.
    play(env, seed, lambda cells, goal=goal: fetch(cells, goal))
env.close()

everything, test_env = EpisodeDataset(RUN), make_env(has_pictures=False)
for name, dataset in [
    ("all episodes", everything),
    ("successes", everything.filter(lambda episode: episode.success)),
]:
    policy = clone(dataset)
    rate = np.mean([play(test_env, 10**6 + seed, policy) for seed in range(100)])
    print(f"From {name} ({len(dataset)}), the clone succeeds in {rate:.0%} of new rooms.")
print(f"To see the failures: torchrl-video ls {RUN}, or torchrl-video gallery {RUN}")
