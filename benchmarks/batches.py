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
from benchmarks.yardsticks import Floor, count_calls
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
NEVER = {"episode_trigger": lambda episode: False}
CASES = {  # The envs, those that are watched, and the recorder.
    "One env": (1, 1, _video(skip=1)),
    "One env, per_env": (1, 1, _video(skip=1, per_env=True)),
    "One env with an overlay": (1, 1, _video(skip=1, overlay=True)),
    "One env with its trigger off": (1, 1, _video(**NEVER)),
    "per_env, 4 envs": (4, 4, _video(per_env=True)),
    "per_env, 4 of 1,024": (1024, 4, _video(**FOUR)),
    "The same with its trigger off": (1024, 4, _video(**FOUR, **NEVER)),
    "A grid of 16": (16, 16, _video()),
    "TorchRL's grid of 16, before it encodes": (
        16,
        16,
        lambda _: TorchRLVideoRecorder(Dropping(), "t"),
    ),
    "Our grid with an overlay": (16, 16, _video(overlay=True)),
    "per_env, 64 envs": (64, 64, _video(per_env=True)),
    "EpisodeRecorder, 16 envs": (16, 16, EpisodeRecorder),
    "FlightRecorder, 16 envs": (16, 16, FlightRecorder),
}


def _cases():
    """Each one's name, and its loops: with a transform that does nothing, the floor, and itself."""
    from benchmarks.workloads import small_footage

    torch.set_num_threads(1)  # Else the copies of the env would be timed on other threads.
    banks = {side: small_footage(side) for side in (96, 16)}
    for name, (envs, watched, make) in CASES.items():
        with tempfile.TemporaryDirectory() as run:
            transforms = Nothing(), Floor(watched), make(run)
            loops = [Loop(BankEnv(envs, banks[16 if envs > 64 else 96]), t) for t in transforms]
            yield name, loops
            for loop in loops:
                loop.env.close()


def _round(loops):
    """Five blocks together see a fair share of episode ends."""
    times = [[loop.block() for loop in loops] for _ in range(5)]
    if type(recorder := loops[-1].env.transform) is TorchRLVideoRecorder:
        recorder.dump()
    bare, floor, recording = (sum(column) / 5 for column in zip(*times, strict=True))
    return floor - bare, recording - bare


def compare(repeats):
    rows = []
    for name, loops in _cases():
        floor, added = map(
            median, zip(*[_round(loops) for _ in range(1 + 3 * repeats)][1:], strict=True)
        )
        rows.append(
            (name, f"{added / floor:.1f}", f"{1e6 * added:.0f} us", f"{1e6 * floor:.0f} us")
        )
    print_table(("Work", "Times the floor", "Added", "The floor"), rows)


def calls(blocks=15):
    rows = []
    for name, (bare, _, recording) in _cases():
        counts = []
        for loop in (bare, recording):
            loop.block()  # The first steps find out what the data are.
            counts.append(sum(count_calls(loop.block) for _ in range(blocks)) / (blocks * BLOCK))
        rows.append((name, f"{counts[1] - counts[0]:.1f}"))
    print_table(("Work", "Calls added to a step"), rows)
