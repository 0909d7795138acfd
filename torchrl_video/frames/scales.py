"""Ways from pixel values to levels, which are floats that are yet to be clamped to 0..255.

What a scale learns from later frames stays in tensors on their device, so that no step waits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchrl_video.arrays import host

Scale = Callable[[Tensor], Tensor]

OVERSHOOT = 1.05  # Resampling pushes values a little past their range.
DARK = 32  # A picture whose levels lie closer together shows next to nothing.

_SAMPLE = 1 << 15
_FAINT, _LEAP = 0.25, 4  # A range narrower than the first gives way to one so much wider.
_STEEPEST = 20


@dataclass(frozen=True)
class Linear:
    low: float
    high: float

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.low).mul_(255 / (self.high - self.low))


class UnitOrBytes:
    """0..1, until a frame shows that those before it were dark ones in 0..255.

    Attributes:
        overshoot: A frame that stays below it is still one in 0..1.
    """

    def __init__(self) -> None:
        self.factor: Tensor | float = 255.0
        self.overshoot = 2

    def __call__(self, values: Tensor) -> Tensor:
        mean = values.mean()  # Unlike the maximum, it is not moved by a highlight.
        if not host.is_on_host(values):
            is_bytes = (mean > 1.25) & (mean <= 255) & (values.max() > self.overshoot)
            self.factor = torch.where(is_bytes, 1.0, self.factor)
        elif 1.25 < mean.item() <= 255 and values.max() > self.overshoot:
            self.factor = 1.0
        return values * self.factor


class _Fitted:
    """Takes two numbers from the first frame that tells them."""

    def __init__(self) -> None:
        self.fit: Tensor | None = None
        self._is_settled = False

    def _learn(self, values: Tensor) -> Tensor:
        if not self._is_settled:
            known = None if self.fit is None else self.fit.to(values.device)
            self.fit = self._refit(known, values)
            if known is None or host.is_on_host(values):
                self._is_settled = bool(self._is_final(self.fit))
        assert self.fit is not None
        return self.fit

    def _refit(self, known: Tensor | None, values: Tensor) -> Tensor:
        raise NotImplementedError

    def _is_final(self, fit: Tensor) -> Tensor:
        raise NotImplementedError


class Extremes(_Fitted):
    """Those of the first frame with two values, unless they are too close to mean much."""

    def __call__(self, values: Tensor) -> Tensor:
        low, high = self._learn(values)
        is_flat = high - low <= (high.abs() * 1e-3).clamp(max=1e-4)  # But for rounding.
        scaled: Tensor = (values - low).mul_(torch.where(is_flat, 0, 255 / (high - low)))
        return scaled

    def _refit(self, known: Tensor | None, values: Tensor) -> Tensor:
        found = extremes(values)
        if known is None:
            return found
        is_wider = found[1] - found[0] > _LEAP * (known[1] - known[0])
        return torch.where(is_wider & ~self._is_final(known), found, known)

    def _is_final(self, fit: Tensor) -> Tensor:
        return fit[1] - fit[0] > _FAINT


class Depth(_Fitted):
    """Near is dark and far is bright, on a curve that is steepest across the first scene.

    A linear range would spend its levels on the horizon, and clamp what comes nearer later.

    Args:
        is_z_buffer: The values are OpenGL's, where 1 is the far plane.
    """

    def __init__(self, is_z_buffer: bool = False) -> None:
        super().__init__()
        self._is_z_buffer = is_z_buffer

    def __call__(self, values: Tensor) -> Tensor:
        if self._is_z_buffer:
            values = (1 - values).clamp_(min=0).reciprocal_()
        middle, slope = self._learn(values)
        return values.log().sub_(middle).mul_(slope).atan_().mul_(255 / math.pi).add_(127.5)

    def _refit(self, known: Tensor | None, values: Tensor) -> Tensor:
        most = extremes(values)[1]
        scene = without_sky(sample(values), most)
        near, far = scene.nanquantile(0.02), scene.nanquantile(0.6)
        # The farthest plane is no sky if the rest lies just before it, as things on a table do.
        near = torch.where(near.isnan(), most, near).log()
        far = torch.where(most > 2 * far, far, most).log()
        found = torch.stack([(near + far) / 2, (3 / (far - near)).clamp(max=_STEEPEST)])
        return found if known is None else torch.where(self._is_final(known), known, found)

    def _is_final(self, fit: Tensor) -> Tensor:
        return fit.isfinite().all()


class DepthOrBytes:
    """Depth, until a frame shows that those before it were dark grey ones in 0..255."""

    def __init__(self) -> None:
        self._depth = Depth()
        self._is_bytes: Tensor | bool = False

    def __call__(self, values: Tensor) -> Tensor:
        most = (few := sample(values)).max()
        is_bright = without_sky(few, most).nanmean() > DARK
        self._is_bytes = is_bright & (most <= 255 * OVERSHOOT) | self._is_bytes
        return torch.where(self._is_bytes, values, self._depth(values))


class ZBufferOrUnit:
    """OpenGL's depth, until a frame shows that those before it were bright grey ones in 0..1."""

    def __init__(self) -> None:
        self._depth = Depth(is_z_buffer=True)
        self.is_unit: Tensor | bool = False

    def __call__(self, values: Tensor) -> Tensor:
        self.is_unit = (sample(values).mean() < 0.88) | self.is_unit
        return torch.where(self.is_unit, values * 255, self._depth(values))


def extremes(values: Tensor) -> Tensor:
    """The least and the greatest finite value, or zeros if there is none."""
    # Indexing by isfinite would take twelve times the memory of the images.
    low = values.nan_to_num(math.inf, math.inf, math.inf).min()
    high = values.nan_to_num(-math.inf, -math.inf, -math.inf).max()
    return torch.stack([low, high]).nan_to_num_(0.0, 0.0, 0.0)


def sample(values: Tensor) -> Tensor:
    """An odd stride does not keep to a few columns."""
    return values.flatten()[:: values.numel() // _SAMPLE | 1]


def without_sky(values: Tensor, most: Tensor) -> Tensor:
    """NaN in place of the sky, and of the zeros that a sensor gives for none.

    The sky is the farthest distance, or a box far beyond a scene in metres, as dm_control's is.
    """
    is_near = values <= (most / 4).clamp(max=DARK)
    is_apart = (is_near & (values > 0)).any() & ~(~is_near & (values < most / 2)).any()
    edge = torch.where(is_apart & (most > DARK), most / 2, 0.99 * most)
    return torch.where((values > 0) & (values < edge), values, math.nan)
