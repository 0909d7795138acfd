"""A stand-in for Isaac Lab's env, and not the real one, which needs a GPU and Isaac Sim.

It does things in the order of ``ManagerBasedRLEnv.step`` and ``reset`` in 2.3 and 3.0. Pictures are
drawn within the physics step, and again after a reset only with ``num_rerenders_on_reset``.
"""

from types import SimpleNamespace

import gymnasium
import torch

from test.envs import HEIGHT, WIDTH
from test.loops.envs import makers


class StandIn(gymnasium.Env):
    step_dt, device = 1 / 16, "cpu"

    def __init__(self, lengths, version, rerenders=0, cameras=("tiled",), has_rtx=True):
        self.envs, self.num_envs = [make() for make in makers(lengths)], len(lengths)
        self.version, self.render_mode, self.extras = version, "rgb_array", {}
        self.cfg = SimpleNamespace(
            num_rerenders_on_reset=rerenders, viewer=SimpleNamespace(env_index=0)
        )
        self.has_rtx = has_rtx and bool(cameras)
        self.images = torch.zeros(self.num_envs, HEIGHT, WIDTH, 3, dtype=torch.uint8)
        self.reward = torch.zeros(self.num_envs)
        self.flags = torch.zeros(2, self.num_envs, dtype=torch.bool)
        if version == 2:
            self.sim, output = SimpleNamespace(has_rtx_sensors=lambda: self.has_rtx), self.images
        else:
            self.has_rtx_sensors, self.video_recorders = self.has_rtx, []
            output = SimpleNamespace(torch=self.images)
        camera = SimpleNamespace(
            cfg=SimpleNamespace(data_types=["rgb"]), data=SimpleNamespace(output={"rgb": output})
        )
        sensors = {"contacts": SimpleNamespace(cfg=None), **dict.fromkeys(cameras, camera)}
        self.scene = SimpleNamespace(sensors=sensors)

    def reset(self, seed=None, env_ids=None, options=None):
        self._reset_idx(range(self.num_envs) if env_ids is None else env_ids)
        return {"policy": self.images}, self.extras

    def step(self, action):
        for index, env in enumerate(self.envs):
            _, self.reward[index], *flags, _ = env.step(0)
            self.flags[:, index] = torch.tensor(flags)
        self._draw()
        if len(ended := self.flags.any(0).nonzero()[:, 0]):
            self._reset_idx(ended)
        return {"policy": self.images}, self.reward, *self.flags, self.extras

    def render(self):
        if not self.has_rtx:
            self._draw()
        return self.images[0].numpy() if self.version == 2 else None

    def _reset_idx(self, env_ids):
        for index in env_ids:
            self.envs[index].reset()
        self.extras["log"] = {"Episode_Reward/alive": torch.tensor(0.0)}
        if self.has_rtx and self.cfg.num_rerenders_on_reset:
            self._draw()

    def _draw(self):
        for index, env in enumerate(self.envs):
            self.images[index] = torch.from_numpy(env.picture())
