"""Finds the channels of an image tensor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # The encoder process reads shapes too.
    from torch import Tensor

LAYOUTS = ("hwc", "chw", "hw")

# How strongly a size suggests channels: four could as well be a tiny image's side.
_CHANNEL_RANK = {1: 2, 3: 2, 4: 1}


class Stack(NamedTuple):
    """So many ``frames``, which were joined along ``dim``, which is -3 or -1."""

    frames: int
    dim: int

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether that dimension has their channels. Else they lie side by side already."""
        return len(shape) > 2 and shape[self.dim] in (self.frames, 3 * self.frames)

    def as_views(self, images: "Tensor") -> "Tensor":
        """``(N, ..., image)`` as ``(N, views, H, W, C)``, with the oldest frame first."""
        frames = images.movedim(self.dim, -3).unflatten(-3, (self.frames, -1))
        return as_views(frames, "chw")


def check_layout(layout: str | None) -> None:
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"layout must be 'hwc', 'chw' or 'hw', got {layout!r}.")


def fitting_layouts(shape: Sequence[int]) -> dict[str, int]:
    """The layouts that the end of ``shape`` may have, and how strongly it suggests each."""
    sizes = {"hwc": shape[-1], "chw": shape[-3]} if len(shape) > 2 else {}
    return {"hw": 0} | {name: _CHANNEL_RANK[n] for name, n in sizes.items() if n in _CHANNEL_RANK}


def guess_layout(shape: Sequence[int], prefer: str) -> str:
    """The likeliest layout of ``shape``. ``prefer`` settles a tie between "hwc" and "chw"."""
    fits = fitting_layouts(shape)
    return max(fits, key=lambda name: (fits[name], name == prefer))


def is_stacked_last(shape: Sequence[int]) -> bool:
    """Whether ``(..., H, W, N)`` is likelier than a stack of narrow images."""
    return len(shape) > 2 and shape[-1] < min(shape[-3:-1])


def find_layout(shape: Sequence[int], layout: str | None, what: str) -> str:
    """Check or infer the layout of ``shape``, which has no known batch dimensions left."""
    shape = tuple(shape)
    if len(shape) < 2 or 0 in shape:
        raise ValueError(
            f"{what} has shape {shape}, which is not an image. "
            "An image is (H, W), (H, W, C) or (C, H, W). If this is an env's state, record what "
            "the env renders in its place, or pass render_later."
        )
    if layout is not None:
        if layout not in fitting_layouts(shape):
            raise ValueError(
                f"{what} has shape {shape}, but layout={layout!r} needs 1, 3 or 4 channels in "
                "that place. Correct layout, or leave it out."
            )
        return layout
    guess = guess_layout(shape, "hwc")
    if guess != guess_layout(shape, "chw"):
        raise ValueError(
            f"{what} has shape {shape}, so its channels could be first or last. "
            "Pass layout='chw' or layout='hwc'."
        )
    if guess == "hw" and len(shape) > 2:
        raise ValueError(
            f"{what} has shape {shape}, with no dimension of 1, 3 or 4 channels. A stack of grey "
            "images must be (N, H, W), with layout='hw', and one of colour images (N, 3, H, W). "
            "Reshape it, or record before the frames are stacked."
        )
    return guess


def channels_last(images: "Tensor", layout: str) -> "Tensor":
    """A ``(..., H, W, C)`` view with one or three channels: alpha is dropped."""
    if layout == "hw":
        return images.unsqueeze(-1)
    if layout == "chw":
        images = images.movedim(-3, -1)
    return images[..., :3] if images.shape[-1] == 4 else images


def as_views(images: "Tensor", layout: str) -> "Tensor":
    """``(N, ..., image)`` as ``(N, views, H, W, C)``."""
    images = channels_last(images, layout)
    return images.unsqueeze(1) if images.ndim == 4 else images.flatten(1, -4)


def find_views(images: "Tensor", layout: str | None, stack: Stack | None, what: str) -> "Tensor":
    """Like `as_views`, for a layout that may be unknown. One that is given outranks ``stack``."""
    if layout is None and stack is not None and stack.fits(images.shape[1:]):
        return stack.as_views(images)
    return as_views(images, find_layout(images.shape[1:], layout, what))
