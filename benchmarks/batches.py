"""What recording adds to the loop's own thread in batched envs that cost next to nothing."""

import tempfile
import time
from statistics import median

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, Transform
from torchrl.record import VideoRecorder as TorchRLVideoRecorder

from benchmarks.tables import print_table
from torchrl_video import EpisodeRecorder, FlightRecorder, VideoRecorder

BLOCK = 50


class BankEnv(EnvBase):
    """Only indexes a bank of frames. Its episodes last 60 to 123 steps, and are reset by mask."""

    def __init__(self, envs, bank):
        super().__init__(batch_size=[envs], device=bank.device)
        self.bank = bank
        places = torch.arange(envs, device=bank.device)
        self.age = torch.zeros(envs, 1, dtype=torch.long, device=bank.device)
        self.limit, self.offset = 60 + places[:, None] * 37 % 64, places * 8
        pixels = Unbounded((envs, *bank.shape[1:]), dtype=torch.uint8)
        self.observation_spec = Composite(pixels=pixels, shape=[envs])
        self.action_spec = Categorical(2, shape=[envs])

    def _set_seed(self, seed):
        pass

    def _show(self, **entries):
        pixels = self.bank.index_select(0, (self.age[:, 0] + self.offset) % len(self.bank))
        return TensorDict(pixels=pixels, **entries, batch_size=self.batch_size)

    def _reset(self, td, **kwargs):
        mask = None if td is None else td.get("_reset", None)
        self.age = self.age * (0 if mask is None else ~mask)
        return self._show()

    def _step(self, td):
        self.age = self.age + 1
        return self._show(reward=self.age / 100, done=self.age >= self.limit)


class Nothing(Transform):
    def _reset(self, td, reset_td):
        return reset_td

    def _step(self, td, next_td):
        return next_td


class Dropping:
    def log_video(self, name, video, step=None, **kwargs):
        pass


class Loop:
    def __init__(self, env, transform):
        self.env = env.append_transform(transform)
        self.td = self.env.reset()

    def block(self, clock=time.thread_time):
        """The seconds for each step."""
        env, td, began = self.env, self.td, clock()
        for _ in range(BLOCK):
            _, td = env.step_and_maybe_reset(env.rand_action(td))
        self.td = td
        return (clock() - began) / BLOCK


def _video(**options):
    return lambda run: VideoRecorder(run, "t", **options)


FOUR = {"per_env": True, "env_indices": range(4)}
CASES = {
    "per_env, 4 envs": (4, _video(per_env=True)),
    "per_env, 4 of 1,024": (1024, _video(**FOUR)),
    "The same with its trigger off": (1024, _video(**FOUR, episode_trigger=lambda n: False)),
    "A grid of 16": (16, _video()),
    "TorchRL's grid of 16, before it encodes": (
        16,
        lambda _: TorchRLVideoRecorder(Dropping(), "t"),
    ),
    "Our grid with an overlay": (16, _video(overlay=True)),
    "per_env, 64 envs": (64, _video(per_env=True)),
    "EpisodeRecorder, 16 envs": (16, EpisodeRecorder),
    "FlightRecorder, 16 envs": (16, FlightRecorder),
}


def compare(repeats):
    from benchmarks.workloads import small_footage

    torch.set_num_threads(1)  # Else the copies of the env would be timed on other threads.
    banks, rows = {side: small_footage(side) for side in (96, 16)}, []
    for name, (envs, make) in CASES.items():
        bank = banks[16 if envs > 64 else 96]
        with tempfile.TemporaryDirectory() as run:
            unit, bare = (
                Loop(BankEnv(4, banks[96]), Nothing()),
                Loop(BankEnv(envs, bank), Nothing()),
            )
            loop = Loop(BankEnv(envs, bank), recorder := make(run))
            rounds = []
            for _ in range(1 + 2 * repeats):
                # Five blocks together see a fair share of episode ends.
                times = [[each.block() for each in (unit, bare, loop)] for _ in range(5)]
                rounds.append([sum(column) / 5 for column in zip(*times, strict=True)])
                if isinstance(recorder, TorchRLVideoRecorder) and not isinstance(
                    recorder, VideoRecorder
                ):
                    recorder.dump()
            loop.env.close()
        added = [recording - idle for _, idle, recording in rounds[1:]]
        units = [each[0] for each in rounds[1:]]
        ratio = median(a / u for a, u in zip(added, units, strict=True))
        rows.append(
            (name, f"{ratio:.2f}", f"{1e6 * median(added):.0f} us", f"{1e6 * median(units):.0f} us")
        )
    print_table(("Work", "Added, in units", "Added", "The unit"), rows)
