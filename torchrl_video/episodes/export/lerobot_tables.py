"""Arrays as the Arrow tables that LeRobot's loader and tools can read."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_video._extras import require
from torchrl_video.episodes.export.lerobot_features import TASK
from torchrl_video.episodes.export.source import Values
from torchrl_video.episodes.export.statistics import Statistics


def to_table(columns: dict[str, Values]) -> Any:
    """LeRobot takes one number as a scalar, a vector as a fixed list, and more as a map."""
    arrow, arrays, fields = require("pyarrow"), [], []
    for name, values in columns.items():
        array, marks = _to_map(values) if values.ndim > 2 else (arrow.array(values.ravel()), None)
        if values.ndim == 2 and values.shape[1] > 1:
            array = arrow.FixedSizeListArray.from_arrays(array, values.shape[1])
        arrays.append(array)
        fields.append(arrow.field(name, array.type, metadata=marks))
    return arrow.table(arrays, schema=arrow.schema(fields))


def _to_map(values: Values) -> tuple[Any, dict[str, str]]:
    """Marked as Hugging Face's ``datasets`` does it, since LeRobot's tools fail on bare lists."""
    shape = values.shape[1:]
    return _to_lists(values), {
        "ARROW:extension:name": f"datasets.features.features.Array{len(shape)}DExtensionType",
        "ARROW:extension:metadata": json.dumps([shape, values.dtype.name]),
    }


def _to_lists(values: Values) -> Any:
    arrow = require("pyarrow")
    array = arrow.array(values.ravel())
    for side in reversed(values.shape[1:]):
        array = arrow.ListArray.from_arrays(
            np.arange(0, len(array) + 1, side, dtype=np.int32), array
        )
    return array


def write_episodes(
    path: Path, rows: list[dict[str, Any]], statistics: dict[str, Statistics]
) -> None:
    path.parent.mkdir(parents=True)
    own_place = {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
    table = require("pyarrow").Table.from_pylist([row | own_place for row in rows])
    for feature, each in statistics.items():
        for name, values in each.columns().items():
            table = table.append_column(f"stats/{feature}/{name}", _to_lists(values))
    require("pyarrow.parquet").write_table(table, path)


def write_tasks(path: Path, tasks: list[str]) -> None:
    """LeRobot reads it with pandas, and takes the texts from the index."""
    kinds = {"task_index": ("int64", "int64"), TASK: ("unicode", "object")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": a, "numpy_type": b, "metadata": None}
        for name, (a, b) in kinds.items()
    ]
    pandas = json.dumps({"index_columns": [TASK], "column_indexes": [], "columns": columns})
    content = {"task_index": range(len(tasks)), TASK: tasks}
    table = require("pyarrow").table(content, metadata={"pandas": pandas})
    require("pyarrow.parquet").write_table(table, path)
