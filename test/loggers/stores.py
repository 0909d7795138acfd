"""Real trackers, offline, each with a reader for what it has stored."""

import json
import re
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torchrl.record import loggers
from torchrl.record.loggers.trackio import TrackioLogger

from test.envs import steps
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


def tensorboard_shows(folder):
    """``{tag: {step: painted numbers}}`` for the videos that TensorBoard's data server serves."""
    import grpc
    import tensorboard_data_server
    from tensorboard.context import RequestContext
    from tensorboard.data import grpc_provider

    if not (binary := tensorboard_data_server.server_binary()):
        pytest.skip("TensorBoard has no data server for this platform")
    command = [binary, f"--logdir={folder}", "--host=127.0.0.1", "--port=0", "--reload=once"]
    with subprocess.Popen(
        [*command, "--verbose", "--die-after-stdin"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        log = ""
        while "listening on" not in log or "Finished load cycle" not in log:
            log += (line := server.stderr.readline())
            assert line, log
        address = re.search(r"listening on (\S+)", log)[1]
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            provider = grpc_provider.GrpcDataProvider(address, grpc_provider.make_stub(channel))
            context, shown = RequestContext(), {}
            (tags,) = provider.read_blob_sequences(
                context, experiment_id="", plugin_name="images", downsample=100
            ).values()
            for tag, points in tags.items():
                for point in points:
                    content = provider.read_blob(context, blob_key=point.values[-1].blob_key)
                    frames = stored(tag, point.step, content).frames
                    shown.setdefault(tag, {})[point.step] = steps(frames)
        server.kill()
    return shown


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
