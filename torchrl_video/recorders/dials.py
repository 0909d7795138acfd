"""Decides from an env's specs how each name in an overlay is shown."""

from collections.abc import Sequence

from tensordict.utils import NestedKey
from torchrl.data import Categorical, MultiCategorical, OneHot
from torchrl.envs import EnvBase

from torchrl_video.overlays.layout import OverlayField
from torchrl_video.overlays.numbers import COLUMNS, MAX_VALUES
from torchrl_video.recorders.settings import key_name
from torchrl_video.recorders.survey import declared_bounds


def make_dials(keys: Sequence[NestedKey], env: EnvBase | None) -> tuple[OverlayField, ...]:
    return tuple(_dial(key, env) for key in keys)


def _dial(key: NestedKey, env: EnvBase | None) -> OverlayField:
    name = key_name(key)
    if key in COLUMNS:
        return OverlayField(name, COLUMNS[key])
    if env is None or key not in env.action_keys:
        return OverlayField(name, is_action=key == "action")
    spec = env.full_action_spec[key]
    shape = spec.shape[len(env.batch_size) :]
    if type(spec) is OneHot:
        return OverlayField(
            name, is_action=True, is_one_hot=shape.numel() == spec.space.n, bounds=(0, 1)
        )
    if type(spec) is MultiCategorical:
        return OverlayField(name, is_action=True, bounds=(0, int(spec.nvec.max()) - 1))
    if type(spec) is not Categorical:
        return OverlayField(name, is_action=True, bounds=declared_bounds(spec))
    choices = int(spec.space.n)
    if shape.numel() == 1 and 0 < choices <= MAX_VALUES:
        return OverlayField(name, is_action=True, choices=choices)
    return OverlayField(name, is_action=True, bounds=(0, choices - 1))
