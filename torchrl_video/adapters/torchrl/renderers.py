"""The `PixelRenderTransform`s before a recorder, as that recorder sees them."""

import weakref

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, Transform

from torchrl_video.adapters.torchrl.inspect_env import transforms_before
from torchrl_video.adapters.torchrl.render import PixelRenderTransform
from torchrl_video.arrays.host import copy
from torchrl_video.arrays.keys import as_key
from torchrl_video.sinks.video.options import VideoOptions


class Renderers:
    """
    Attributes:
        redirected: The keys whose transform draws one env, while the recorder wants others.
        on_demand: For each of ``keys`` that is rendered on demand, the transform that does it.
        are_all_lazy: That is all of ``keys``.
        lazy_keys: Those keys; or without ``keys``, all that are rendered on demand.
        switches: One that is off pauses the recorder.
    """

    def __init__(
        self, recorder: Transform, env: "weakref.ref[EnvBase]", video: VideoOptions | None
    ) -> None:
        keys = () if video is None else video.keys
        earlier = [t for t in transforms_before(recorder) if isinstance(t, PixelRenderTransform)]
        used = {t._key: t for t in earlier if t._key in keys}
        self.redirected = {key for key, t in used.items() if _draws_others(t, env(), video)}
        for key in self.redirected:
            _refuse_later_changes(used[key], transforms_before(recorder))
        self.on_demand = {k: t for k, t in used.items() if t.on_demand or k in self.redirected}
        self.are_all_lazy = self.on_demand.keys() == set(keys)
        self.lazy_keys = [*self.on_demand] if keys else [t._key for t in earlier if t.on_demand]
        self.switches = [renderer._shared for renderer in used.values()]
        self.unchecked = [*self.on_demand.values()]
        self.env = env

    def check(self, reset_td: TensorDictBase) -> None:
        """Raise now what a render would raise later."""
        while self.unchecked:
            self.unchecked[-1]._check_render_mode(self.env(), reset_td)
            self.unchecked.pop()


def _draws_others(renderer: PixelRenderTransform, env: EnvBase, video: VideoOptions | None) -> bool:
    if video is None or not (video.timing.per_env or video.env_indices):
        return False
    drawn = renderer._drawn_env(env)
    return drawn is not None and video.env_indices != (drawn,)


def _refuse_later_changes(renderer: PixelRenderTransform, transforms: list[Transform]) -> None:
    """The recorder draws its envs itself, so no transform would see those pictures."""
    place = next(n for n, transform in enumerate(transforms) if transform is renderer)
    for transform in transforms[place + 1 :]:
        if renderer._key in map(as_key, transform.out_keys or ()):
            raise ValueError(
                f"{type(transform).__name__} changes the picture of one env, and the recorder is "
                "to film others. Pass the same env as env_index= to PixelRenderTransform and in "
                "env_indices, or give the recorder resize= in place of that transform."
            )


def render_all(renderer: PixelRenderTransform, env: EnvBase, td: TensorDictBase) -> Tensor:
    """What the render method gives, once for all recorders."""
    if None not in (known := renderer._shared.rendered_for(td)):
        known[None] = copy(renderer._render(env, td))  # Another camera may use the same memory.
    return known[None]


def render_each(
    renderer: PixelRenderTransform, env: EnvBase, td: TensorDictBase, indices: list[int]
) -> dict[int, Tensor]:
    """The images of some envs, likewise."""
    known = renderer._shared.rendered_for(td)
    if missing := [index for index in dict.fromkeys(indices) if index not in known]:
        if renderer._drawn_env(env) is None:
            known.update(zip(missing, renderer._render(env, td, missing), strict=True))
        else:
            for index in missing:
                image = renderer._render(env, td, env_index=index)
                is_repeated = image.ndim > 3 and image.shape[:1] == env.batch_size  # By preproc.
                known[index] = copy(image[index] if is_repeated else image)
    return {index: known[index] for index in indices}
