"""What the simulator inside a TorchRL wrapper tells about itself, under any wrappers of its own."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from statistics import mean
from typing import Any, NamedTuple

from torchrl_video.compat.envs import simulator_of, wrapper_frame_skip
from torchrl_video.compat.modules import is_a

_ATARI_RATE = 60.0  # Its metadata says 30, whatever it skips.
_ATARI = "AtariEnv"
# The classes that repeat an action, and their argument that says how often.
_REPEATS = {
    _ATARI: "frameskip",
    "AtariPreprocessing": "frame_skip",
    "MaxAndSkipEnv": "skip",
    "MaxAndSkipObservation": "skip",
    "RepeatAction": "num_repeats",
}


def steps_per_second(env: Any) -> float | None:
    # These attributes belong to other libraries. A surprise only means that there is no rate.
    with suppress(Exception):
        layers = list(_layers(simulator_of(env)))
        rate = _ATARI_RATE if any(name == _ATARI for name, _ in layers) else _declared_rate(env)
        repeats = (_repeats(name, settings) for name, settings in layers if name in _REPEATS)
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
        names = (kind.__name__ for kind in type(simulator).__mro__)
        yield next((name for name in names if name in _REPEATS), ""), settings
        simulator = settings["envs"][0] if settings.get("envs") else settings.get("env")


def _repeats(name: str, settings: Mapping[str, Any]) -> float:
    argument = _REPEATS[name]
    count = settings.get(argument) or settings[f"_{argument}"]
    return mean(range(*count)) if isinstance(count, tuple) else float(count)
