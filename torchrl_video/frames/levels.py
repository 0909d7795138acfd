"""Maps pixel values of any dtype and range to 0..255."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from torchrl_video._warnings import warn

Bounds = tuple[float, float]
ValueRange = Bounds | Literal["auto"] | None

_OVERSHOOT = 0.05  # Resampling pushes values a little past their range.
_FAR_OUT = 0.25
_LEAST_CONTRAST = 1 / 8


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
    """Decides the range once, so that brightness means the same in every frame.

    Args:
        declared: The bounds in the env's spec, if it has real ones.
        what: Names the images in messages.
    """

    def __init__(self, value_range: ValueRange, declared: Bounds | None, what: str) -> None:
        self._requested = value_range
        self._what = what
        self._bounds = value_range if isinstance(value_range, tuple) else None
        if value_range is None:
            self._bounds = declared
        self._extremes: tuple[Tensor, Tensor] | None = None
        self._warned = False

    def __call__(self, images: Tensor) -> Tensor:
        """Return uint8 images of the same shape. Once the range is decided, reads no value."""
        if images.dtype == torch.uint8 and self._requested is None:
            return images
        if images.dtype == torch.bool:
            return images.to(torch.uint8) * 255
        if images.is_complex():
            raise TypeError(f"{self._what} is {images.dtype}. Record its abs() or real part.")
        values = images if images.dtype == torch.float64 else images.float()
        if self._bounds is None:
            self._bounds = self._decide(values)
            if self._bounds is None:
                return torch.zeros_like(images, dtype=torch.uint8)
        low, high = self._bounds
        scaled = (values - low).mul_(255 / (high - low)).nan_to_num_(0.0, 255.0, 0.0)
        if not self._warned:
            self._note_extremes(scaled)
        return scaled.clamp_(0, 255).round_().to(torch.uint8)

    def watch_bytes(self, images: Tensor) -> None:
        """Also look for contrast in uint8 images, which are taken as they are."""
        if images.dtype == torch.uint8 and self._requested is None and not self._warned:
            self._bounds = (0.0, 255.0)
            self._note_extremes(images)

    def range_warning(self) -> UserWarning | None:
        """A warning, once, if the range does not fit the values. This reads from the device."""
        if self._extremes is None or self._bounds is None:
            return None
        least, most = (extreme.item() / 255 for extreme in self._extremes)
        low, high = self._bounds
        if least < -_FAR_OUT or most > 1 + _FAR_OUT:
            problem = f"were clamped to {low:g}..{high:g}"
        elif self._requested is None and 0 < most - least < _LEAST_CONTRAST:
            problem = f"have hardly any contrast when shown as {low:g}..{high:g}"
        else:
            return None
        self._warned, self._extremes = True, None
        return UserWarning(
            f"{self._what} has values from {low + least * (high - low):.4g} to "
            f"{low + most * (high - low):.4g}, which {problem}. "
            "Pass value_range=(low, high) to show them all."
        )

    def warn_of_range(self) -> None:
        if (warning := self.range_warning()) is not None:
            warn(warning)

    def _note_extremes(self, scaled: Tensor) -> None:
        least, most = torch.aminmax(scaled)
        if self._extremes is not None:
            least, most = least.minimum(self._extremes[0]), most.maximum(self._extremes[1])
        self._extremes = (least, most)

    def _decide(self, values: Tensor) -> Bounds | None:
        """The range that these values suggest, or ``None`` if they tell nothing yet."""
        # Indexing by isfinite would take twelve times the memory of the images.
        low = values.nan_to_num(math.inf, math.inf, math.inf).min().item()
        high = values.nan_to_num(-math.inf, -math.inf, -math.inf).max().item()
        if low > high:
            return None
        if self._requested == "auto":
            return (low, high) if low < high else None
        if low == high == 0:
            return None
        top = 1.0 if high <= 1 + _OVERSHOOT else 255.0
        if high <= top * (1 + _OVERSHOOT) and low >= -_OVERSHOOT * high:
            return 0.0, top
        raise ValueError(
            f"{self._what} has values from {low:.4g} to {high:.4g}, which fit neither 0..1 nor "
            "0..255. Scale them to one of those, or where there is a value_range, pass "
            "value_range=(low, high) or 'auto'."
        )
