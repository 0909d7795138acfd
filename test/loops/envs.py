"""Gymnasium envs that paint who they are, as `test.envs.PaintedEnv` does."""

import enum
from functools import partial

import gymnasium
import numpy as np
import torch

from test.envs import HEIGHT, WIDTH, paint, read, reward_of
from torchrl_video import list_clips

MODES = {"disabled": "Disabled", "next_step": "NextStep", "same_step": "SameStep"}


class Painted(gymnasium.Env):
    """Its episodes end by turns in termination and truncation. It draws into one buffer."""

    def __init__(self, lengths=(1000,), index=0, render_mode="rgb_array"):
        # At a rate that is no power of two, MoviePy may round a last frame away.
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 16}
        self.lengths, self.index, self.render_mode = lengths, index, render_mode
        self.observation_space = gymnasium.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.episode = self.t = self.renders = 0
        self.buffer = np.zeros((HEIGHT, WIDTH, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + (self.t > 0), 0
        return self.picture(), {}

    def step(self, action):
        self.t += 1
        is_done = self.t >= self.lengths[self.episode % len(self.lengths)]
        is_truncated = is_done and self.episode % 2 == 1
        reward = reward_of(self.index, self.episode, self.t)
        return self.picture(), reward, is_done and not is_truncated, is_truncated, {"t": self.t}

    def picture(self):
        return paint(self.index, self.episode, self.t).numpy()

    def render(self):
        self.renders += 1
        self.buffer[:] = self.picture()
        return self.buffer


class Copying(Painted):
    """For the libraries' own wrappers, which keep the array that they are given."""

    def render(self):
        return super().render().copy()


def makers(lengths, kind=Painted):
    return [partial(kind, own, index) for index, own in enumerate(lengths)]


def vector(lengths, mode, kind=Painted, is_async=False):
    build = gymnasium.vector.AsyncVectorEnv if is_async else gymnasium.vector.SyncVectorEnv
    return build(makers(lengths, kind), autoreset_mode=MODES[mode])


def run_single(env, steps):
    env.reset()
    for _ in range(steps):
        if any(env.step(0)[2:4]):
            env.reset()
    env.close()


def run_vector(env, steps):
    env.reset()
    mode = env.metadata["autoreset_mode"]
    assert isinstance(mode, enum.Enum)
    for _ in range(steps):
        _, _, terminated, truncated, _ = env.step(np.zeros(env.num_envs, int))
        if mode.name == "DISABLED" and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    env.close()


def run_sb3(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(np.zeros(env.num_envs, int))
    env.close()


class TensorBatch(gymnasium.Env):
    """No VectorEnv: it reuses its tensors, resets in the step, and has no render."""

    def __init__(self, lengths):
        self.envs = [make() for make in makers(lengths)]
        self.num_envs = len(lengths)
        self.camera = torch.zeros(self.num_envs, HEIGHT, WIDTH, 3, dtype=torch.uint8)
        self.reward = torch.zeros(self.num_envs)
        self.flags = torch.zeros(2, self.num_envs, dtype=torch.bool)
        self.extras = {}

    def reset(self, *, seed=None, options=None):
        for index, env in enumerate(self.envs):
            self.camera[index] = torch.from_numpy(env.reset()[0])
        return {"rgb": self.camera}, self.extras

    def step(self, action):
        for index, env in enumerate(self.envs):
            picture, self.reward[index], *flags, _ = env.step(0)
            self.camera[index], self.flags[:, index] = (
                torch.from_numpy(picture),
                torch.tensor(flags),
            )
        if self.flags.any():  # It stays there in later steps.
            self.extras["final_obs"] = {"rgb": self.camera.clone()}
        for index in self.flags.any(0).nonzero()[:, 0]:
            self.camera[index] = torch.from_numpy(self.envs[index].reset()[0])
        return {"rgb": self.camera}, self.reward, *self.flags, self.extras


def episodes(run, count=None):
    """The frames and totals of the first ``count`` complete episodes of each env."""
    return {
        (clip.env_index, clip.episode): (
            read(clip.read()),
            clip.episode_length,
            clip.episode_return,
        )
        for clip in list_clips(run)
        if clip.complete and (count is None or clip.episode < count)
    }


def expected(env, episode, length, skip=1, has_last=True):
    last = length - (not has_last)
    frames = [(env, episode, step) for step in sorted({*range(0, last + 1, skip), last})]
    return frames, length, sum(reward_of(env, episode, step + 1) for step in range(length))
