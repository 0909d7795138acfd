"""What is private to tensors and tensordicts."""

from collections.abc import Callable
from typing import Any

from torchrl_video.compat.modules import loaded


def tensor_without_data(kind: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """An instance of a tensor subclass that handles every operation itself."""
    return kind._make_wrapper_subclass(kind, shape, dtype=dtype)


def map_tensors(kind: type, function: Callable[[Any], Any], nested: Any) -> Any:
    return loaded("torch.utils._pytree.tree_map_only")(kind, function, nested)


def get_entry(td: Any, key: tuple[str, ...]) -> Any:
    """``td.get(key, None)``, without the microseconds that it spends on its arguments."""
    return td._get_str(key[0], None) if len(key) == 1 else td.get(key, None)


def write_count(tensor: Any) -> int | None:
    """How often a tensor has been changed in place, unless torch does not count that."""
    return None if tensor.is_inference() else int(tensor._version)


def module_metadata(state_dict: Any, prefix: str) -> dict[str, Any] | None:
    """What torch stores with a state dict for one module, unless it is a plain dict."""
    return getattr(state_dict, "_metadata", {}).get(prefix[:-1])
