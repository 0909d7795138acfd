"""Writes LeRobot's dataset format v3.0: its tables and its descriptions."""

import json
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_video._checks import whole_number
from torchrl_video._extras import require
from torchrl_video.episodes.export.lerobot_features import (
    TASK_NAMES,
    Features,
    choose_features,
    labels,
)
from torchrl_video.episodes.export.lerobot_tables import to_table, write_episodes, write_tasks
from torchrl_video.episodes.export.lerobot_videos import (
    FILES_IN_A_CHUNK,
    VIDEO_MB,
    VIDEO_PATH,
    copy_film,
    write_camera,
)
from torchrl_video.episodes.export.roles import stored_keys
from torchrl_video.episodes.export.source import Piece, Source, Values, reset_of
from torchrl_video.episodes.export.statistics import Statistics, Summary
from torchrl_video.episodes.export.target import absolute, staged
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.runs.clip import Clip

Task = str | Callable[[Clip], str] | None

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_DATA_MB = 100


def write_lerobot(
    source: Source,
    target: Path,
    fps: float | None,
    task: Task,
    keys: Any,
    lossless: bool,
    overwrite: bool,
) -> Path:
    require("pyarrow.parquet")
    if not (task is None or isinstance(task, str) or callable(task)):
        raise TypeError(f"task must be a text, or a function of an episode's Clip, got {task!r}.")
    features, rate = choose_features(source, keys, lossless, task is None), _rate(source, fps)
    with staged(target := absolute(target), overwrite) as folder:
        table = _StepTable(source, features, rate, task)
        rows = table.write(folder)
        described, statistics = table.features, table.statistics
        for name, camera in features.cameras.items():
            video = write_camera(source, folder, name, camera, rate, lossless)
            described[name], statistics[name] = video.feature, video.statistics
            for row, place in zip(rows, video.places, strict=True):
                row |= {f"videos/{name}/{field}": value for field, value in place.items()}
        for name, key in features.films.items():
            copy_film(source, folder / "extra" / name, key)
        write_episodes(folder / "meta/episodes/chunk-000/file-000.parquet", rows, statistics)
        write_tasks(folder / "meta/tasks.parquet", list(table.tasks))
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": len(rows),
            "total_frames": source.steps,
            "total_tasks": len(table.tasks),
            "chunks_size": FILES_IN_A_CHUNK,
            "data_files_size_in_mb": _DATA_MB,
            "video_files_size_in_mb": VIDEO_MB,
            "fps": rate,
            "splits": {"train": f"0:{len(rows)}"},
            "data_path": _DATA_PATH,
            "video_path": VIDEO_PATH if features.cameras else None,
            "features": described,
        }
        whole = {name: each.to_json() for name, each in statistics.items()}
        for name, content in (("info", info), ("stats", whole)):
            (folder / f"meta/{name}.json").write_text(json.dumps(content, indent=2))
    return target


def _rate(source: Source, fps: float | None) -> int:
    if fps is not None:
        return whole_number("fps", fps, 1)
    if unknown := [n for n, episode in enumerate(source.given) if not episode.manifest.has_rate]:
        raise ValueError(
            f"LeRobot needs the number of steps in a second, which episode {unknown[0]} does not "
            "know. Pass fps."
        )
    rates = sorted({episode.clip.fps for episode in source.episodes})
    if len(rates) > 1 or not math.isclose(rates[0], round(rates[0]), rel_tol=1e-6):
        raise ValueError(
            f"The episodes have {' and '.join(f'{rate:g}' for rate in rates)} steps a second, and "
            "LeRobot needs one whole number. Pass fps."
        )
    return round(rates[0])


