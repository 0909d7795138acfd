"""The spaces of a Minari dataset, and the place of each stored entry in them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.episode_files.spaces import Space
from torchrl_video.episodes.export.source import Values


class Leaf(NamedTuple):
    """``convert`` makes stored rows into members of the space."""

    key: Key
    path: str
    convert: Callable[[Values], Values] = np.asarray


def to_space(
    path: str,
    arrays: Mapping[Key, Values],
    known: Mapping[Key, Space],
    texts: Callable[[Key], set[str]],
) -> tuple[dict[str, Any], list[Leaf]]:
    """The space of some entries as Minari's JSON. One that was not declared is the widest."""
    leaves = []

    def visit(key: Key, path: str) -> dict[str, Any]:
        space = known.get(key, {})
        if key in arrays:
            if arrays[key].dtype == object:
                leaves.append(Leaf(key, path))
                return _text(space, texts(key))
            described, convert = _array(key, space, arrays[key])
            leaves.append(Leaf(key, path, convert))
            return described
        members = dict.fromkeys(other[len(key)] for other in arrays if other[: len(key)] == key)
        if space.get("type") == "Tuple":
            in_order = enumerate(sorted(members, key=int))
            inner = [visit((*key, name), f"{path}/_index_{n}") for n, name in in_order]
            return {"type": "Tuple", "subspaces": inner}
        named = {(own := hdf5_name(n)): visit((*key, n), f"{path}/{own}") for n in members}
        if len(named) < len(members):
            raise ValueError(f"HDF5 has no slash in a name, so some of {[*members]} would be one.")
        return {"type": "Dict", "subspaces": named}

    tops = {key[:1] for key in arrays}
    is_bare = () not in known and tops in ({("observation",)}, {("action",)})
    return visit(tops.pop() if is_bare else (), path), leaves


def hdf5_name(name: str) -> str:
    return f"_{name}" if name in ("", ".") else name.replace("/", ".")


def _text(space: Space, texts: set[str]) -> dict[str, Any]:
    if space.get("type") == "Text":
        return {name: value for name, value in space.items() if name != "key"}
    characters, longest = "".join(sorted(set("".join(texts)))), max(1, *map(len, texts))
    return {"type": "Text", "min_length": 0, "max_length": longest, "charset": characters}


def _array(
    key: Key, space: Space, like: Values
) -> tuple[dict[str, Any], Callable[[Values], Values]]:
    kind, shape, dtype = space.get("type"), like.shape[1:], like.dtype
    if dtype.kind == "c":
        raise ValueError(f"Minari has no space for {quoted(key)}, which is complex.")
    if kind in ("Discrete", "OneHot"):
        choices = {
            "type": "Discrete",
            "dtype": "int64",
            "n": space["n"],
            "start": space.get("start", 0),
        }
        # A policy may give an index where the spec is one-hot.
        if kind == "OneHot" and shape == (space["n"],):
            return choices, lambda rows: rows.argmax(1)
        if np.prod(shape) == 1:
            return choices, lambda rows: rows.reshape(-1).astype(np.int64)
    if kind == "MultiDiscrete":
        limits = {n: np.broadcast_to(space[n], shape).tolist() for n in ("nvec", "start")}
        return {"type": kind, "dtype": "int64", **limits}, lambda rows: rows.astype(np.int64)
    if kind == "MultiBinary" and shape:
        size = shape[0] if len(shape) == 1 else shape
        return {"type": kind, "n": size}, lambda rows: rows.astype(np.int8)
    if dtype.kind == "f" and space.get("dtype") in ("float32", "float64"):
        dtype = np.dtype(space["dtype"])  # Noise often makes an action wider than its space.
    widest = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    widest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else widest
    bounds = {
        name: _bound(space.get(name), limit, dtype, shape)
        for name, limit in zip(("low", "high"), widest, strict=True)
    }
    return {"type": "Box", "dtype": dtype.name, "shape": shape, **bounds}, np.asarray


def _bound(stored: Any, widest: float, dtype: Any, shape: tuple[int, ...]) -> Any:
    listed = stored if isinstance(stored, list) else [stored]
    numbers = np.array([widest if n is None else n for n in listed], dtype)
    return np.resize(numbers, shape).tolist()
