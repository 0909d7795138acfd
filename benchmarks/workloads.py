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
from torchrl.envs import GymWrapper, SerialEnv

gymnasium.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


@dataclass(frozen=True)
class Workload:
    env_id: str
    steps: int
    envs: int = 1

    def make(self, wrap=lambda env: env):
        """A TorchRL env whose only observation is its picture. ``wrap`` gets the Gymnasium env."""

        def single():
            env = gymnasium.make(self.env_id, render_mode="rgb_array")
            env.reset(seed=0)  # MuJoCo aims its camera by the state at the first render.
            return GymWrapper(wrap(env), from_pixels=True, pixels_only=True)

        env = single() if self.envs == 1 else SerialEnv(self.envs, single)
        env.set_seed(0)
        return env


WORKLOADS = {
    "atari": Workload("ALE/Seaquest-v5", 1500),
    "cartpole": Workload("CartPole-v1", 300),
    "cheetah": Workload("HalfCheetah-v5", 60),
    "grid": Workload("ALE/Seaquest-v5", 400, envs=16),
}


def start(env):
    torch.manual_seed(0)
    return env.reset()


def loop(env, td, steps):
    """Take random steps; return the seconds that it took."""
    started = time.perf_counter()
    for _ in range(steps):
        _, td = env.step_and_maybe_reset(env.rand_action(td))
    return time.perf_counter() - started


def footage_64():
    """600 frames of Seaquest at 64x64."""
    env = WORKLOADS["atari"].make()
    start(env)
    frames = env.rollout(600, break_when_any_done=False)["pixels"].movedim(-1, 1)
    return torch.nn.functional.interpolate(frames, (64, 64)).movedim(1, -1).contiguous()
