"""Real trackers, offline, each with a reader for what it has stored."""

import json
import struct
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torchrl.record import loggers
from torchrl.record.loggers.trackio import TrackioLogger

from torchrl_video import read_video


class Stored(NamedTuple):
    name: str
    step: int
    frames: torch.Tensor
    caption: str | None
    content: bytes


def stored(name, step, content, caption=None):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return Stored(name, step, read_video(file.name), caption, content)


def tensorboard_values(folder):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    files = sorted(Path(folder).rglob("events.*"))
    events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    return [(value.tag, event.step, value) for event in events for value in event.summary.value]


def tensorboard_videos(folder):
    values = tensorboard_values(folder)
    texts = {
        (tag, step): v.tensor.string_val[0].decode()
        for tag, step, v in values
        if v.tensor.string_val
    }
    return [
        stored(
            tag,
            step,
            v.image.encoded_image_string,
            texts.get((f"{tag}/caption/text_summary", step)),
        )
        for tag, step, v in values
        if v.HasField("image")
    ]


def wandb_rows(folder):
    """The history in an offline run's log, which is a LevelDB log of protobuf records."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    content, position, data, rows = file.read_bytes(), 7, b"", []
    while position + 7 <= len(content):
        if (room := -position % 32768) < 7:
            position += room
        _, length, kind = struct.unpack_from("<IHB", content, position)
        data += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            record, data = Record.FromString(data), b""
            if record.HasField("history"):
                items = record.history.item
                rows.append(
                    {".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items}
                )
    return rows


def wandb_videos(folder):
    (files,) = Path(folder).glob("wandb/offline-run-*/files")
    found = []
    for row in wandb_rows(folder):
        for name in (
            key.removesuffix("._type") for key, kind in row.items() if kind == "video-file"
        ):
            step = row[f"{name}/video_step"]
            content = (files / row[f"{name}.path"]).read_bytes()
            found.append(stored(name, step, content, row.get(f"{name}.caption")))
    return found


class TensorBoard:
    def __init__(self, folder, **options):
        self.folder = folder
        self.logger = loggers.TensorboardLogger("exp", str(folder), **options)

    def videos(self):
        self.logger.shutdown()
        return tensorboard_videos(self.folder)


class WandB:
    def __init__(self, folder, **options):
        self.folder = folder
        options |= {"offline": True, "save_dir": folder, "log_env_packages": False}
        self.logger = loggers.WandbLogger("exp", project="test", **options)

    def videos(self):
        self.logger.shutdown()
        return wandb_videos(self.folder)


@cache
def _empty_mlflow_database():
    """Its migrations take seconds."""
    import mlflow

    with tempfile.TemporaryDirectory() as folder:
        mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
        return Path(folder, "mlflow.db").read_bytes()


class MLflow:
    def __init__(self, folder, **options):
        self.folder = folder
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "mlflow.db").write_bytes(_empty_mlflow_database())
        uri, artifacts = f"sqlite:///{folder}/mlflow.db", str(folder / "artifacts")
        self.logger = loggers.MLFlowLogger("exp", uri, artifact_location=artifacts, **options)

    def videos(self):
        import mlflow

        client = mlflow.MlflowClient(self.logger.log_dir)
        self.logger.shutdown()
        mlflow.end_run()
        (run,) = client.search_runs([client.get_experiment_by_name("exp").experiment_id])
        folder = Path(client.download_artifacts(run.info.run_id, "videos", str(self.folder)))
        found = []
        for path in sorted(folder.rglob("*.mp4")):
            name, _, step = path.relative_to(folder).as_posix().rpartition("_step_")
            text = path.with_suffix(".txt")
            caption = text.read_text() if text.exists() else None
            found.append(stored(name, int(step[:10]), path.read_bytes(), caption))
        return found


class Trackio:
    def __init__(self, folder, **options):
        self.project = f"{folder.parent.name}-{folder.name}"
        self.logger = TrackioLogger("exp", self.project, embed=False, **options)

    def videos(self):
        from trackio.sqlite_storage import SQLiteStorage
        from trackio.utils import MEDIA_DIR

        self.logger.shutdown()
        return [
            stored(
                name, row["step"], (MEDIA_DIR / value["file_path"]).read_bytes(), value["caption"]
            )
            for row in SQLiteStorage.get_logs(self.project, "exp")
            for name, value in row.items()
            if isinstance(value, dict)
        ]


STORES = [TensorBoard, WandB, MLflow, Trackio]
