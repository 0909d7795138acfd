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
from torchrl_video.arrays.keys import Key
from torchrl_video.compat.features import check_minari_reads_pixels
from torchrl_video.episodes.export.forgiving_file import ForgivingFile
from torchrl_video.episodes.export.minari_episodes import (
    env_spec,
    episode_metadata,
    info_paths,
    reward_statistics,
)
from torchrl_video.episodes.export.minari_spaces import Leaf, to_space
from torchrl_video.episodes.export.roles import stored_keys
from torchrl_video.episodes.export.source import Piece, Source, Values, arrays_of, as_text
from torchrl_video.episodes.export.target import absolute, staged
from torchrl_video.episodes.stored import StoredEpisode

_VERSION = "0.5.0"  # Of Minari. Its readers take the versions up to their own.
_ID = re.compile(r"(?:[-\w]{2,}/)*[-\w]+-v\d+")
_CHUNK_BYTES = 1 << 18
_LEAST_TO_COMPRESS = 4096  # Bytes.


def write_minari(
    source: Source, dataset_id: str, root: str | os.PathLike[str] | None, overwrite: bool
) -> Path:
    h5py = require("h5py")
    if not isinstance(dataset_id, str) or not _ID.fullmatch(dataset_id):
        raise ValueError(
            "A Minari id is like 'expert-v0' or 'pusht/expert-v0', with at least two characters "
            f"before a slash; got {dataset_id!r}."
        )
    root = Path(root or os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    plan, target = _Plan(source), absolute(root / dataset_id)
    if any(map(_is_image, plan.arrays.values())):
        check_minari_reads_pixels()
    with staged(target, overwrite) as folder:
        (data := folder / "data").mkdir()
        with ForgivingFile(path := data / "main_data.hdf5") as disk, h5py.File(disk, "w") as file:
            for number, episode in source.with_progress("steps"):
                steps, group = episode.manifest.usable_steps, _group(file, f"episode_{number}")
                group.attrs.update(id=number, total_steps=steps, **episode_metadata(episode))
                for name, values, end, extra in plan.rows(episode):
                    _write_rows(group, name, values, end, steps + extra)
                    disk.check()
                group.attrs.update(reward_statistics(group["rewards"][:]))
        disk.check()
        specs = {env_spec(episode.manifest.env.get("spec")) for episode in source.episodes}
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
        self._source, roles = source, source.roles
        if not (observations := roles.observations):
            raise ValueError("The episodes have no observation, which Minari needs.")
        results = (("next", *key) for key in observations)
        self.arrays = source.arrays([*roles.actions, *results, *observations])
        self.observation_space, self._observations = self._space("observations", observations)
        self.action_space, self._actions = self._space("actions", roles.actions)
        self._marks_observations = not all(
            each.manifest.has_last_observation or not each.manifest.clip.terminated
            for each in source.episodes
        )
        source.reward_sizes()

    def rows(self, episode: StoredEpisode) -> Iterator[tuple[str, Values, int, int]]:
        """Each array's name and some rows, where they end, and how many more than steps it has."""
        stored, length = stored_keys(episode.manifest), episode.manifest.usable_steps
        extras = arrays_of([episode], [key for key in self._source.roles.extras if key in stored])
        infos = info_paths(extras)
        for piece in self._source.pieces(episode, self.arrays | extras):
            end = int(piece.steps[-1]) + 1
            for name, values in self._of_steps(piece):
                yield name, values, end, 0
            for name, before, after in self._of_moments(episode, piece, infos):
                # There is a row for the reset, and then one for each step.
                if after is None:
                    assert before is not None
                    rest = _unknown(before)[: int(end == length)]
                    yield name, np.concatenate([before, rest]), end + len(rest), 1
                else:
                    first = (_unknown(after) if before is None else before)[
                        : int(piece.steps[0] == 0)
                    ]
                    yield name, np.concatenate([first, after]), end + 1, 1

    def _of_steps(self, piece: Piece) -> Iterator[tuple[str, Values]]:
        for key, path, convert in self._actions:
            yield path, convert(piece.values[key])
        yield "rewards", piece.reward
        yield "terminations", piece.terminated
        yield "truncations", piece.truncated

    def _of_moments(
        self, episode: StoredEpisode, piece: Piece, infos: dict[str, Key]
    ) -> Iterator[tuple[str, Values | None, Values | None]]:
        """The values before the steps and after them."""
        values = piece.values
        for key, path, convert in self._observations:
            yield path, convert(values[key]), convert(values[("next", *key)])
        for path, key in infos.items():
            yield path, values.get(key), values.get(("next", *key))
        if piece.success is not None and all(path.split("/")[1] != "success" for path in infos):
            yield "infos/success", None, piece.success
        if self._marks_observations:
            is_given = ~piece.terminated | episode.manifest.has_last_observation
            yield "infos/has_observation", np.ones(1, bool), is_given

    def _space(self, name: str, keys: list[Key]) -> tuple[dict[str, Any], list[Leaf]]:
        arrays = {key: self.arrays[key] for key in keys}
        envs = (episode.manifest.env for episode in self._source.given)
        listed = (env.get(name, ()) for env in envs)
        declared = [{tuple(s["key"]): s for s in own if s["type"] != "Any"} for own in listed]
        first = next((number for number, spaces in enumerate(declared) if spaces), 0)
        # Episodes of version 2 have no dtypes on record.
        bare = [{key: s | {"dtype": None} for key, s in spaces.items()} for spaces in declared]
        for number, spaces in enumerate(bare):
            if spaces and spaces != bare[first]:
                raise ValueError(
                    f"Episodes {first} and {number} come from envs whose {name} have different "
                    "spaces. Choose alike ones with filter() or a slice."
                )
        return to_space(name, arrays, declared[first], self._texts)

    def _texts(self, key: Key) -> set[str]:
        objects = (episode.manifest.objects for episode in self._source.episodes)
        changes = (own[k] for own in objects for k in (key, ("next", *key)) if k in own)
        return {"", *(as_text(value) for each in changes for value in each.values)}


def _is_image(rows: Values) -> bool:
    """By Minari's rule."""
    return rows.dtype == np.uint8 and rows.ndim in (3, 4) and min(rows.shape[1:3]) >= 32


def _unknown(like: Values) -> Values:
    """A row for a moment that has no value."""
    filler = "" if like.dtype == object else np.nan if like.dtype.kind == "f" else 0
    return np.full((1, *like.shape[1:]), filler, like.dtype)


def _group(parent: Any, path: str) -> Any:
    """One that keeps the order of its members, which HDF5 otherwise sorts."""
    for name in filter(None, path.split("/")):
        parent = parent[name] if name in parent else parent.create_group(name, track_order=True)
    return parent


def _write_rows(group: Any, name: str, values: Values, end: int, length: int) -> None:
    if name not in group:
        shape, width, options = (length, *values.shape[1:]), values[:1].nbytes, {}
        if values.dtype != object and length * width >= _LEAST_TO_COMPRESS:
            rows = min(length, max(1, _CHUNK_BYTES // width))
            options = {"chunks": (rows, *shape[1:]), "compression": "gzip"}
        dtype = require("h5py").string_dtype() if values.dtype == object else values.dtype
        parent, _, own = name.rpartition("/")
        _group(group, parent).create_dataset(own, shape, dtype, **options)
    group[name][end - len(values) : end] = values