class _StepTable:
    def __init__(self, source: Source, features: Features, fps: int, task: Task) -> None:
        self._source, self._chosen, self._fps, self._task = source, features, fps, task
        self.tasks: dict[str, int] = {}
        self.features: dict[str, Any] = {}
        self.statistics: dict[str, Statistics] = {}
        self._summaries: dict[str, Summary] = {}  # Of the episode that is being written.
        rewards = labels(source.reward_sizes())
        self._labels = {name: column.labels for name, column in features.columns.items()}
        self._labels["next.reward"] = rewards if len(rewards) > 1 else None
        # An env that has never spoken of success in an episode has set no flag in it.
        flags = source.success_flags
        has_flags = any(flags.values())
        self._has_success = all(
            flag
            or "success" in episode.clip._labels
            or (has_flags and episode.clip.success is None)
            for episode, flag in flags.items()
        )
        layouts = {frozenset(stored_keys(episode.manifest)) for episode in source.episodes}
        self._sometimes = {
            name: column.keys
            for name, column in features.columns.items()
            if not all(keys.issuperset(column.keys) for keys in layouts)
        }

    def write(self, folder: Path) -> list[dict[str, Any]]:
        """Return a row for each episode."""
        rows, start, number, writer = [], 0, 0, None
        # LeRobot's tools cannot take some rows out of a file with maps, but can take whole files.
        has_maps = any(column.like.ndim > 2 for column in self._chosen.columns.values())
        with ExitStack() as open_file:
            for episode_index, episode in self._source.with_progress("steps"):
                place = dict(
                    zip(
                        ("chunk_index", "file_index"), divmod(number, FILES_IN_A_CHUNK), strict=True
                    )
                )
                path, clip = folder / _DATA_PATH.format(**place), episode.clip
                tasks: dict[str, None] = {}
                steps = episode.manifest.usable_steps
                for piece in self._source.pieces(episode, self._chosen.arrays):
                    texts = self._tasks_of(piece, clip, episode.manifest.env.get("id"))
                    tasks |= dict.fromkeys(texts)
                    columns = self._columns(episode, piece) | self._indices(
                        piece, texts, episode_index, start
                    )
                    table = self._to_table(columns, steps)
                    if writer is None:
                        path.parent.mkdir(parents=True, exist_ok=True)
                        writer = require("pyarrow.parquet").ParquetWriter(path, table.schema)
                        open_file.enter_context(writer)
                    writer.write_table(table)
                while self._summaries:
                    name, summary = self._summaries.popitem()
                    self.statistics[name].add_episode(summary, steps)
                seed, options = reset_of(episode)
                rows.append(
                    {"episode_index": episode_index, "tasks": list(tasks), "length": steps}
                    | {f"data/{field}": value for field, value in place.items()}
                    | {"dataset_from_index": start, "dataset_to_index": start + steps}
                    | {"success": clip.success, "complete": clip.complete, "seed": seed}
                    | {"options": json.dumps(options), "info": json.dumps(dict(clip.info))}
                )
                start += steps
                if has_maps or path.stat().st_size > _DATA_MB << 20:
                    open_file.close()
                    number, writer = number + 1, None
        return rows

    def _tasks_of(self, piece: Piece, clip: Clip, env_id: str | None) -> list[str]:
        if self._task is None and "task" in clip._labels:
            return [str(clip._labels["task"])] * len(piece.steps)
        if self._task is None and self._chosen.task is not None:
            return [str(text) for text in piece.values[self._chosen.task]]
        task = self._task(clip) if callable(self._task) else self._task
        if self._task is None:
            said = (clip.info[name] for name in TASK_NAMES if isinstance(clip.info.get(name), str))
            task = next(said, env_id or "")
        if not isinstance(task, str):
            raise TypeError(f"task must give a text for each episode, and gave {task!r}.")
        return [task] * len(piece.steps)

    def _columns(self, episode: StoredEpisode, piece: Piece) -> dict[str, Values]:
        stored, count = stored_keys(episode.manifest), len(piece.steps)
        success = np.zeros(count, bool) if piece.success is None else piece.success
        return {
            **{name: own.gather(piece.values) for name, own in self._chosen.columns.items()},
            **{
                f"has.{n}": np.full(count, stored.issuperset(k)) for n, k in self._sometimes.items()
            },
            "next.reward": piece.reward.astype(np.float32),
            "next.done": piece.terminated | piece.truncated,
            "next.terminated": piece.terminated,
            "next.truncated": piece.truncated,
            **({"next.success": success} if self._has_success else {}),
        }

    def _indices(
        self, piece: Piece, tasks: list[str], episode: int, start: int
    ) -> dict[str, Values]:
        return {
            "timestamp": (piece.steps / self._fps).astype(np.float32),
            "frame_index": piece.steps,
            "episode_index": np.full_like(piece.steps, episode),
            "index": start + piece.steps,
            "task_index": np.array(
                [self.tasks.setdefault(t, len(self.tasks)) for t in tasks], np.int64
            ),
        }

    def _to_table(self, columns: dict[str, Values], length: int) -> Any:
        for name, values in columns.items():
            if name not in self.features:
                self._describe(name, values)
            if statistics := self.statistics.get(name):
                if name not in self._summaries:
                    self._summaries[name] = statistics.summary(length)
                self._summaries[name].add(values)
                statistics.whole.add(values)
        return to_table(columns)

    def _describe(self, name: str, values: Values) -> None:
        shape = values.shape[1:] or (1,)
        dtype = "string" if values.dtype == object else values.dtype.name
        self.features[name] = {"dtype": dtype, "shape": shape, "names": self._labels.get(name)}
        # LeRobot's tools raise if the statistics under such a name are not those of a camera.
        if dtype != "string" and "image" not in name:
            width = shape[0] if len(shape) == 1 else 1
            self.statistics[name] = Statistics(
                (width,), math.prod(shape) // width, self._source.steps
            )
