"""What following episodes costs: an idle trigger, unwatched envs and many open clips."""

import tempfile
import time
from statistics import median

import psutil
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import Compose, EnvBase, GymEnv, TransformedEnv

from benchmarks.measure import added_memory, print_table
from benchmarks.peers import Nothing
from benchmarks.workloads import WORKLOADS, footage_64, loop, start
from torchrl_video import PixelRenderTransform, VideoRecorder


class ReplayEnv(EnvBase):
    """Shows Atari footage at 64x64 in any number of envs, with episodes of 20 to 51 steps.

    It draws only its first 64 envs anew, so that it stays cheap beside the recorder.
    """

    def __init__(self, envs, frames):
        super().__init__(batch_size=[envs])
        self.frames = frames
        self.pixels = torch.zeros(envs, 64, 64, 3, dtype=torch.uint8)
        self.age = torch.zeros(envs, 1, dtype=torch.long)
        self.limit = 20 + torch.arange(envs)[:, None] * 7 % 32
        self.observation_spec = Composite(age=Unbounded((envs, 1), dtype=torch.long), shape=[envs])
        self.action_spec = Categorical(2, shape=[envs])

    def _set_seed(self, seed):
        pass

    def _show(self, **entries):
        self.pixels[:64] = self.frames[(self.age[:64, 0] + torch.arange(64) * 8) % len(self.frames)]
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


def idle_trigger(repeats):
    renders = []
    with tempfile.TemporaryDirectory() as folder:
        atari = GymEnv(WORKLOADS["atari"].env_id, render_mode="rgb_array")
        renderer = PixelRenderTransform(on_demand=True, preproc=lambda x: renders.append(1) or x)
        recorder = VideoRecorder(folder, "clip", episode_trigger=lambda _: False)
        base, idle = (
            TransformedEnv(atari, Compose(renderer.clone(), last)) for last in (Nothing(), recorder)
        )
        ratios = [
            loop(idle, start(idle), 300) / loop(base, start(base), 300) for _ in range(10 * repeats)
        ]
    print(
        f"A recorder whose trigger is off adds {median(ratios) - 1:.1%} to an Atari loop, over a "
        f"transform that does nothing in its place, and renders {len(renders)} frames.\n"
    )


def unwatched_envs(repeats):
    frames, seconds = footage_64(), {64: [], 4096: []}
    for _ in range(repeats):
        for envs, runs in seconds.items():
            with tempfile.TemporaryDirectory() as folder:
                recorder = VideoRecorder(folder, "clip", per_env=True, env_indices=range(4))
                env = replay_env(envs, frames, recorder)
                loop(env, start(env), 1000)
                env.close()
                runs.append(recorder.stats.seconds)
    few, many = map(median, seconds.values())
    print(
        f"Recording 4 envs for 1000 steps takes {few * 1e3:.0f} ms in the recorder out of 64 envs, "
        f"and {many * 1e3:.0f} ms out of 4096: {many / few:.2f} times.\n"
    )


def record_episodes(ready, frames, marks):
    with tempfile.TemporaryDirectory() as folder:
        env = replay_env(64, frames, recorder := VideoRecorder(folder, "clip", per_env=True))
        ready()
        td, rows, started = start(env), [], time.perf_counter()
        for mark in marks:
            while recorder.stats.clips < mark:
                _, td = env.step_and_maybe_reset(env.rand_action(td))
            recorder.flush()
            family = [psutil.Process(), *psutil.Process().children()]
            rows.append(
                [
                    recorder.stats.clips,
                    f"{time.perf_counter() - started:.1f} s",
                    f"{sum(member.memory_full_info().pss for member in family) / 1e6:.0f} MB",
                    sum(member.num_fds() for member in family),
                    sum(member.num_threads() for member in family),
                ]
            )
        env.close()
    return rows


def many_episodes():
    peak, rows = added_memory(record_episodes, footage_64(), (500, 1000, 1500, 2000))
    print(f"64 envs at 64x64, a clip for each episode: {peak:.0f} MB added at the peak.\n")
    print_table(["Episodes", "Time", "Memory of both processes", "Open files", "Threads"], rows)
