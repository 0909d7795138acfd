"""Tells the filler that stands for a lost observation from a true image."""

from collections.abc import Callable, Collection
from functools import reduce
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from torchrl_video.adapters.torchrl.values import TensorDictValues
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import either, unless_empty, without
from torchrl_video.core.envs import EnvInfo
from torchrl_video.episode_files.layout import Image
from torchrl_video.frames.layout import find_views
from torchrl_video.sinks.video.options import VideoOptions

_GLANCED = (torch.uint8, torch.float32, torch.float64)


def filler_rows(
    values: TensorDictValues, done: Array, options: VideoOptions, info: EnvInfo
) -> Array:
    """Which of the envs that are done have 0, -1 or NaN in place of some camera's image."""
    if options.later:  # A state is a filler only if all its parts are.
        for key in options.keys:
            done = _among(done, values.images(key), _is_blank)
        return done
    fillers = done & False
    for key in options.keys:
        if (images := values.images(key)) is not None:
            layout, stack = options.styles.of(key).layout, info.origin(key).stack
            views = find_views(torch.as_tensor(images), layout, stack, quoted(key))
            fillers = either(fillers, _among(done, views, _is_filler))
    return fillers


def rules_out_fillers(values: TensorDictValues, done: Array, untouched: Collection[Key]) -> bool:
    """A glance at a few values on the host, which spares most done steps the whole test."""
    envs = values.envs
    for key in untouched if type(done) is np.ndarray else ():
        value = values.own.get(key[0], None)
        if type(value) is Tensor and value.is_cpu and value.dtype in _GLANCED and value.numel():
            rows = value.detach().numpy().reshape(envs.total, -1)
            for row in done.nonzero()[0].tolist():
                few = rows[envs.indices[row], :: rows.shape[1] // 64 | 1]
                if 1 not in (abs(few) > 0).tobytes():
                    break
            else:
                return True
    return False


def unmarked_filler_rows(
    values: TensorDictValues,
    done: Array,
    options: VideoOptions,
    info: EnvInfo,
    untouched: Collection[Key],
) -> Array:
    """The same for an env that does not say that it resets itself, where black may be true.

    It is a filler only if the observations that no transform has changed are all 0 or NaN.
    """
    if options.later:  # A true state may well be all zeros.
        return unless_empty(_among(done, values.images(options.keys[0]), _is_nan))
    found = [values.tensor(key) for key in untouched]
    witnesses = [values.envs.rows(value) for value in found if value is not None and value.numel()]
    for rows in sorted(witnesses or _images(values, options), key=attrgetter("nbytes")):
        if (done := unless_empty(_among(done, rows, _is_blank))) is None:
            return None
    return filler_rows(values, done, options, info)


def lost_rows(
    values: TensorDictValues,
    done: Array,
    witnesses: Collection[Key],
    before: TensorDictValues | None = None,
) -> Array:
    """Which of the envs that are done have fillers for their observation, to go by these entries.

    Args:
        before: The step's input, unless the env is known to reset itself. An entry may then have
            been NaN all along, a state may truly be 0 or -1, and a picture black, so those last
            two count only all together.
    """
    found = ((key, values.tensor(key)) for key in witnesses)
    entries = {k: values.envs.rows(v) for k, v in found if v is not None and v.numel()}
    lost, has_picture = [], False
    for key, rows in entries.items():
        if "float" in str(rows.dtype):
            lost.append(_among(done, rows, _is_nan))
            if before is not None and (old := before.tensor(key)) is not None:
                lost[-1] = without(lost[-1], _among(done, before.envs.rows(old), _is_nan))
        elif Image.of((), str(rows.dtype).removeprefix("torch."), rows.shape[1:]):
            has_picture = True
            lost += [_among(done, rows, _is_blank)] if before is None else []
    if before is None or has_picture:
        for rows in entries.values():
            done = _among(done, rows, _is_placeholder)
        lost.append(done)
    return unless_empty(reduce(either, lost)) if lost else None


def _among(done: Array, rows: Array, test: Callable[[Array], Array]) -> Array:
    """Which of the envs that are done pass a test. On an accelerator, all are put to it."""
    rows = rows if type(rows) is np.ndarray else host.as_numbers(rows)
    if type(done) is not np.ndarray or type(rows) is not np.ndarray:
        device = (done if isinstance(done, Tensor) else rows).device
        return host.upload(done, device) & host.upload(test(torch.as_tensor(rows)), device)
    passed = done.copy()
    for row in done.nonzero()[0].tolist():
        passed[row] = test(rows[row % len(rows), None])[0]  # A scene has one row for all.
    return passed


def _is_blank(rows: Array) -> Array:
    """On the host it is given one row at a time."""
    if isinstance(rows, Tensor):
        rows = rows.reshape(len(rows), -1)
        return ~(rows.nan_to_num() if rows.is_floating_point() else rows).any(1).bool()
    return [not np.count_nonzero(np.nan_to_num(rows) if rows.dtype.kind == "f" else rows)]


def _is_placeholder(rows: Array) -> Array:
    """TorchRL fills signed integers with -1."""
    if not str(rows.dtype).removeprefix("torch.").startswith("int"):
        return _is_blank(rows)
    return either(_is_blank(rows), (rows == -1).reshape(len(rows), -1).all(1))


def _is_nan(rows: Array) -> Array:
    return (rows != rows).reshape(len(rows), -1).all(1)


def _is_filler(rows: Array) -> Tensor:
    views = torch.as_tensor(rows)
    if views.is_floating_point():
        # Transforms may have shifted each channel. Each frame of a stack is a view.
        least, most = torch.aminmax(views.flatten(2, 3), dim=2)
        return ~(least < most).any(dim=2).all(dim=1)
    views = views if views.dtype is torch.uint8 else views.float()
    least, most = torch.aminmax(views.flatten(2), dim=2)
    return ((least == most) & (most <= 0)).any(dim=1)


def _images(values: TensorDictValues, options: VideoOptions) -> list[Array]:
    return [images for images in map(values.images, options.keys) if images is not None]
