"""Writes a Minari dataset as HDF5, with exact pixels."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_video._extras import require
from torchrl_video.arrays.keys import Key, is_member
from torchrl_video.compat.features import check_minari_reads_pixels
from torchrl_video.episodes.export.forgiving_file import ForgivingFile
from torchrl_video.episodes.export.minari_spaces import Leaf, inside, to_space
from torchrl_video.episodes.export.source import Piece, Source, Values
from torchrl_video.episodes.export.target import new_dataset, staged

_VERSION = "0.5.0"  # Of Minari. Its readers take the versions up to their own.
_ID = re.compile(r"(?:[-\w]{2,}/)*[-\w]+-v\d+")
_CHUNK_BYTES = 1 << 18
_LEAST_TO_COMPRESS = 4096  # Bytes.


def write_minari(source: Source, dataset_id: str, root: str | os.PathLike[str] | None) -> Path:
    h5py = require("h5py")
    if not isinstance(dataset_id, str) or not _ID.fullmatch(dataset_id):
        raise ValueError(
            "A Minari id is like 'expert-v0' or 'pusht/expert-v0', with at least two characters "
            f"before a slash; got {dataset_id!r}."
        )
    root = Path(root or os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    plan, target = _Plan(source), new_dataset(root / dataset_id)
    if any(map(_is_image, plan.arrays.values())):
        check_minari_reads_pixels()
    with staged(target) as folder:
        (data := folder / "data").mkdir()
        with ForgivingFile(path := data / "main_data.hdf5") as disk, h5py.File(disk, "w") as file:
            for number, episode in source.with_progress("steps"):
                steps, group = episode.manifest.steps, file.create_group(f"episode_{number}")
                group.attrs.update(id=number, total_steps=steps)
                for piece in source.pieces(episode, plan.arrays):
                    for name, values, extra in plan.rows(piece):
                        _write_rows(group, name, values, piece.steps[-1] + 1 + extra, steps + extra)
                        disk.check()
        disk.check()
        specs = {episode.manifest.env.get("spec") for episode in source.episodes}
        metadata = {
            "dataset_id": dataset_id,
            "minari_version": _VERSION,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "total_episodes": len(source.episodes),
            "total_steps": source.steps,
            "dataset_size": round(path.stat().st_size / 1e6, 1),
            "observation_space": json.dumps(plan.observation_space),
            "action_space": json.dumps(plan.action_space),
            **({"env_spec": specs.pop()} if len(specs) == 1 and None not in specs else {}),
        }
        (data / "metadata.json").write_text(json.dumps(metadata))
    for namespace in target.parents[: dataset_id.count("/")]:
        with suppress(FileExistsError), (namespace / "namespace_metadata.json").open("x") as empty:
            empty.write("{}")
    return target


class _Plan:
    def __init__(self, source: Source) -> None:
        self._source, observations = source, source.observations
        if not observations:
            raise ValueError("The episodes have no observation, which Minari needs.")
        infos = [k[1:] for k in source.keys if k[:2] == ("next", "info") and not is_member(k)]
        self._infos = [Leaf(key, inside("infos", key[1:])) for key in infos]
        paired = [*observations, *infos]
        self.arrays = source.arrays(
            [*source.actions, *(("next", *key) for key in paired), *observations]
        )
        self.arrays |= {key: self.arrays[("next", *key)] for key in infos}
        self.observation_space, self._observations = self._space("observations", observations)
        self.action_space, self._actions = self._space("actions", source.actions)

    def rows(self, piece: Piece) -> Iterator[tuple[str, Values, int]]:
        """Each array's name and rows, and how many more than steps it has in all."""
        first = int(piece.steps[0] == 0)
        for key, path, convert in (*self._observations, *self._infos):
            both = [piece.values[key][:first], piece.values[("next", *key)]]
            yield path, convert(np.concatenate(both)), 1
        if self._source.has_success and all(leaf.path != "infos/success" for leaf in self._infos):
            yield "infos/success", np.pad(piece.success, (first, 0)), 1
        for key, path, convert in self._actions:
            yield path, convert(piece.values[key]), 0
        yield "rewards", piece.reward, 0
        yield "terminations", piece.terminated, 0
        yield "truncations", piece.truncated, 0

    def _space(self, name: str, keys: list[Key]) -> tuple[dict[str, Any], list[Leaf]]:
        arrays = {key: self.arrays[key] for key in keys}
        declared = [episode.manifest.env.get(name) for episode in self._source.episodes]
        first = next((number for number, spaces in enumerate(declared) if spaces), 0)
        for number, spaces in enumerate(declared):
            if spaces and spaces != declared[first]:
                raise ValueError(
                    f"Episodes {first} and {number} come from envs whose {name} have different "
                    "spaces. Choose alike ones with filter() or a slice."
                )
        return to_space(name, arrays, declared[first] or (), self._texts)

    def _texts(self, key: Key) -> set[str]:
        objects = (episode.manifest.objects for episode in self._source.episodes)
        changes = (own[k] for own in objects for k in (key, ("next", *key)) if k in own)
        return {"", *(str(value) for each in changes for value in each.values if value is not None)}


def _is_image(rows: Values) -> bool:
    """By Minari's rule."""
    return rows.dtype == np.uint8 and rows.ndim in (3, 4) and min(rows.shape[1:3]) >= 32


def _write_rows(group: Any, name: str, values: Values, end: int, length: int) -> None:
    if name not in group:
        shape, width, options = (length, *values.shape[1:]), values[:1].nbytes, {}
        if values.dtype != object and length * width >= _LEAST_TO_COMPRESS:
            rows = min(length, max(1, _CHUNK_BYTES // width))
            options = {"chunks": (rows, *shape[1:]), "compression": "gzip"}
        dtype = require("h5py").string_dtype() if values.dtype == object else values.dtype
        group.create_dataset(name, shape, dtype, **options)
    group[name][end - len(values) : end] = values
