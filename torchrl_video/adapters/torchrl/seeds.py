"""Sees the seeds that ``set_seed`` gives to Gymnasium envs, of which no transform is told."""

from typing import Any

import numpy as np

from torchrl_video.adapters.torchrl.inspect_env import innermost
from torchrl_video.compat.envs import members_of, simulator_of
from torchrl_video.compat.modules import is_a
from torchrl_video.core.columns import SEED_FIELD, Columns
from torchrl_video.core.envs import EnvSelection


class Seeds:
    """A Gymnasium env gets a new generator with each seed, and remembers that seed."""

    def __init__(self) -> None:
        self._generators: dict[int, object] = {}

    def take(self, env: Any, envs: EnvSelection) -> Columns:
        """Those that have been given since the last call."""
        if len(simulators := _simulators(env)) != envs.total:
            return ()
        seeds = np.full(envs.size, -1)
        for row, index in enumerate(envs.indices):
            state = getattr(getattr(simulators[index], "unwrapped", None), "__dict__", {})
            generator, seed = state.get("_np_random"), state.get("_np_random_seed")
            # One that the env has drawn for itself has 128 bits.
            if generator is not self._generators.get(row) and type(seed) is int and seed < 2**63:
                seeds[row] = seed
            self._generators[row] = generator
        return [(SEED_FIELD, seeds, None)] if seeds.max() >= 0 else ()


def has_single_gymnasium_envs(env: Any) -> bool:
    """Each of those stands for one env of the batch, and does not reset itself within a step."""
    found = _simulators(env)
    return all(is_a(each, "gymnasium.Env") and not hasattr(each, "num_envs") for each in found)


def _simulators(env: Any) -> list[Any]:
    if (members := members_of(env)) is not None:
        return [simulator for member in members for simulator in _simulators(innermost(member))]
    simulator: Any = getattr(simulator_of(env), "unwrapped", None)
    return simulator.envs if is_a(simulator, "gymnasium.vector.SyncVectorEnv") else [simulator]
