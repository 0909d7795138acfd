"""Maps pixel values of any dtype and range to 0..255."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from torchrl_video._warnings import warn
from torchrl_video.arrays import host
from torchrl_video.frames.guessing import FirstFrame
from torchrl_video.frames.origin import Bounds, Origin
from torchrl_video.frames.scales import (
    DARK,
    Depth,
    Extremes,
    Linear,
    Scale,
    UnitOrBytes,
    ZBufferOrUnit,
    extremes,
)

ValueRange = Bounds | Literal["auto"] | None

_FAR_OUT = 0.25
_DEVIATIONS = Linear(-3, 3)


def parse_value_range(value_range: Any) -> ValueRange:
    if value_range is None or (isinstance(value_range, str) and value_range == "auto"):
        return value_range  # type: ignore[return-value]
    try:
        low, high = (float(bound) for bound in value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if isinstance(value_range, str) or not -math.inf < low < high < math.inf:
        raise ValueError(
            f"value_range must be 'auto' or finite (low, high) with low < high, "
            f"got {value_range!r}."
        )
    return low, high


class Levels:
    """Chooses a scale once, so that brightness means the same in every frame.

    Args:
        what: Names the images in messages.
        is_data: They are to be shown in false colours.
    """

    def __init__(
        self, value_range: ValueRange, origin: Origin, what: str, is_data: bool = False
    ) -> None:
        self._requested, self._origin, self._what = value_range, origin, what
        self._is_data = is_data
        self._scale: Scale | None = None
        self._warns = True
        if isinstance(value_range, tuple):
            self._scale = Linear(*value_range)
        elif origin.is_standardised:  # Its tails are clamped on purpose.
            self._scale, self._warns = _DEVIATIONS, False
        self._extremes: tuple[Tensor, Tensor] | None = None
        self._flatness: ValueError | None = None  # Of the frame that has decided the scale.
        self._is_first = True

    def __call__(self, images: Tensor) -> Tensor:
        """``(..., C)`` as uint8. Of those on an accelerator, only the first are read."""
        if images.dtype == torch.uint8 and self._requested is None:
            if self._is_data and self._is_first:
                first = FirstFrame(images.float(), self._origin, self._what)
                if (flatness := first.lack_of_contrast(Linear(0, 255), True)) is not None:
                    raise flatness
                self._is_first = False
            return images
        if images.dtype == torch.bool:
            return images.to(torch.uint8) * 255
        scaled = self._scaled(images)
        if self._is_first and self._flatness is not None:  # A later one must not end the run.
            self._scale, flatness, self._flatness = None, self._flatness, None
            raise flatness
        self._is_first = False
        if scaled is None:
            return torch.zeros_like(images, dtype=torch.uint8)
        scaled.nan_to_num_(0.0, 255.0, 0.0)
        if self._warns:
            self._note_extremes(scaled)
        return scaled.clamp_(0, 255).round_().to(torch.uint8)

    def look_ahead(self, images: Tensor) -> None:
        """After this, even the first frame gets the scale of the rest."""
        scaled = self._scaled(images)
        if self._flatness is not None and scaled is not None and extremes(scaled).diff() >= DARK:
            self._flatness = None
        if self._has_left_depth():
            self._scale = UnitOrBytes()

    def _has_left_depth(self) -> bool:
        return isinstance(self._scale, ZBufferOrUnit) and bool(self._scale.is_unit)

    def _scaled(self, images: Tensor) -> Tensor | None:
        if images.is_complex():
            raise TypeError(f"{self._what} is {images.dtype}. Record its abs() or real part.")
        values = images if images.dtype == torch.float64 else images.float()
        if self._scale is None:
            self._scale = self._choose(values, images.is_floating_point())
        return None if self._scale is None else self._scale(values)

    def range_warning(self) -> UserWarning | None:
        """A warning, once, if later values have left the range. This reads from the device."""
        if self._extremes is None:
            return None
        least, most = (extreme.item() / 255 for extreme in self._extremes)
        if self._has_left_depth():
            self._scale = UnitOrBytes()
            return UserWarning(
                f"{self._what} was shown as a depth buffer, and then as grey from 0 to 1. For one "
                "scale throughout, pass value_range=(0, 1), or put 'depth' in its key."
            )
        if (flatness := self._flatness) is not None and most - least < DARK / 255:
            self._flatness = None
            return UserWarning(str(flatness))
        has_widened = isinstance(self._scale, UnitOrBytes) and float(self._scale.factor) == 1
        if has_widened or (least >= -_FAR_OUT and most <= 1 + _FAR_OUT):
            return None
        self._warns, self._extremes = False, None
        low, high = self._bounds()
        return UserWarning(
            f"{self._what} has values from {low + least * (high - low):.4g} to "
            f"{low + most * (high - low):.4g}, which were clamped to {low:g}..{high:g}. "
            "Pass value_range=(low, high) to show them all."
        )

    def warn_of_range(self) -> None:
        if (warning := self.range_warning()) is not None:
            warn(warning)

    def _bounds(self) -> Bounds:
        scale = self._scale
        if isinstance(scale, Extremes) and scale.fit is not None:
            return scale.fit[0].item(), scale.fit[1].item()
        if isinstance(scale, UnitOrBytes):
            return 0, 1
        return (scale.low, scale.high) if isinstance(scale, Linear) else (0, 255)

    def _note_extremes(self, scaled: Tensor) -> None:
        least, most = torch.aminmax(scaled)
        if self._extremes is not None:
            least, most = least.minimum(self._extremes[0]), most.maximum(self._extremes[1])
        self._extremes = (least, most)

    def _choose(self, values: Tensor, is_float: bool) -> Scale | None:
        origin, is_grey = self._origin, values.shape[-1] == 1
        declared = origin.bounds and Linear(*origin.bounds)
        if self._requested is None and declared and not is_grey:
            return declared
        first = FirstFrame(values, origin, self._what)
        if self._requested == "auto":
            return first.automatic_scale()
        if (scale := first.scale(declared)) is None:
            if host.is_on_host(values):
                return None
            return Depth() if origin.is_depth and is_grey else UnitOrBytes()
        if self._is_data and isinstance(scale, UnitOrBytes):
            scale.overshoot = DARK  # Data may well grow, and 0..255 would make it flat.
        if not declared and is_grey:
            self._flatness = first.lack_of_contrast(scale, self._is_data or not is_float)
        return scale
