"""The `PixelRenderTransform`s before a recorder, as that recorder sees them."""

import weakref
from collections.abc import Sequence
from functools import partial

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, Transform

from torchrl_video.adapters.torchrl.inspect_env import transforms_before
from torchrl_video.adapters.torchrl.render import PixelRenderTransform
from torchrl_video.arrays.keys import Key


class Renderers:
    """
    Attributes:
        on_demand: For each of ``keys`` that is rendered on demand, the function that does it.
        lazy_keys: Those keys; or without ``keys``, all that are rendered on demand.
        switches: One that is off pauses the recorder.
    """

    def __init__(self, recorder: Transform, env: "weakref.ref[EnvBase]", keys: Sequence[Key]):
        earlier = [t for t in transforms_before(recorder) if isinstance(t, PixelRenderTransform)]
        used = {t._key: t for t in earlier if t._key in keys}
        self.on_demand = {key: partial(_render, t, env) for key, t in used.items() if t.on_demand}
        self.lazy_keys = [*self.on_demand] if keys else [t._key for t in earlier if t.on_demand]
        self.switches = [renderer._shared for renderer in used.values()]
        self.unchecked = [used[key] for key in self.on_demand]
        self._env = env

    def check(self, reset_td: TensorDictBase) -> None:
        """Raise now what a render would raise later."""
        while self.unchecked:
            self.unchecked[-1]._check_render_mode(self._env(), reset_td)
            self.unchecked.pop()


def _render(
    renderer: PixelRenderTransform, env: "weakref.ref[EnvBase]", td: TensorDictBase
) -> Tensor | None:
    return None if (alive := env()) is None else renderer._render(alive, td)
