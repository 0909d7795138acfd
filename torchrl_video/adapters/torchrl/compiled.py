"""Takes a recorder's calls through a compiled graph, as one opaque operator."""

from typing import Any
from weakref import WeakValueDictionary

import torch
from tensordict import TensorDict, TensorDictBase, is_leaf_nontensor
from torch import Tensor

from torchrl_video.arrays.keys import as_key

_BETWEEN_NAMES, _BETWEEN_KEYS = "\x1f", "\x1e"

_recorders: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Operator:
    """Stands for one transform in one env. A copy of it stands for none."""

    def __init__(self, recorder: Any) -> None:
        self._number = id(recorder)
        _recorders[self._number] = recorder
        with torch.inference_mode(False):
            # The operator claims to write to this, so its calls stay, and stay in order.
            # On the CPU, it also keeps them out of CUDA graphs, which would not replay them.
            self._token = torch.zeros((), device="cpu")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def call(self, method: str, *tensordicts: TensorDictBase) -> bool:
        """Return whether it can: a graph carries nothing but tensors."""
        keys, tensors, sizes = [], [], []
        for place, td in enumerate(tensordicts):
            for key, value in td.items(True, is_leaf=is_leaf_nontensor):
                keys.append(_BETWEEN_NAMES.join((str(place), *as_key(key))))
                if isinstance(value, Tensor):
                    tensors.append(value.detach())
                    sizes.append(-1)
                elif is_leaf_nontensor(type(value)):
                    return False
                else:
                    sizes += [value.ndim, *value.batch_size]
            keys.append(str(place))
            sizes += [td.ndim, *td.batch_size]
        _call(self._token, self._number, method, _BETWEEN_KEYS.join(keys), sizes, tensors)
        return True


@torch.library.custom_op("torchrl_video::call", mutates_args=["token"])
def _call(
    token: Tensor, number: int, method: str, keys: str, sizes: list[int], tensors: list[Tensor]
) -> None:
    """For each key, ``sizes`` has -1 for a tensor, or a tensordict's dimensions and batch size."""
    root, shapes = TensorDict(), {}
    numbers, values = iter(sizes), iter(tensors)
    for key in (tuple(joined.split(_BETWEEN_NAMES)) for joined in keys.split(_BETWEEN_KEYS)):
        if (dimensions := next(numbers)) < 0:
            # Flags and an input's numbers are kept for a while, and the graph reuses its memory.
            value = next(values)
            is_kept = value.ndim < 4 and (method == "_before_step" or value.dtype is torch.bool)
            root.set(key, value.clone() if is_kept else value)
        else:
            shapes[key] = [next(numbers) for _ in range(dimensions)]
    for key in sorted(shapes, key=len, reverse=True):
        root.setdefault(key, TensorDict()).batch_size = shapes[key]
    getattr(_recorders[number], method)(*(root[key] for key in sorted(root.keys())))


_call.register_fake(lambda *arguments: None)
