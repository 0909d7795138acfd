"""Decides from an env's specs how each name in an overlay is shown."""

from collections.abc import Sequence

from tensordict.utils import NestedKey
from torchrl.data import Categorical
from torchrl.envs import EnvBase

from torchrl_video.overlays.notes import COLUMNS, MAX_VALUES
from torchrl_video.overlays.plan import Dial
from torchrl_video.recorders.settings import key_name
from torchrl_video.recorders.survey import declared_bounds


def make_dials(keys: Sequence[NestedKey], env: EnvBase | None) -> tuple[Dial, ...]:
    return tuple(_dial(key, env) for key in keys)


def _dial(key: NestedKey, env: EnvBase | None) -> Dial:
    name = key_name(key)
    if key in COLUMNS:
        return Dial(name, COLUMNS[key])
    if env is None or key not in env.action_keys:
        return Dial(name, is_action=key == "action")
    spec = env.full_action_spec[key]
    choices = int(spec.space.n) if type(spec) is Categorical else 0
    if 0 < choices <= MAX_VALUES and spec.shape.numel() == env.batch_size.numel():
        return Dial(name, is_action=True, choices=choices)
    bounds = (0, choices - 1) if choices > 1 else declared_bounds(spec)
    return Dial(name, is_action=True, bounds=bounds)
