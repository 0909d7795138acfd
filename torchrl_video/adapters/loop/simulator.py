"""Video from the batched envs of Isaac Lab and mjlab."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from typing_extensions import Unpack

from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import RecorderKeywords
from torchrl_video.adapters.loop.controls import Controls
from torchrl_video.adapters.loop.recorder import Recorder
from torchrl_video.arrays import host
from torchrl_video.compat import simulators
from torchrl_video.core.options import parse_env_indices
from torchrl_video.runs.clip import Clip
from torchrl_video.scenes.view import MujocoView


@lists_options(RecorderKeywords)
class RecordSimulator(Controls):
    """Wraps an env of Isaac Lab or mjlab, and films the episodes of each of its envs.

    All other attributes are the env's. A clip never has a frame of another episode.

    Args:
        env: The env, with any of Gymnasium's wrappers and without those of a trainer.
        logger: Any logger, the path of a run folder, or a list of those.
        tag: The name of the clips.
        camera: The name of a camera sensor in the scene. By default, mjlab's states are drawn
            later, and Isaac Lab is filmed by its only camera, or else by its viewport.
        **options: See below. ``per_env`` is on, and ``fps`` is real time.

    Example:
        >>> env = RecordSimulator(env, "runs/walk", env_indices=range(4), episode_trigger=100)
    """

    _recorder: Recorder

    def __init__(
        self,
        env: Any,
        logger: Any,
        tag: str = "train",
        *,
        camera: str | None = None,
        **options: Unpack[RecorderKeywords],
    ) -> None:
        self.env, base = env, getattr(env, "unwrapped", env)
        if not (simulators.is_mjlab(base) or simulators.is_isaac_lab(base)):
            raise TypeError(
                f"RecordSimulator takes an env of Isaac Lab or mjlab, got a {type(base).__name__}. "
                "Use RecordVectorVideo for a vector env such as ManiSkill's, or else a Recorder."
            )
        self._base, self._shows = base, simulators.after_reset(base)
        self._resets_itself = getattr(base.cfg, "auto_reset", True)
        self._last_states: dict[str, Any] | None = None
        self._frames: Any
        has_states = simulators.is_mjlab(base) and camera is None
        if has_states:
            self._frames = simulators.mjlab_state(base)
            if options.get("render_later", True) is True:
                options["render_later"] = _view(*simulators.mjlab_look(base))
        else:
            self._frames = _camera(base, camera, options)
        own: RecorderKeywords = {
            "per_env": True,
            "fps": 1 / base.step_dt / (options.get("skip") or 1),
        }
        mode = "same_step" if self._resets_itself else "disabled"
        self._recorder = Recorder(
            logger, tag, num_envs=base.num_envs, autoreset=mode, **own | options
        )
        self._recorder._shows_first_frames = self._shows.first_frame
        self._hook: partial[Any] | None = None
        if has_states and self._resets_itself:
            base._reset_idx = self._hook = partial(self._before_reset, base._reset_idx)

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        recorder, count = self._recorder, self._base.num_envs
        given = inspect.signature(self._base.reset).bind_partial(*arguments).arguments | keywords
        if (indices := given.get("env_ids")) is not None:
            self._join()
        recorder._announce_call()
        result = self.env.reset(*arguments, **keywords)
        mask, self._last_states = None, None
        if indices is not None:
            mask = torch.zeros(count, dtype=torch.bool, device=self._base.device)
            mask[indices] = True
        recorder.reset(self._frames, mask, info=result[1])
        return result

    def step(self, action: Any) -> Any:
        recorder = self._recorder
        self._join()
        recorder._announce_call()
        _, reward, terminated, truncated, extras = result = self.env.step(action)
        final = self._frames if self._shows.last_frame else self._last_states
        self._last_states = None
        recorder.step(self._frames, reward, terminated, truncated, info=extras, final_frames=final)
        return result

    def close(self) -> None:
        if self._hook is not None and self._base._reset_idx is self._hook:
            (self._base._reset_idx,) = self._hook.args
        try:
            self._recorder.close()
        finally:
            self.env.close()

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> list[Clip]:
        """End the open clips and return them once delivered, as `VideoRecorder.dump` does."""
        return self._recorder.dump(suffix, step, wait=wait, split=split)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name == "env" or name.startswith("_") or hasattr(type(self), name)
        super().__setattr__(name, value) if is_own else setattr(self.env, name, value)

    def _join(self) -> None:
        """If the env was reset before it was wrapped."""
        if not self._recorder._has_begun:
            self._recorder._learn(self._frames)
            self._recorder._join()

    def _before_reset(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self._last_states = {name: values.clone() for name, values in self._frames.items()}
        return reset(*arguments, **keywords)


def _view(model: Any, settings: dict[str, Any]) -> MujocoView:
    plain = MujocoView(model)
    return MujocoView.stored(plain.model_bytes, plain.settings() | settings)


def _camera(env: Any, name: str | None, options: RecorderKeywords) -> Callable[[list[int]], Any]:
    """Sensors draw when they are read, so that is left until a frame is kept."""
    cameras = simulators.cameras(env)
    if name is None and not cameras and simulators.has_viewport(env):
        shown = [getattr(getattr(env.cfg, "viewer", None), "env_index", 0)]
        if parse_env_indices(options.setdefault("env_indices", shown)) != tuple(shown):
            raise ValueError(
                f"The viewport shows env {shown[0]}. Leave out env_indices, set "
                "cfg.viewer.env_index, or add a camera sensor to the scene."
            )
        return lambda indices: [env.render()]
    if name is None and len(cameras) == 1:
        (name,) = cameras
    if name not in cameras:
        found = f"The scene's colour cameras are {sorted(cameras)}. Name one in camera="
        lacking = (
            "The scene has no colour camera. Add a camera sensor with data_types=['rgb'] to it, "
            "and in Isaac Lab start the app with --enable_cameras"
        )
        raise ValueError(f"{found if cameras else lacking}.")
    return lambda indices: host.take(cameras[name](), indices)
