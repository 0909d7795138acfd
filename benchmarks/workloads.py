"""Real envs, stepped the same way on every run."""

import os

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("MUJOCO_GL", "osmesa")

import time
from dataclasses import dataclass

import ale_py
import gymnasium
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, GymWrapper, SerialEnv

gymnasium.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


@dataclass(frozen=True)
class Workload:
    env_id: str
    steps: int
    envs: int = 1

    def make(self, from_pixels=True):
        """A TorchRL env whose only observation is its picture, or else its own observation."""

        def single():
            env = gymnasium.make(self.env_id, render_mode="rgb_array")
            env.reset(seed=0)  # MuJoCo aims its camera by the state at the first render.
            return GymWrapper(env, from_pixels=from_pixels, pixels_only=from_pixels)

        env = single() if self.envs == 1 else SerialEnv(self.envs, single)
        env.set_seed(0)
        return env


WORKLOADS = {
    "atari": Workload("ALE/Seaquest-v5", 1500),
    "cartpole": Workload("CartPole-v1", 1000),
    "cheetah": Workload("HalfCheetah-v5", 60),
    "grid": Workload("ALE/Seaquest-v5", 400, envs=16),
}


class ReplayEnv(EnvBase):
    """Shows Atari footage in any number of envs, with episodes of 20 to 51 steps.

    It draws only its first 64 envs anew, so that it stays cheap beside the recorder.
    """

    def __init__(self, envs, frames):
        super().__init__(batch_size=[envs])
        self.frames = frames
        self.pixels = torch.zeros(envs, *frames.shape[1:], dtype=torch.uint8)
        self.age = torch.zeros(envs, 1, dtype=torch.long)
        self.limit = 20 + torch.arange(envs)[:, None] * 7 % 32
        self.observation_spec = Composite(age=Unbounded((envs, 1), dtype=torch.long), shape=[envs])
        self.action_spec = Categorical(2, shape=[envs])

    def _set_seed(self, seed):
        pass

    def _show(self, **entries):
        ages = self.age[:64, 0]
        self.pixels[:64] = self.frames[(ages + torch.arange(len(ages)) * 8) % len(self.frames)]
        return TensorDict(pixels=self.pixels, age=self.age, batch_size=self.batch_size, **entries)

    def _reset(self, td, **kwargs):
        mask = None if td is None else td.get("_reset", None)
        self.age = self.age * (0 if mask is None else ~mask)
        return self._show()

    def _step(self, td):
        self.age = self.age + 1
        return self._show(reward=torch.ones(self.age.shape), done=self.age >= self.limit)


def replay_env(envs, frames, recorder):
    """The pixels end at the recorder, so that TorchRL does not copy them at each reset."""
    env = ReplayEnv(envs, frames).append_transform(recorder)
    return env.append_transform(lambda td: td.exclude("pixels"))


def start(env):
    torch.manual_seed(0)
    return env.reset()


def loop(env, td, steps):
    """Take random steps; return the seconds that it took."""
    started = time.perf_counter()
    for _ in range(steps):
        _, td = env.step_and_maybe_reset(env.rand_action(td))
    return time.perf_counter() - started


def small_footage(side=64):
    """600 square frames of Seaquest."""
    env = WORKLOADS["atari"].make()
    start(env)
    frames = env.rollout(600, break_when_any_done=False)["pixels"].movedim(-1, 1)
    return torch.nn.functional.interpolate(frames, (side, side)).movedim(1, -1).contiguous()
