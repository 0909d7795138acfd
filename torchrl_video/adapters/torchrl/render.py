"""A transform that puts ``env.render()`` into the observation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor
from torchrl.data import NonTensor, Unbounded
from torchrl.data.utils import CloudpickleWrapper
from torchrl.envs import EnvBase, Transform
from torchrl.record import PixelRenderTransform as TorchRLPixelRenderTransform

from torchrl_video.adapters.torchrl.attributes import StrictTransform
from torchrl_video.adapters.torchrl.inspect_env import env_of, innermost
from torchrl_video.adapters.torchrl.members import render_some, renders_singly
from torchrl_video.adapters.torchrl.simulators import ModeProblem, render_mode_problem
from torchrl_video.arrays.keys import parse_keys
from torchrl_video.compat.envs import simulator_of
from torchrl_video.compat.modules import is_a
from torchrl_video.compat.workers import has_workers, in_workers
from torchrl_video.frames.layout import fitting_layouts
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.scenes.context import before_render
from torchrl_video.system.busy import is_interrupt


class PixelRenderTransform(StrictTransform, TorchRLPixelRenderTransform):
    """Calls the env's render method after each reset and step, and stores the image.

    It subclasses TorchRL's transform only so that ``isinstance`` finds it.

    Args:
        out_keys: One key for the image. Defaults to ``"pixels"``.
        preproc: Applied to what the render method returns.
        as_non_tensor: Store the image as non-tensor data. By default that is done when a batched
            env renders one image for its whole batch.
        render_method: The name of the env's method.
        pass_tensordict: Pass the tensordict to the method, for stateless envs.
        on_demand: Store nothing, and render only when a `VideoRecorder` later in the same env
            keeps a frame.
        **kwargs: Passed to the render method.
    """

    _FIXED = frozenset({"in_keys", "out_keys", "on_demand"})

    def __init__(
        self,
        out_keys: list[NestedKey] | NestedKey | None = None,
        preproc: Callable[[Any], Any] | None = None,
        as_non_tensor: bool | None = None,
        render_method: str = "render",
        pass_tensordict: bool = False,
        *,
        on_demand: bool = False,
        **kwargs: Any,
    ) -> None:
        keys = parse_keys("out_keys", "pixels" if out_keys is None else out_keys)
        if len(keys) != 1:
            raise ValueError(
                f"out_keys must be one key, got {out_keys!r}. Use one transform for each camera."
            )
        if preproc is not None and not callable(preproc):
            raise TypeError(f"preproc must be a function, got {preproc!r}.")
        Transform.__init__(self, in_keys=[], out_keys=[] if on_demand else [unravel_key(keys[0])])
        self.preproc = None if preproc is None else CloudpickleWrapper(preproc)
        self.as_non_tensor = as_non_tensor
        self.render_method = render_method
        self.pass_tensordict = pass_tensordict
        self.on_demand = on_demand
        self.kwargs = kwargs
        self._key = keys[0]
        self._shared = _Shared()
        self._is_built = True

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if self._is_built and name in ("preproc", "render_method", "kwargs", "pass_tensordict"):
            self._shared.sample = None

    @property
    def enabled(self) -> bool:
        return self._shared.enabled

    def switch(self, mode: str | bool | None = None) -> None:
        """Turn rendering ``"on"`` or ``"off"``; without an argument, toggle it."""
        if mode not in (None, True, False, "on", "off"):
            raise ValueError(f"mode must be 'on', 'off', a bool or None, got {mode!r}.")
        self._shared.enabled = not self.enabled if mode is None else mode in (True, "on")

    def set_container(self, container: Transform | EnvBase) -> None:
        Transform.set_container(self, container)
        if env_of(self) is not None and not has_workers(self._env()):
            _method(self._env(), self.render_method)

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        if self.on_demand:
            return observation_spec
        shape, dtype = self._sample()
        batch = observation_spec.shape
        if self._is_non_tensor(shape, batch):
            spec = NonTensor(shape=batch, device=observation_spec.device)
        else:
            spec = Unbounded(shape=shape, dtype=dtype, device=observation_spec.device)
        observation_spec[self._key] = spec
        return observation_spec

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self._call(tensordict_reset)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        if (self.on_demand or self._shared.latest) and not torch.compiler.is_compiling():
            self._shared.latest = None
        if self.on_demand or not self.enabled:
            return next_tensordict
        # A renderer may draw each image into the same memory.
        image = self._render(self._env(), next_tensordict).clone()
        batch = next_tensordict.batch_size
        if self._is_non_tensor(image.shape, batch):
            return next_tensordict.set_non_tensor(self._key, image.cpu().numpy())
        if image.shape[: len(batch)] != batch:
            raise ValueError(
                f"{self.render_method}() gave shape {tuple(image.shape)}, which does not begin "
                f"with the batch size {tuple(batch)}. Pass as_non_tensor=True for one image of "
                "the whole batch, or reshape it in preproc."
            )
        return next_tensordict.set(self._key, image)

    def _render(
        self, env: EnvBase, td: TensorDictBase | None, indices: list[int] | None = None, **own: Any
    ) -> Tensor:
        """``indices`` are for an env that `_renders_singly`."""
        arguments = (td,) if self.pass_tensordict else ()
        with self._blaming_render_mode(env):
            if indices is None:
                before_render(env)
                image = _method(env, self.render_method)(*arguments, **self.kwargs | own)
            else:
                image = render_some(
                    env, self.render_method, self.kwargs, indices, self._shared.reached
                )
            if image is None or (isinstance(image, list | tuple) and any(i is None for i in image)):
                raise ValueError(
                    f"{self.render_method}() returned None. Build the env with "
                    "render_mode='rgb_array', or pass mode='rgb_array' to PixelRenderTransform."
                )
            if self.preproc is not None:
                image = self.preproc(image)
            return as_tensor(image, f"What {self.render_method}() returns")

    def _renders_singly(self, env: EnvBase) -> bool:
        needs_batch = self.preproc is not None or self.pass_tensordict
        return not needs_batch and renders_singly(env, self.render_method, self.kwargs)

    def _drawn_env(self, env: EnvBase) -> int | None:
        """The one env of the batch that it draws, if it can be told to draw another."""
        is_vmas = is_a(simulator_of(innermost(env)), "vmas.simulator.environment.Environment")
        may_choose = is_vmas and self.render_method == "render"
        return self.kwargs.get("env_index", 0) if may_choose else None

    @contextmanager
    def _blaming_render_mode(self, env: EnvBase) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_interrupt(error) or (problem := self._mode_problem(env)) is None:
                raise
            raise ValueError(f"{problem} Rendering failed: {error}") from error

    def _mode_problem(self, env: EnvBase) -> ModeProblem | None:
        return _mode_problem(env) if self.render_method == "render" else None

    def _check_render_mode(self, env: EnvBase, td: TensorDictBase | None) -> None:
        """Raise now what a render would raise later. A sound mode is not tried."""
        if (problem := self._mode_problem(env)) is None:
            return
        if problem.gives_lists and self.preproc is None:
            raise ValueError(str(problem))
        self._render(env, td)

    def _env(self) -> EnvBase:
        if (env := env_of(self)) is None:
            raise RuntimeError("PixelRenderTransform needs an env. Use env.append_transform.")
        return env

    def _sample(self) -> tuple[torch.Size, torch.dtype]:
        """The shape and dtype of an image."""
        if self._shared.sample is None:
            env = self._env()
            with self._blaming_render_mode(env):
                _make_renderable(env, self.render_method, self.pass_tensordict, self.kwargs)
            if not self.pass_tensordict:
                self._check_render_mode(env, None)
            image = self._render(
                env, self.parent.fake_tensordict() if self.pass_tensordict else None
            )
            self._shared.sample = (image.shape, image.dtype)
        return self._shared.sample

    def _is_non_tensor(self, shape: torch.Size, batch: torch.Size) -> bool:
        if self.as_non_tensor is not None:
            return self.as_non_tensor
        return is_scene(shape, batch)


class _Shared:
    """What the clones of one transform have in common.

    Attributes:
        latest: The result of this step or reset, and what has been rendered for it on demand: by
            the index of an env, or under ``None`` for the whole batch.
        reached: For each vector env, the way to its single envs.
    """

    enabled = True
    sample: tuple[torch.Size, torch.dtype] | None = None
    latest: tuple[TensorDictBase, dict[int | None, Tensor]] | None = None

    def __init__(self) -> None:
        self.reached: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "latest": None, "reached": {}}

    def rendered_for(self, td: TensorDictBase) -> dict[int | None, Tensor]:
        if (latest := self.latest) is None or latest[0] is not td:
            latest = self.latest = (td, {})
        return latest[1]


def _method(env: EnvBase, name: str) -> Callable[..., Any]:
    method: Callable[..., Any] | None = getattr(env, name, None)
    if not callable(method):
        raise ValueError(
            f"{type(env).__name__} has no method {name!r}. "
            "Name the one that returns an image in render_method."
        )
    return method


def _mode_problem(env: EnvBase) -> ModeProblem | None:
    env = innermost(env)
    if not has_workers(env):
        return render_mode_problem(env)
    return None if env.is_closed else next(filter(None, in_workers(env, _mode_problem)), None)


def _make_renderable(env: EnvBase, name: str, stateless: bool, kwargs: dict[str, Any]) -> None:
    """Reset the envs that refuse to render. One in a live episode renders, and is left alone."""
    env = innermost(env)
    if has_workers(env):
        if env.is_closed:
            env.start()
        in_workers(env, partial(_make_renderable, name=name, stateless=stateless, kwargs=kwargs))
        return
    render = _method(env, name)
    if stateless:
        return
    with suppress(Exception):
        if render(**kwargs) is not None:
            return
    env.reset()
    render(**kwargs)


def is_scene(shape: torch.Size, batch: torch.Size) -> bool:
    """Whether a rendered image shows a whole batch, and is not one image for each env."""
    if shape[: len(batch)] != batch or len(shape) < len(batch) + 2:
        return bool(batch)
    return bool(batch) and len(shape) == 3 and "hwc" in fitting_layouts(shape)
