"""From what ``gymnasium.make`` builds the user's single env again, without its recorders.

Workers import this, so it needs no torch.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from torchrl_video.adapters.wrappers.subenvs import Subenvs, agreed, layers_of
from torchrl_video.compat.modules import is_a

_RECORDERS = (
    "torchrl_video.adapters.wrappers.filming.Filming",
    "torchrl_video.adapters.wrappers.storing.Storing",
    "gymnasium.wrappers.RecordVideo",
    "gymnasium.wrappers.vector.RecordVideo",
    "minari.DataCollector",
    "stable_baselines3.common.monitor.Monitor",
    "stable_baselines3.common.vec_env.VecMonitor",
    "stable_baselines3.common.vec_env.VecVideoRecorder",
)
# Around a batch, these too leave its observations, actions and rewards as they are.
_PASSIVE = (
    *_RECORDERS,
    "gymnasium.wrappers.vector.RecordEpisodeStatistics",
    "gymnasium.wrappers.vector.DictInfoToList",
    "stable_baselines3.common.vec_env.VecCheckNan",
)
_OF_THE_BATCH = ("num_envs", "vectorization_mode", "max_episode_steps")


def recipe_of(env: Any) -> tuple[str | None, str | None]:
    """The id and the spec as JSON, where those are known."""
    layers = layers_of(env)
    recorders = [type(layer) for layer in layers if _is_one_of(layer, _RECORDERS)]
    names = {f"{kind.__module__}:{kind.__name__}" for kind in recorders}
    # Gymnasium would copy the arguments of each recorder that it is asked through.
    inner = next(dropwhile(lambda layer: type(layer) in recorders, layers))
    spec: Any = getattr(inner, "spec", None)
    if is_a(spec, "gymnasium.envs.registration.EnvSpec"):
        wrappers = tuple(w for w in spec.additional_wrappers if w.entry_point not in names)
        return spec.id, _as_json(replace(spec, additional_wrappers=wrappers))
    return None, None


def recipe_in(batch: Any, indices: Sequence[int]) -> tuple[str | None, str | None]:
    """That of these envs of a batch, if they are alike and it gives what they give."""
    *wrappers, base = layers_of(batch)
    if (subenvs := Subenvs.of(base)) is not None:
        names, recipes = zip(*subenvs.call(recipe_of, indices).values(), strict=True)
        name, recipe = agreed(names), agreed([*map(_unseen, recipes)]) and recipes[0]
    else:
        spec = getattr(base, "spec", None)
        name, recipe = getattr(spec, "id", None), _as_json(_single(spec))
    return name, recipe if all(_is_one_of(wrapper, _PASSIVE) for wrapper in wrappers) else None


def _single(spec: Any) -> Any:
    """Only Gymnasium's own batches are known to do as their single envs do."""
    if not str(getattr(spec, "vector_entry_point", None)).startswith("gymnasium.envs."):
        return None
    kwargs = {name: value for name, value in spec.kwargs.items() if name not in _OF_THE_BATCH}
    steps = spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    return replace(spec, kwargs=kwargs, max_episode_steps=steps)


def _unseen(recipe: str | None) -> Any:
    """Often only the first env of a batch is built to be rendered."""
    if (spec := json.loads(recipe or "null")) is not None:
        spec["kwargs"].pop("render_mode", None)
    return spec


def _as_json(spec: Any) -> str | None:
    with suppress(AttributeError, TypeError, ValueError):  # It may hold functions.
        return str(spec.to_json())
    return None


def _is_one_of(wrapper: Any, kinds: tuple[str, ...]) -> bool:
    return any(is_a(wrapper, kind) for kind in kinds)
