"""Reads batches of sequences, in TorchRL's convention or in Dreamer's."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

import torch
from tensordict import is_tensor_collection
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.frames.layout import guess_layout
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.media.encoding import check_size

_OVERSHOOT = 0.05


def channels_first(frames: Any, what: str) -> Tensor:
    """Return a ``(B, T, C, H, W)`` view."""
    video = as_tensor(frames, what)
    if video.ndim != 5 or not video.numel():
        raise ValueError(
            f"{what} has shape {tuple(video.shape)}, and must be sequences of images: "
            "(B, T, C, H, W) or (B, T, H, W, C). For one sequence, add a dimension with [None]."
        )
    if guess_layout(video.shape, "chw") == "hwc":
        video = video.movedim(-1, 2)
    check_size((video.shape[3], video.shape[4]), "Pass smaller frames.")
    return video


def unit_frames(frames: Any, what: str, clip: bool = False) -> Tensor:
    """Return float ``(B, T, C, H, W)`` in 0..1. Without ``clip``, other values are an error."""
    video = channels_first(frames, what)
    if video.dtype == torch.uint8:
        return video / 255
    video = video if video.dtype == torch.float64 else video.float()
    if not clip:
        low, high = (extreme.item() for extreme in torch.aminmax(video.nan_to_num(0)))
        if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
            raise ValueError(
                f"{what} has values from {low:.4g} to {high:.4g}, and must be uint8 or in 0..1. "
                "Undo its normalisation."
            )
    return video.clamp(0, 1)


def select(tree: Any, index: tuple[Any, Any], lead: tuple[int, ...]) -> Any:
    """Index batch and time, whose sizes are ``lead``, inside dicts, dataclasses and tuples."""
    if hasattr(tree, "shape") and tuple(tree.shape[: len(lead)]) == lead:
        return tree[index]
    if is_tensor_collection(tree):
        return tree.copy().auto_batch_size_(len(lead))[index]
    if hasattr(tree, "shape"):  # One value for each sequence, or for all.
        return tree[index[0]] if tuple(tree.shape[:1]) == lead[:1] else tree
    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(tree, **select(vars(tree), index, lead))
    if isinstance(tree, Mapping):
        return {key: select(value, index, lead) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [select(item, index, lead) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return tree


class Sequences:
    """The images under ``key`` in a batch, with the actions and episode starts that go with them.

    In TorchRL's data, action t is taken at frame t. In Dreamer's, it led to frame t, as it also
    did to TorchRL's frame t under ``"next"``.
    """

    def __init__(self, data: Any, key: NestedKey) -> None:
        if not (isinstance(data, Mapping) or is_tensor_collection(data)):
            raise TypeError(f"data must be a tensordict or a dict, got {type(data).__name__}.")
        self.data = data
        self.key = (key,) if isinstance(key, str) else tuple(key)
        self._images = channels_first(self.entry(key, "Name the images in key."), f"data[{key!r}]")
        self.shape, self.frame_shape = tuple(self._images.shape[:2]), self._images.shape[2:]
        self._frames: Tensor | None = None

    def head(self, count: int | None = None, length: int | None = None) -> "Sequences":
        index = (slice(count), slice(length))
        return Sequences(select(self.data, index, self.shape), self.key)

    def frames(self) -> Tensor:
        if self._frames is None:
            self._frames = unit_frames(self._images, f"The data under {'/'.join(self.key)!r}")
        return self._frames

    def has(self, key: NestedKey) -> bool:
        return self._find(key) is not None

    def entry(self, key: NestedKey, remedy: str) -> Any:
        value = self._find(key)
        if value is None:
            keys = ", ".join(sorted(map(repr, self.data.keys())))
            raise KeyError(f"data has no {key!r}. Its keys are: {keys}. {remedy}")
        return value

    def steps(self, key: NestedKey, remedy: str) -> Tensor:
        """An entry that must have a value for each frame."""
        values = as_tensor(self.entry(key, remedy), f"data[{key!r}]")
        if values.shape[:2] != self.shape:
            raise ValueError(
                f"data[{key!r}] has shape {tuple(values.shape)}, and needs a value for each "
                f"frame: it must begin with {self.shape}."
            )
        return values

    def actions(self) -> Tensor:
        return self.steps("action", "Put the actions under that key.")

    def leading_to_frames(self, actions: Tensor) -> Tensor:
        """The action that led to each frame; zero where that is not in the data."""
        return _delayed(actions) if self._acts_on_frame else actions

    def starts(self) -> Tensor:
        """``(B, T)`` flags of the frames that do not follow from the one before."""
        starts = torch.zeros(self.shape, dtype=torch.bool, device=self._images.device)
        for key in ("is_first", "is_init", ("next", "done"), ("collector", "traj_ids")):
            if not self.has(key):
                continue
            values = self.steps(key, "").reshape(*self.shape, -1).to(starts.device)
            if isinstance(key, str):
                starts |= values.bool().any(-1)
            elif key[-1] == "done":
                starts |= _delayed(values.bool().all(-1))
            else:
                starts[:, 1:] |= (values[:, 1:] != values[:, :-1]).any(-1)
        return starts

    def with_rewards(self) -> "Sequences":
        """In TorchRL's data, only the frames under ``"next"`` have an episode's last reward."""
        if self.key[0] == "next" or not self.has(("next", "reward")):
            return self
        return Sequences(self.data, ("next", *self.key))

    def rewards(self) -> Tensor:
        """``(B, T)``: those that came with the frames of `with_rewards`."""
        key = ("next", "reward") if self.key[0] == "next" else "reward"
        return self.steps(key, "Put the rewards there.").reshape(*self.shape, -1).sum(-1)

    def terminals(self) -> Tensor:
        """``(B, T)`` flags of the frames at which an episode has terminated."""
        for key in (
            "is_terminal",
            ("next", "terminated") if self.key[0] == "next" else "terminated",
        ):
            if self.has(key):
                return self.steps(key, "").reshape(*self.shape, -1).bool().all(-1)
        return torch.zeros(self.shape, dtype=torch.bool, device=self._images.device)

    def padding(self) -> Tensor:
        """``(B, T)`` flags of the frames that only fill a sequence up."""
        for key in (("collector", "mask"), "mask"):
            if getattr(self._find(key), "shape", ())[:] in (self.shape, (*self.shape, 1)):
                return ~self.steps(key, "").reshape(self.shape).bool()
        return torch.zeros(self.shape, dtype=torch.bool, device=self._images.device)

    @property
    def _acts_on_frame(self) -> bool:
        if self.key[0] == "next" or self.has("is_first"):
            return False
        is_torchrls = self.has("next") or self.has("is_init")
        return is_torchrls or is_tensor_collection(self.data)

    def _find(self, key: NestedKey) -> Any:
        value = self.data
        for name in (key,) if isinstance(key, str) else key:
            value = value.get(name, None) if hasattr(value, "get") else None
        return value


def _delayed(values: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(values[:, :1]), values[:, :-1]], dim=1)
