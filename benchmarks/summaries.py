"""What success, info and curves add to the time that a recorder takes in a step."""

import tempfile
from functools import partial
from statistics import median

import torch
from torchrl.data import Unbounded

from benchmarks.batches import BankEnv, Loop, Nothing
from benchmarks.tables import print_table
from benchmarks.workloads import small_footage
from torchrl_video import EpisodeRecorder, VideoRecorder

SUCCESS = {"success_key": "solved"}
INFO = {"info_keys": {"gap": ("distance", "last"), "nearest": ("distance", "min")}}
REWARD = {"reward_key": "distance"}
CASES = {
    "success_key": SUCCESS,
    "reward_key": REWARD,
    "Two info_keys": INFO,
    "All three": SUCCESS | INFO | REWARD,
    "Two curves": {"curves": ["distance", "action"]},
}
RECORDERS = {
    "per_env, 4 envs": (4, partial(VideoRecorder, tag="t", per_env=True)),
    "per_env, 16 envs": (16, partial(VideoRecorder, tag="t", per_env=True)),
    "EpisodeRecorder, 4 envs": (4, EpisodeRecorder),
}


class GoalEnv(BankEnv):
    def __init__(self, envs, bank):
        super().__init__(envs, bank)
        self.observation_spec = self.observation_spec.clone().update(
            {"solved": Unbounded((envs, 1), dtype=torch.bool), "distance": Unbounded((envs, 1))}
        )

    def _show(self, **entries):
        return super()._show(solved=self.age > 100, distance=self.age / 7, **entries)


def compare(repeats):
    torch.set_num_threads(1)
    bank, columns = small_footage(96), []
    for envs, make in RECORDERS.values():
        cases = [o for o in CASES.values() if make is not EpisodeRecorder or "curves" not in o]
        with tempfile.TemporaryDirectory() as run:
            transforms = [Nothing(), *(make(run, **options) for options in ({}, *cases))]
            loops = [Loop(GoalEnv(envs, bank), transform) for transform in transforms]
            shares = []
            for _ in range(1 + 4 * repeats):
                times = [[loop.block() for loop in loops] for _ in range(5)]
                bare, plain, *others = map(sum, zip(*times, strict=True))
                shares.append([(other - plain) / (plain - bare) for other in others])
            for loop in loops:
                loop.env.close()
        found = [f"{median(column):+.0%}" for column in zip(*shares[1:], strict=True)]
        columns.append(found + ["-"] * (len(CASES) - len(cases)))
    print_table(("Added by", *RECORDERS), list(zip(CASES, *columns, strict=True)))
