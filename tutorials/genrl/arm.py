"""A small pixel env: an arm that turns and stretches, with inertia. It gives no reward."""

import math

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase

SIDE = 24
TOP_SPEED = torch.tensor([math.pi / 4, 0.25])  # A turn takes 8 steps, and a whole stretch 4.
INERTIA = 0.5
TABLE, ARM, HAND = torch.tensor([[30.0, 44, 72], [120, 150, 190], [255, 140, 50]])


class Arm(EnvBase):
    """Only ``pixels`` are observed. ``angle``, ``reach`` (0..1) and ``speed`` are for judging."""

    def __init__(self, envs):
        super().__init__(batch_size=[envs])
        pixels = Unbounded((envs, 3, SIDE, SIDE), dtype=torch.uint8)
        self.observation_spec = Composite(pixels=pixels, shape=[envs])
        self.action_spec = Bounded(-1, 1, (envs, 2))
        centres = (2 * torch.arange(SIDE) + 1) / SIDE - 1
        self.grid = torch.stack(torch.meshgrid(centres, -centres, indexing="xy"), dim=-1)

    @property
    def hand(self):
        return place(self.angle, self.reach)

    def _set_seed(self, seed):
        torch.manual_seed(seed)

    def _draw(self):
        hand = self.hand[:, None, None]
        along = (self.grid * hand).sum(-1, keepdim=True) / hand.square().sum(-1, keepdim=True)
        image = TABLE
        for colour, nearest, width in ((ARM, along.clamp(0, 1) * hand, 0.08), (HAND, hand, 0.24)):
            distance = (self.grid - nearest).norm(dim=-1, keepdim=True)
            image = torch.lerp(image, colour, ((width - distance) * SIDE / 2 + 0.5).clamp(0, 1))
        return TensorDict(pixels=image.round().byte().movedim(-1, 1), batch_size=self.batch_size)

    def _reset(self, td):
        self.angle, self.reach = math.tau * torch.rand(self.batch_size), torch.rand(self.batch_size)
        self.speed = torch.zeros(*self.batch_size, 2)
        return self._draw()

    def _step(self, td):
        self.speed = torch.lerp(TOP_SPEED * td["action"].clamp(-1, 1), self.speed, INERTIA)
        self.angle = self.angle + self.speed[:, 0]
        self.reach = (self.reach + self.speed[:, 1]).clamp(0, 1)
        nothing = torch.zeros(*self.batch_size, 1)
        return self._draw().update({"reward": nothing, "done": nothing.bool()})


def place(angle, reach):
    return torch.stack([angle.cos(), angle.sin()], dim=-1) * (0.35 + 0.4 * reach[..., None])


class Wander:
    """Random actions that are held for a while, and are often as large or as small as can be."""

    def __init__(self, env):
        self.action = self.draw(env.batch_size[0])

    def draw(self, envs):
        return (1.5 * (2 * torch.rand(envs, 2) - 1)).clamp(-1, 1) * (torch.rand(envs, 2) > 0.2)

    def __call__(self, td):
        changes = torch.rand_like(self.action) < 0.1
        self.action = torch.where(changes, self.draw(len(self.action)), self.action)
        return td.set("action", self.action)
