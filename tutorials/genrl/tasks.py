"""What the prompts show. The agent sees neither these scripts nor these measures."""

import math
from typing import NamedTuple

import torch
from arm import TOP_SPEED, place


class Hold(NamedTuple):
    """Bring the hand to a place, and keep it there."""

    angle: float
    reach: float

    def script(self, env):
        turn = (self.angle - env.angle + math.pi) % math.tau - math.pi
        wanted = torch.stack([turn, self.reach - env.reach], dim=-1)
        return ((wanted - env.speed) / TOP_SPEED).clamp(-1, 1)

    def measure(self, env):
        return -(env.hand - place(*torch.tensor(self))).norm(dim=-1)


class Spin(NamedTuple):
    """Turn as fast as possible, stretched out."""

    direction: float

    def script(self, env):
        return torch.tensor([self.direction, 1.0]).expand(*env.batch_size, 2)

    def measure(self, env):
        return self.direction * env.speed[:, 0] / TOP_SPEED[0]


TASKS = {
    "reach_up": Hold(math.pi / 2, 1.0),
    "tuck_left": Hold(math.pi, 0.0),
    "spin_left": Spin(1.0),
    "spin_right": Spin(-1.0),
}


def scripted(task, env):
    return lambda td: td.set("action", task.script(env))


def judge(env, policy, steps=48, ignored=8):
    """Each task's measure, as a mean over envs and steps, less the first few and the last."""
    measures = []

    def measure(*_):
        measures.append(torch.stack([task.measure(env).mean() for task in TASKS.values()]))

    env.rollout(steps, policy, callback=measure)
    return torch.stack(measures[ignored:]).mean(0)
