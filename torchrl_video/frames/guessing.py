"""Tells from a first frame what its values mean, or refuses it."""

from torch import Tensor

from torchrl_video.frames.origin import Origin
from torchrl_video.frames.scales import (
    DARK,
    OVERSHOOT,
    Depth,
    DepthOrBytes,
    Extremes,
    Linear,
    Scale,
    UnitOrBytes,
    ZBufferOrUnit,
    extremes,
    sample,
    without_sky,
)

_USUAL = (Linear(0, 1), Linear(0, 255))


class FirstFrame:
    """What is read from images of shape ``(..., C)``, once.

    Attributes:
        low, high: The finite extremes.
    """

    def __init__(self, values: Tensor, origin: Origin, what: str) -> None:
        self._what, self._values = what, values
        self.low, self.high = map(float, extremes(values).tolist())
        self._may_be_depth = values.shape[-1] == 1 and self.low >= 0 and not origin.is_light
        self._is_named_depth = origin.is_depth and self._may_be_depth
        self._few = (sample(values) if self._may_be_depth else values.new_zeros(1)).cpu()
        self._scene = without_sky(self._few, self._few.new_tensor(self.high))

    def scale(self, declared: Linear | None) -> Scale | None:
        """``None`` if the frame is blank, and so tells nothing."""
        if declared is not None:
            return self._within(declared)
        if self.low == self.high == 0:
            return None
        if (depth := self._depth()) is not None:
            return depth
        if self.high > 255 * OVERSHOOT or self.low < (1 - OVERSHOOT) * self.high:
            raise self._refusal("fit neither 0..1 nor 0..255")
        return UnitOrBytes() if self.high < 2 else Linear(0, 255)

    def automatic_scale(self) -> Scale:
        return Depth() if self._has_sky() and self._is_measured() else Extremes()

    def lack_of_contrast(self, scale: Scale, is_data: bool) -> ValueError | None:
        """Light may be dull. Data, and what may be the depth of a close scene, must show."""
        top = 1 if isinstance(scale, UnitOrBytes) else 255 if scale == _USUAL[1] else 0
        if not 0 < self.high - self.low < top * DARK / 255:
            return None
        problem = f"all look alike when shown as 0..{top}"
        if is_data:
            return self._refusal(problem, " For class numbers, pass colormap='labels'.")
        is_near = top == 1 and self._may_be_depth and self.low > self.high / 4
        if is_near and not self._were_bytes() and self._has_planes():
            return self._refusal(problem, " For depth, 'depth' in its key is enough.")
        return None

    def _refusal(self, problem: str, other_remedy: str = "") -> ValueError:
        return ValueError(
            f"{self._what} has values from {self.low:.4g} to {self.high:.4g}, which {problem}. "
            "Scale them to fill 0..1 or 0..255, or pass value_range='auto' or (low, high). "
            f"Among several cameras, pass a dict of those by key.{other_remedy}"
        )

    def _within(self, declared: Linear) -> Scale:
        """A depth camera declares its far plane, which the scene may come nowhere near."""
        span = self._scene.nanquantile(0.9).item() - self.low
        is_flat = span < (declared.high - declared.low) * DARK / 255
        is_light = declared in _USUAL and not self._is_named_depth
        return (self._depth() if is_flat and not is_light else None) or declared

    def _depth(self) -> Scale | None:
        if self._may_be_depth and 0.9 < self.low < self.high <= 1:
            return Depth(is_z_buffer=True) if self._is_named_depth else ZBufferOrUnit()
        if self._is_named_depth:
            return Depth()
        if self._has_sky() and self._is_measured():
            return DepthOrBytes()
        far = self._scene.nanquantile(0.75).item()
        # Nothing touches a camera, while a dark picture has values down to zero.
        keeps_distance = self._scene.nanquantile(0).item() > far / 100
        is_near = self.high > OVERSHOOT and far < DARK and keeps_distance
        if self._is_measured() and (is_near or self.high > 255 * OVERSHOOT):
            return DepthOrBytes()
        return None

    def _has_planes(self) -> bool:
        """Most of a depth map does not bend from pixel to pixel, unlike a network's dull output."""
        if self._values.ndim < 3 or min(self._values.shape[-3:-1]) < 3:
            return False
        image = self._values[(0,) * (self._values.ndim - 3)][..., 0]
        bend = max(image.diff(2, dim).abs().nanmedian().item() for dim in (0, 1))
        return bend < (self.high - self.low) / 1000

    def _were_bytes(self) -> bool:
        levels = self._few * 255
        return bool(((levels - levels.round()).abs() < 1e-3).all())

    def _has_sky(self) -> bool:
        if self._few.isposinf().any():
            return self.high > 0
        far = self._scene.nanquantile(0.75).item()
        is_plane = bool(((self._few > 0) & self._scene.isnan()).float().mean() > 0.01)
        is_white = self.high <= OVERSHOOT or 250 < self.high <= 255
        return is_plane and not is_white and far < min(DARK, self.high / 4)

    def _is_measured(self) -> bool:
        """Grey levels that were once bytes are whole numbers, and flat colours are few."""
        is_whole = not ((self._few.frac() > 0).any() or self._few.isposinf().any())
        return not is_whole and len(self._few.nan_to_num().unique()) > 8
