"""What is private to tensors and tensordicts."""

from collections.abc import Callable
from typing import Any

from torchrl_video.compat.modules import loaded

OWN_DICT = "_tensordict"
"""``getattr(td, OWN_DICT, td).get(name, None)`` spares the microseconds of ``td.get``."""


def tensor_without_data(kind: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """An instance of a tensor subclass that handles every operation itself."""
    return kind._make_wrapper_subclass(kind, shape, dtype=dtype)


def map_tensors(kind: type, function: Callable[[Any], Any], nested: Any) -> Any:
    return loaded("torch.utils._pytree.tree_map_only")(kind, function, nested)


def module_metadata(state_dict: Any, prefix: str) -> dict[str, Any] | None:
    """What torch stores with a state dict for one module, unless it is a plain dict."""
    return getattr(state_dict, "_metadata", {}).get(prefix[:-1])
