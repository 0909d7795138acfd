"""The states of a TorchRL env, for ``render_later``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_video.adapters.torchrl.values import TensorDictValues
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.core.envs import EnvSelection, Scene
from torchrl_video.scenes.watch import Scenes, watch
from torchrl_video.sinks.video.options import Later

MUJOCO_STATE = ("mujoco_state",)

MakeValues = Callable[[TensorDictBase, EnvSelection], TensorDictValues]


def find_scene(
    later: Later, keys: tuple[Key, ...], env: Any, observed: tuple[Key, ...]
) -> tuple[Scene, MakeValues]:
    """A key stands for all observations beneath it. Without any, the state is all of them."""
    if not callable(later):
        scenes = watch(env)
        return Scene({MUJOCO_STATE: ()}, scenes.view), partial(_MujocoValues, scenes=scenes)
    parts, keys = dict[Key, Key](), keys or observed
    for key in keys:
        if not (found := [own for own in observed if own[: len(key)] == key]):
            raise KeyError(
                f"The env has no observation {quoted(key)} for render_later to draw. It has "
                f"{', '.join(map(quoted, observed))}. Name its state in in_keys."
            )
        parts |= {own: own[len(key) :] if len(keys) == 1 else own for own in found}
    return Scene(parts, later), TensorDictValues


class _MujocoValues(TensorDictValues):
    """It is read at once or never, so the simulator is still in the state of this step."""

    __slots__ = ("_scenes", "_states")

    def __init__(self, td: TensorDictBase, envs: EnvSelection, scenes: Scenes) -> None:
        super().__init__(td, envs)
        self._scenes = scenes
        self._states: Array = None

    def images(self, key: Key) -> Array:
        if self._states is None:
            self._states = self._scenes.states(list(self.envs.indices))
        return self._states

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        states = torch.from_numpy(self.images(MUJOCO_STATE))
        return super().entries(wanted, copies) | Entries({MUJOCO_STATE: states})
