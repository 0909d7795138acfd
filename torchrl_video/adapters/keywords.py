"""The recorders' ``**options``, as editors, type checkers and ``help()`` show them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from typing_extensions import TypedDict

from torchrl_video.core.columns import Mean
from torchrl_video.core.triggers import Trigger
from torchrl_video.delivery.keep import Keep
from torchrl_video.media.encoding import EncodingKeywords
from torchrl_video.runs.clip import Caption
from torchrl_video.sinks.video.options import Later

KeyName = str | tuple[str, ...]


class OutcomeKeywords(TypedDict, total=False):
    """Which episodes are followed, and what is said of them.

    Args:
        env_indices: Follow only these envs, by their flat index in the batch.
        keep: `Best`, `Worst`, a list of those, or a function that says whether to keep a `Clip`.
        episodes: Record and count only the first so many after each dump.
        step_fn: Returns the training step, which is read when an episode or a clip ends.
        success_key: Says that an episode has succeeded. Defaults to ``"success"`` or
            ``"is_success"``, if the env has one.
        success_at: ``"any"`` step or the ``"end"``, which is the default for ``"is_success"``.
        info_keys: For `Clip.info`: a list of keys, for their last values, or ``{name: (key, how)}``
            with ``"first"``, ``"last"``, ``"any"``, ``"sum"``, ``"mean"``, ``"min"`` or ``"max"``.
        reward_key: The reward that counts, such as one team's. It is summed over agents, unless
            it is a `Mean`.
    """

    env_indices: Sequence[int] | None
    keep: Keep
    episodes: int | None
    step_fn: Callable[[], int] | None
    success_key: KeyName | None
    success_at: str | None
    info_keys: Sequence[KeyName] | Mapping[str, Any] | None
    reward_key: KeyName | Mean | None


class EpisodeKeywords(OutcomeKeywords, total=False):
    """The options of the recorders that store episodes.

    Args:
        in_keys: Store only these entries, with the actions, rewards, done flags and success.
        episode_trigger: Says from its number whether to store an episode; an int is every n-th.
        fps: The env's steps per second, in place of what it says itself.
    """

    in_keys: Sequence[KeyName] | None
    episode_trigger: Trigger | int | None
    fps: float | None


class FilmKeywords(OutcomeKeywords, EncodingKeywords, total=False):
    """What all video recorders take.

    Args:
        format: ``"mp4"``, ``"webm"`` or ``"gif"``.
        in_keys: The images to film. Several keys are several cameras, with a clip each.
        per_env: In a batch, give each env's episodes clips of their own, in place of a grid.
        skip: Keep every n-th frame. Defaults to 2 in a single TorchRL env, and else to 1.
        max_frames: The most frames in a clip.
        render_later: Keep states, and draw only the clips that are kept, in other processes. It is
            ``True`` for a MuJoCo env, or a function from one env's state to its image.
        layout: ``"hwc"``, ``"chw"`` or ``"hw"``. By default inferred from the shape. This and
            the next two may be dicts, with a value for some of ``in_keys``.
        value_range: ``(low, high)`` or ``"auto"``. By default uint8 is taken as it is; other
            dtypes go by the spec's bounds, else as 0..1, 0..255 or depth, whichever fits.
        colormap: For one-channel images: ``"viridis"``, ``"magma"``, ``"inferno"``, ``"plasma"``,
            ``"turbo"``, ``"gray"``, or ``"labels"`` for class numbers.
        center_crop: The side of a square to cut from the middle of each image.
        resize: ``(height, width)`` or a scale factor, for each image.
        mosaic: Put all ``in_keys`` into one picture, each under its name.
        make_grid: Tile a batch into one frame (the default in an env), or lay it out along time.
        grid_cols: Defaults to the square root of the number of images, rounded up.
        grid_padding: Black pixels between and around the tiles.
        overlay: What to draw beside each picture: a list of ``"step"``, ``"reward"``,
            ``"return"`` and other keys, or ``True`` for those three.
        font: A TrueType or OpenType file, for text that is not Latin, Greek or Cyrillic.
        curves: Keys whose values are kept for each frame, for `Clip.curve`.
        caption: A text, or a function from the `Clip` to a text.
    """

    format: str
    in_keys: Sequence[KeyName] | None
    per_env: bool
    skip: int | None
    max_frames: int | None
    render_later: Later | None
    layout: str | Mapping[Any, str] | None
    value_range: tuple[float, float] | str | Mapping[Any, Any] | None
    colormap: str | Mapping[Any, str] | None
    center_crop: int | None
    resize: tuple[int, int] | float | None
    mosaic: bool
    make_grid: bool | None
    grid_cols: int | None
    grid_padding: int
    overlay: Sequence[KeyName] | bool | None
    font: str | os.PathLike[str] | None
    curves: Sequence[KeyName] | None
    caption: Caption


class RecorderKeywords(FilmKeywords, total=False):
    """The options of the video recorders that are not a library's wrappers.

    Args:
        fps: Defaults to the logger's ``video_fps``, else the real time of any env, else 30.
        episode_trigger: Says from its number whether to film an episode; an int is every n-th.
        step_trigger: Says from its number whether a step starts a clip; an int is every n-th.
        video_length: The steps in a triggered clip. By default it lasts until its episode ends.
        dump_on_done: End a clip with its episode. A grid ends once every env has finished one.
        dump_on_reset: End the clip at a full reset, and start the next.
    """

    fps: float | None
    episode_trigger: Trigger | int | None
    step_trigger: Trigger | int | None
    video_length: int | None
    dump_on_done: bool
    dump_on_reset: bool


class GymnasiumKeywords(FilmKeywords, total=False):
    """The options of Gymnasium's video wrappers.

    Args:
        logger: A tracker, or a list of them, that gets each clip too.
        autoreset: ``"disabled"``, ``"next_step"`` or ``"same_step"``, if the env misstates it.
    """

    logger: Any
    autoreset: Any


class VecEnvKeywords(FilmKeywords, total=False):
    """The options of Stable-Baselines3's video wrapper.

    Args:
        logger: A tracker, or a list of them, that gets each clip too.
        fps: Defaults to the env's ``render_fps``, else 30.
        episode_trigger: With ``per_env``, says from its number whether to film an episode.
    """

    logger: Any
    fps: float | None
    episode_trigger: Trigger | int | None
