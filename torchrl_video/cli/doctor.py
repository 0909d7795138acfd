"""Show versions, encoders and what this stack lacks, and record a trial clip in each format."""

import argparse
import platform
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata

from torchrl_video import __version__, system
from torchrl_video.cli.terminal import print_table
from torchrl_video.compat.features import FEATURES
from torchrl_video.media.encoding import FORMATS
from torchrl_video.runs.index_reader import list_clips
from torchrl_video.stores.requests import StoreError, request
from torchrl_video.stores.urls import is_url, outbox_of, parse_url

_REQUIRED = ("torch", "torchrl", "tensordict", "av", "numpy", "pillow")
_TRACKERS = ("tensorboard", "wandb", "mlflow", "trackio")
_ENCODERS = ("libx264", "libx264rgb", "libvpx-vp9", "gif")
_MAX_ERROR = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", help="try it in here, not among the temporary files"
    )


def run(options: argparse.Namespace) -> bool:
    checks: dict[str, Callable[[], str]] = {
        "torchrl_video": lambda: __version__,
        "python": lambda: f"{platform.python_version()} on {platform.platform()}",
        **{name: partial(metadata.version, name) for name in _REQUIRED},
        **{name: partial(_optional_version, name) for name in _TRACKERS},
        "machine": _machine,
        **{f"encoder {name}": partial(_encoder, name) for name in _ENCODERS},
        **{f"trial {kind}": partial(_trial, kind, options.folder) for kind in FORMATS},
    }
    rows = []
    for name, check in checks.items():
        try:
            rows.append(("ok", name, check()))
        except Exception as error:
            rows.append(("FAILED", name, f"{type(error).__name__}: {error}"))
    print_table(rows, [False] * 3)
    if lacking := [feature for feature in FEATURES if not feature.is_present]:
        print("\nThis stack lacks:", *(f"- {feature.reason}" for feature in lacking), sep="\n")
    return all(status == "ok" for status, *_ in rows)


def _optional_version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed (optional)"


def _machine() -> str:
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    files = system.open_file_limit()
    return (
        f"{system.usable_cores()} cores, accelerator: {accelerator or 'none'}, open files: {files}"
    )


def _encoder(name: str) -> str:
    import av

    return av.Codec(name, "w").long_name


@contextmanager
def _trial_folder(parent: str | None) -> Iterator[str]:
    if parent is None or not is_url(parent):
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            yield folder
        return
    url = f"{parent.rstrip('/')}/doctor-{secrets.token_hex(4)}"
    try:
        yield url
    finally:
        shutil.rmtree(outbox_of(parse_url(url)), ignore_errors=True)
        with suppress(StoreError):
            request(url, lambda store, key: store.rm(key, recursive=True))


def _trial(format: str, parent: str | None) -> str:
    """All the way: through a recorder and the encoder process, and back from the file."""
    import torch
    from tensordict import TensorDict

    from torchrl_video.adapters.torchrl.video import VideoRecorder

    ramp = torch.arange(30)[:, None, None, None] * 2 + torch.arange(64) * 2
    frames = (ramp + torch.tensor([0, 30, 60])[:, None, None]).expand(30, 3, 48, 64).byte()
    with _trial_folder(parent) as folder:
        recorder = VideoRecorder(folder, "trial", format=format)
        recorder(TensorDict(pixels=frames, batch_size=[len(frames)]))
        recorder.dump()
        decoded = list_clips(folder)[0].read()
    if decoded.shape != frames.shape:
        raise RuntimeError(f"wrote {tuple(frames.shape)}, and read {tuple(decoded.shape)}")
    if (error := (decoded.float() - frames).abs().mean().item()) > _MAX_ERROR:
        raise RuntimeError(f"the pixels came back {error:.1f} of 255 off")
    return f"{len(decoded)} frames came back, {error:.1f} of 255 off"
