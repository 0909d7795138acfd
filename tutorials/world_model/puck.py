"""A small pixel env with something to learn: thrust, inertia and walls."""

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase

SIDE = 48
RADIUS = 0.13
TABLE = torch.tensor([30.0, 44.0, 72.0])
PUCK = torch.tensor([255.0, 140.0, 50.0])


class Puck(EnvBase):
    """The action pushes a puck, which glides on and bounces off the walls."""

    def __init__(self, envs):
        super().__init__(batch_size=[envs])
        pixels = Unbounded((envs, 3, SIDE, SIDE), dtype=torch.uint8)
        self.observation_spec = Composite(pixels=pixels, shape=[envs])
        self.action_spec = Bounded(-1, 1, (envs, 2))
        centres = (torch.arange(SIDE) + 0.5) / SIDE
        self.grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=-1)

    def _set_seed(self, seed):
        torch.manual_seed(seed)

    def _draw(self):
        distance = (self.grid - self.place[:, None, None]).norm(dim=-1, keepdim=True)
        image = torch.lerp(TABLE, PUCK, ((RADIUS - distance) * SIDE + 0.5).clamp(0, 1))
        return TensorDict(pixels=image.round().byte().movedim(-1, 1), batch_size=self.batch_size)

    def _reset(self, td):
        self.place = RADIUS + (1 - 2 * RADIUS) * torch.rand(*self.batch_size, 2)
        self.speed = 0.04 * torch.nn.functional.normalize(torch.randn_like(self.place), dim=-1)
        return self._draw()

    def _step(self, td):
        self.speed = 0.8 * self.speed + 0.02 * td["action"]
        moved = self.place + self.speed
        inside = moved.clamp(RADIUS, 1 - RADIUS)
        self.speed = torch.where(moved == inside, self.speed, -self.speed)
        self.place = 2 * inside - moved
        reward = -(self.place - 0.5).norm(dim=-1, keepdim=True)
        return self._draw().update({"reward": reward, "done": torch.zeros_like(reward).bool()})


class Wander:
    """Random actions that are held for a few steps, so that the puck gets somewhere."""

    def __init__(self, envs):
        self.action = torch.zeros(envs, 2)

    def __call__(self, td):
        changes = torch.rand(len(self.action), 1) < 0.25
        self.action = torch.where(changes, 2 * torch.rand_like(self.action) - 1, self.action)
        return td.set("action", self.action)
