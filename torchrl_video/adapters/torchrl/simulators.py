"""What the simulator inside a TorchRL wrapper tells about itself, under any wrappers of its own."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from statistics import mean
from typing import Any, NamedTuple

from torchrl_video.adapters.rates import ATARI, ATARI_RATE, REPEATS, repeater_of
from torchrl_video.compat.envs import simulator_of, wrapper_frame_skip
from torchrl_video.compat.modules import is_a


def steps_per_second(env: Any) -> float | None:
    """For a video, which plays at the speed that the env asks for."""
    # These attributes belong to other libraries. A surprise only means that there is no rate.
    with suppress(Exception):
        layers = list(_layers(simulator_of(env)))
        rate = ATARI_RATE if any(name == ATARI for name, _ in layers) else _declared_rate(env)
        repeats = (_repeats(name, settings) for name, settings in layers if name in REPEATS)
        return rate / math.prod(repeats) / wrapper_frame_skip(env)
    return None


def gymnasium_spec(env: Any) -> Any:
    return getattr(getattr(simulator_of(env), "unwrapped", None), "spec", None)


def resets_in_next_step(env: Any) -> bool:
    """Whether a Gymnasium vector env spends the step after an episode's end on its reset."""
    simulator = simulator_of(env)
    if not is_a(simulator, "gymnasium.vector.VectorEnv"):
        return False
    mode = getattr(simulator, "autoreset_mode", None) or simulator.metadata.get("autoreset_mode")
    return getattr(mode, "name", None) == "NEXT_STEP"


class ModeProblem(NamedTuple):
    mode: object

    @property
    def gives_lists(self) -> bool:
        """Whether a render gives all frames since the last."""
        return str(self.mode).endswith("_list")

    def __str__(self) -> str:
        return f"The env has render_mode={self.mode!r}. Build it with render_mode='rgb_array'."


def render_mode_problem(env: Any) -> ModeProblem | None:
    """What speaks against a Gymnasium env's render mode, if anything does."""
    simulator = simulator_of(env)
    kinds = ("gymnasium.Env", "gymnasium.vector.VectorEnv", "gym.Env")
    if not any(is_a(simulator, kind) for kind in kinds):
        return None
    mode = getattr(simulator, "render_mode", None)
    return None if mode in ("rgb_array", "depth_array") else ModeProblem(mode)


def _declared_rate(env: Any) -> float:
    metadata = getattr(env, "metadata", None)
    if isinstance(metadata, dict) and metadata.get("render_fps"):
        return float(metadata["render_fps"])
    simulator = simulator_of(env)
    for owner in (env, getattr(simulator, "unwrapped", simulator)):
        if hasattr(owner, "control_timestep"):
            period = owner.control_timestep
            return 1 / float(period() if callable(period) else period)
        if hasattr(owner, "control_freq"):
            return float(owner.control_freq)
        if period := getattr(owner, "step_dt", None) or getattr(owner, "dt", None):
            return 1 / float(period)
    raise LookupError


def _layers(simulator: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The class and settings of each wrapper and of the env inside, or of the first of many."""
    while simulator is not None:
        if is_a(simulator, "gymnasium.vector.AsyncVectorEnv"):
            if (spec := simulator.get_attr("spec")[0]) is not None:
                yield from ((layer.name, layer.kwargs or {}) for layer in spec.additional_wrappers)
                yield str(spec.entry_point).rpartition(":")[2], spec.kwargs
            return
        settings = getattr(simulator, "__dict__", {})
        yield repeater_of(simulator), settings
        simulator = settings["envs"][0] if settings.get("envs") else settings.get("env")


def _repeats(name: str, settings: Mapping[str, Any]) -> float:
    argument = REPEATS[name]
    count = settings.get(argument) or settings[f"_{argument}"]
    return mean(range(*count)) if isinstance(count, tuple) else float(count)
