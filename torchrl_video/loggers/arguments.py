"""Refuses a misspelt argument, also where a logger would swallow it."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

from torchrl_video.media.encoding import check_argument_names

_FOR_ANY_LOGGER = ("format", "caption", "fps")
_RECORDER_ARGUMENTS = (
    *("logger", "in_keys", "out_keys", "skip", "center_crop", "make_grid", "max_frames"),
    *("dump_on_done", "layout", "value_range", "colormap", "resize", "grid_cols", "grid_padding"),
    *("overlay", "dump_on_reset", "per_env", "env_indices", "episode_trigger", "step_trigger"),
    *("video_length", "keep", "step_fn", "success_key", "info_keys", "reward_key", "success_at"),
    *("episodes", "curves", "mosaic", "font", "render_later", "num_envs", "autoreset"),
    *_FOR_ANY_LOGGER,
)
_OF_OTHERS = {
    "step": "Pass it to dump(step=), or pass a function that returns it as step_fn.",
    "name_prefix": "Only the wrappers take that. Here the tag names the clips.",
    "record_video_trigger": "Only VecVideoRecorder takes that. Here it is step_trigger.",
    **dict.fromkeys(("num_envs", "autoreset"), "The env tells the recorder, so leave it out."),
}


def check_for_files(names: Iterable[str]) -> None:
    """Where no logger gets them, they can only be encoding arguments."""
    for name in names:
        if name not in _FOR_ANY_LOGGER:
            _refuse_near_miss(name)
            if name in _OF_OTHERS:
                raise TypeError(f"Unknown argument {name!r}. {_OF_OTHERS[name]}")
            check_argument_names([name])


def check_for_logger(names: Collection[str], log_video: Callable[..., Any]) -> None:
    if not (names := [name for name in names if name not in _FOR_ANY_LOGGER]):
        return
    parameters = inspect.signature(log_video).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in (name for name in names if name not in parameters):
        _refuse_near_miss(name)
        if not takes_any:
            raise TypeError(
                f"Unknown argument {name!r}. Neither the recorder nor the logger's log_video "
                "takes it, so leave it out."
            )


def _refuse_near_miss(name: str) -> None:
    for close in difflib.get_close_matches(name, _RECORDER_ARGUMENTS, n=1, cutoff=0.8):
        if close != name:
            raise TypeError(f"Unknown argument {name!r}. Did you mean {close!r}?")
