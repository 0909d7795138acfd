"""An env that paints who it is into its pixels, so a test can read back which frames were kept."""

import math

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, Transform

BLOCK = 4
HEIGHT, WIDTH = 3 * BLOCK, 8 * BLOCK

_BITS = (torch.arange(256)[:, None] >> torch.arange(8).repeat_interleave(BLOCK)) & 1
_ROWS = (150 * _BITS[:, None, :, None] + torch.tensor([70, 60, 50])).byte().repeat(1, BLOCK, 1, 1)


def paint(env, episode, step):
    """Three rows of eight bits, in blocks that survive lossy encoding."""
    numbers = torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, (env, episode, step))), -1)
    return _ROWS[numbers & 255].flatten(-4, -3)


def read(frames):
    """The ``(env, episode, step)`` of each ``(C, H, W)`` frame, or ``None`` for a black one."""
    grey = torch.stack(list(frames)).float().mean(1)
    blocks = grey.unflatten(1, (3, BLOCK)).unflatten(3, (8, BLOCK)).mean((2, 4))
    numbers = ((blocks > 135).long() << torch.arange(8)).sum(-1).tolist()
    return [tuple(n) if b.max() > 30 else None for n, b in zip(numbers, blocks, strict=True)]


def read_tiles(frames):
    """For each tile of a grid, in row order, what `read` gives."""
    return [read(tile) for row in frames.split(HEIGHT, -2) for tile in row.split(WIDTH, -1)]


def steps(frames):
    return [step for _, _, step in read(frames)]


def reward_of(env, episode, step):
    return (env + 1) * 0.5 + (episode * 7 % 5) - step * 0.25


class PaintedEnv(EnvBase):
    """Episode ``e`` of env ``i`` lasts ``lengths[i][e]`` steps; both lists repeat.

    Args:
        others: What a partial reset gives for the envs that go on: "stale" or "zero".
        resets_itself: A done step shows the first frame of the next episode.
        agents: Keep the flags and rewards of this many agents under "agents", and none at the root.
        in_place: Draw every frame into one buffer.
    """

    def __init__(
        self,
        lengths=(1000,),
        batch=(),
        *,
        first_id=0,
        others="stale",
        resets_itself=False,
        agents=0,
        in_place=False,
        pixels=True,
        **kwargs,
    ):
        super().__init__(batch_size=batch, **kwargs)
        self.lengths = [[n] if isinstance(n, int) else list(n) for n in lengths]
        self.others, self.resets_itself, self.agents = others, resets_itself, agents
        self.first_id, self.has_pixels = first_id, pixels
        self.ids = first_id + torch.arange(math.prod(batch)).view(batch)
        self.episode = torch.zeros(batch, dtype=torch.long)
        self.t = torch.zeros(batch, dtype=torch.long)
        self.buffer = paint(self.ids, 0, 0) if in_place else None
        self.renders = self.resets = 0
        observations = {"who": Unbounded((*batch, 3), dtype=torch.long)}
        if pixels:
            observations["pixels"] = Unbounded((*batch, HEIGHT, WIDTH, 3), dtype=torch.uint8)
        self.observation_spec = Composite(observations, shape=batch)
        self.action_spec = Categorical(2, shape=batch)
        shape = (*batch, agents) if agents else batch
        flag = Categorical(2, (*shape, 1), dtype=torch.bool)
        done = Composite(done=flag, terminated=flag.clone(), shape=shape)
        reward = Composite(reward=Unbounded((*shape, 1)), shape=shape)
        self.full_done_spec = Composite(agents=done, shape=batch) if agents else done
        self.full_reward_spec = Composite(agents=reward, shape=batch) if agents else reward

    def render(self):
        self.renders += 1
        return paint(self.ids, self.episode, self.t).numpy()

    def _set_seed(self, seed):
        pass

    def _restart(self, mask):
        self.episode = self.episode + (mask & (self.t > 0))
        self.t = torch.where(mask, 0, self.t)

    def _mask(self, td, key):
        mask = None if td is None else td.get(key, None)
        if mask is None:
            return torch.ones(self.batch_size, dtype=torch.bool)
        return mask.cpu().reshape(*self.batch_size, -1).any(-1)

    def _result(self, done, reward=None):
        td = TensorDict(
            who=torch.stack([self.ids, self.episode, self.t], -1), batch_size=done.shape
        )
        if self.has_pixels:
            pixels = paint(self.ids, self.episode, self.t)
            td["pixels"] = pixels if self.buffer is None else self.buffer.copy_(pixels)
        flags = TensorDict(done=done[..., None], terminated=done[..., None], batch_size=done.shape)
        if reward is not None:
            flags["reward"] = reward[..., None].float() / max(1, self.agents)
        if self.agents:
            return td.set("agents", torch.stack([flags] * self.agents, -1))
        return td.update(flags.clone())

    def _reset(self, td, **kwargs):
        self.resets += 1
        mask = self._mask(td, ("agents", "_reset") if self.agents else "_reset")
        self._restart(mask)
        result = self._result(torch.zeros_like(mask))
        if self.others == "zero" and self.has_pixels:
            result["pixels"] = result["pixels"] * mask[..., None, None, None]
        return result

    def _step(self, td):
        moved = self._mask(td, "_step")
        self.t = self.t + moved
        limits = [
            (own := self.lengths[i % len(self.lengths)])[episode % len(own)]
            for i, episode in enumerate(self.episode.flatten().tolist())
        ]
        done = self.t >= torch.tensor(limits).view(self.batch_size)
        reward = reward_of(self.ids, self.episode, self.t)
        if self.resets_itself:
            self._restart(done)
        return self._result(done, reward)


def native(env):
    """Mark a self-resetting env as TorchRL marks Isaac Lab's."""
    if not hasattr(Transform, "_reset_on_native_autoreset"):
        pytest.skip("this TorchRL leaves no env to reset itself")
    env._torchrl_native_autoreset = True
    return env


class UnlockedEnv(EnvBase):
    """A stateless env with no batch size of its own. Env ``i`` lasts ``2 + i`` steps."""

    batch_locked = False

    def __init__(self):
        super().__init__()
        who = Unbounded((3,), dtype=torch.long)
        pixels = Unbounded((HEIGHT, WIDTH, 3), dtype=torch.uint8)
        self.observation_spec = Composite(who=who, pixels=pixels)
        self.state_spec = Composite(who=who.clone())
        self.action_spec = Categorical(2)

    def _set_seed(self, seed):
        pass

    def _reset(self, td, **kwargs):
        who = torch.zeros(*td.batch_size, 3, dtype=torch.long)
        who[..., 0] = torch.arange(td.numel())
        return TensorDict(who=who, pixels=paint(*who.unbind(-1)), batch_size=td.batch_size)

    def _step(self, td):
        who = td["who"] + torch.tensor([0, 0, 1])
        env, episode, step = who.unbind(-1)
        return TensorDict(
            who=who,
            pixels=paint(env, episode, step),
            reward=reward_of(env, episode, step)[..., None],
            done=(step >= 2 + env)[..., None],
            batch_size=td.batch_size,
        )
