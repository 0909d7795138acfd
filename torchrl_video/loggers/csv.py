"""A logger that writes plain files into a run folder."""

import csv
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tensordict.utils import print_directory_tree
from torch import Tensor
from torchrl.record.loggers.csv import CSVLogger as TorchRLCSVLogger

from torchrl_video._checks import parse_fps, parse_step, text
from torchrl_video.compat.features import lack_of
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.loggers.tensor_files import store_tensor
from torchrl_video.media.encoding import FORMATS, TENSOR_FORMATS
from torchrl_video.paths import RemotePath
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import add_file, destined, make_run_folder, publish
from torchrl_video.runs.index import append_line
from torchrl_video.runs.index_reader import read_index
from torchrl_video.runs.names import safe_path
from torchrl_video.runs.source import current_source
from torchrl_video.stores.reading import readable
from torchrl_video.stores.uploads import lines_file
from torchrl_video.video import written

_COUNTERS = ("scalars_counter", "videos_counter", "text_counter")
_NUMBER = re.compile(r"\s*[-+]?\d")


class CSVExperiment:
    """The files of one experiment. It holds no open file and no logged value, only counters."""

    def __init__(self, log_dir: str, *, video_format: str = "pt", video_fps: float = 30) -> None:
        self.run = make_run_folder(log_dir)
        self.log_dir = log_dir
        self.video_format = video_format
        self.video_fps = video_fps
        self.scalars_counter: dict[str, int] = {}
        self.videos_counter: dict[str, int] = {}
        self.text_counter: dict[str, int] = {}
        self._checked_scalars: set[str] = set()
        self._last_histogram_steps: dict[str, int] = {}
        for kind in ("scalars", "videos", "texts"):
            (self.run / kind).mkdir(exist_ok=True)
        # Deleted videos count too, so that no step comes twice.
        for clip in read_index(self.run)[0] if destined(self.run) == self.run else ():
            self.videos_counter[clip.tag] = self.videos_counter.get(clip.tag, 0) + 1

    def add_scalar(self, name: str, value: float, global_step: int | None = None) -> None:
        wanted = self._path("scalars", name, ".csv")
        try:
            number = float(value.detach() if isinstance(value, Tensor) else value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"The scalar {name!r} must be one number, got {value!r:.80}. "
                "Reduce it first, or use log_histogram."
            ) from error
        with lines_file(self.run, wanted) as path:
            if name not in self.scalars_counter or name not in self._checked_scalars:
                self.scalars_counter.setdefault(name, sum(1 for _ in _read_steps(path)))
                self._checked_scalars.add(name)
            append_line(path, f"{_step_or(global_step, self.scalars_counter[name])},{number}")
        self.scalars_counter[name] += 1

    def add_histogram(
        self, name: str, data: Any, global_step: int | None = None, bins: Any = None
    ) -> None:
        values = as_tensor(data, f"The histogram {name!r}").cpu().double().numpy()
        counts, edges = np.histogram(values[np.isfinite(values)], 10 if bins is None else bins)
        rows = zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)
        with lines_file(self.run, self._path("histograms", name, ".csv")) as path:
            if (last := self._last_histogram_steps.get(name)) is None:
                last = max(_read_steps(path), default=-1)
            step = _step_or(global_step, last + 1)
            append_line(path, "\n".join(f"{step},{low},{high},{n}" for low, high, n in rows))
            self._last_histogram_steps[name] = max(last, step)

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: int | None = None, **kwargs: Any
    ) -> Clip:
        video = as_tensor(vid_tensor, f"The video {tag!r}")
        if video.ndim < 4 or video.shape[-3] not in (1, 3) or not video.numel():
            raise _shape_error(tag, video)
        fps = kwargs.pop("fps", None)
        format = kwargs.pop("format", None) or self.video_format
        _check_format(format)
        clip = Clip(
            tag=text("name", tag),
            step=_step_or(global_step, self.videos_counter.get(tag, 0)),
            num_frames=video.shape[:-3].numel(),
            fps=parse_fps(self.video_fps if fps is None else fps),
            source=current_source(),
        )._captioned(kwargs.pop("caption", None))
        if format in TENSOR_FORMATS:
            clip = store_tensor(self.run, format, video, clip)
        else:
            frames, options = video.flatten(0, -4), kwargs | {"layout": "chw"}
            with written(self.run / f"video.{format}", frames, clip.fps, **options) as writer:
                clip = publish(self.run, writer._seal(), clip)
            writer._frames.to_rgb.levels.warn_of_range()
        if global_step is None:
            self.videos_counter[tag] = clip.step + 1
        return clip

    def add_text(self, tag: str, text: str, global_step: int | None = None) -> None:
        if global_step is None:
            steps = itertools.count(self.text_counter.get(tag, 0))
            global_step = next(
                step for step in steps if not self._path("texts", tag, f"{step}.txt").exists()
            )
            self.text_counter[tag] = global_step + 1
        with draft_folder(self.run) as folder:
            file = folder / "text"
            file.write_text(text, encoding="utf-8")
            add_file(self.run, file, self._path("texts", tag, f"{parse_step(global_step)}.txt"))

    def _path(self, kind: str, name: str, ending: str) -> Path:
        return self.run / kind / safe_path(text("name", name), ending)

    def __repr__(self) -> str:
        return f"CSVExperiment(log_dir={self.log_dir})"


class CSVLogger(TorchRLCSVLogger):
    """Writes scalars, videos and texts under ``<log_dir>/<exp_name>``, which is a run folder.

    Nothing is overwritten, and a resumed run counts on from what the folder holds.

    Args:
        exp_name: The name of the experiment's folder.
        log_dir: Where that folder is made. Defaults to ``csv_logs``.
        video_format: ``"pt"`` or ``"memmap"`` for the exact tensor; ``"mp4"``, ``"webm"`` or
            ``"gif"`` for a playable file.
        video_fps: The frame rate of videos that bring none.
    """

    experiment: CSVExperiment

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] | None = None,
        video_format: str = "pt",
        video_fps: float = 30,
    ) -> None:
        folder = "csv_logs" if log_dir is None else os.path.expanduser(log_dir)
        super().__init__(exp_name, folder, video_format, video_fps)

    def __getattr__(self, name: str) -> Any:
        reason = lack_of(f"CSVLogger.{name.removeprefix('load_')}")
        raise AttributeError(reason or f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "video_format":
            _check_format(value)
        elif name == "video_fps":
            parse_fps(value, name)
        if "experiment" in vars(self):
            if name in ("exp_name", "log_dir") and value != getattr(self, name):
                raise AttributeError(f"{name} cannot be set. Build a CSVLogger for that folder.")
            if name in ("video_format", "video_fps"):
                setattr(self.experiment, name, value)
        super().__setattr__(name, value)

    def _create_experiment(self) -> CSVExperiment:
        return CSVExperiment(
            os.path.join(self.log_dir, self.exp_name),
            video_format=self.video_format,
            video_fps=self.video_fps,
        )

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        """Append ``step,value`` to ``scalars/<name>.csv``. The step defaults to the row number."""
        self.experiment.add_scalar(name, value, step)

    def log_video(self, name: str, video: Tensor, step: int | None = None, **kwargs: Any) -> None:
        """Write an ``(N, T, C, H, W)`` tensor to ``videos/<name>_<step>``, and index it.

        ``kwargs`` are ``fps``, ``caption``, ``format`` and the options of `write_video`.
        """
        video = as_tensor(video, f"The video {name!r}")
        if video.ndim != 5:
            raise _shape_error(name, video)
        self.experiment.add_video(name, video, step, **kwargs)

    def log_hparams(self, cfg: Mapping[Any, Any]) -> None:
        """Write sorted ``key: value`` lines to ``texts/hparams<n>.txt``."""
        items = sorted(cfg.items(), key=lambda item: str(item[0]))
        self.experiment.add_text("hparams", "\n".join(f"{key}: {value}" for key, value in items))

    def log_histogram(
        self, name: str, data: Any, *, step: int | None = None, bins: Any = None
    ) -> None:
        """Append a ``step,low,high,count`` row for each bin to ``histograms/<name>.csv``."""
        self.experiment.add_histogram(name, data, step, bins)

    def print_log_dir(self) -> None:
        if isinstance(folder := readable(self.log_dir), Path):
            folder.mkdir(parents=True, exist_ok=True)
            print_directory_tree(folder)
        else:
            print(*_files_beneath(folder), sep="\n")

    def _checkpoint_state(self) -> dict[str, Any]:
        return {name: dict(getattr(self.experiment, name)) for name in _COUNTERS}

    def _load_checkpoint_state(self, state_dict: Mapping[str, Any]) -> None:
        # TorchRL's own logger saves every row where this one saves their number.
        rows = {name: len(values) for name, values in state_dict.get("scalars", {}).items()}
        saved = {"scalars_counter": rows, **state_dict}
        for name in _COUNTERS:
            setattr(self.experiment, name, dict(saved.get(name, {})))

    def __repr__(self) -> str:
        return f"CSVLogger(exp_name={self.exp_name}, experiment={self.experiment!r})"


def _files_beneath(path: RemotePath) -> list[RemotePath]:
    return [path] * path.is_file() + [f for inner in path.iterdir() for f in _files_beneath(inner)]


def _check_format(format: str) -> None:
    if format not in (known := (*TENSOR_FORMATS, *FORMATS)):
        raise ValueError(f"video_format must be one of {', '.join(known)}, got {format!r}.")


def _shape_error(name: str, video: Tensor) -> ValueError:
    return ValueError(
        f"The video {name!r} must be a non-empty (N, T, C, H, W) tensor with C of 1 or 3, "
        f"got {tuple(video.shape)}."
    )


def _step_or(step: int | None, default: int) -> int:
    return default if step is None else parse_step(step)


def _read_steps(path: Path) -> Iterator[int]:
    """The step of each row, also after a spreadsheet has saved the file with a header or gaps."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(
            (line.replace("\0", "") for line in file), strict=True
        )  # A crash leaves those.
        try:
            yield from (_step_in(row) for row in rows if any(map(_NUMBER.match, row)))
        except (ValueError, csv.Error) as error:
            line = "" if isinstance(error, UnicodeError) else f", line {rows.line_num}"
            raise ValueError(
                f"Cannot add to {path}{line}: {error}. Save it as UTF-8 with commas between the "
                "columns and plain steps in the first, or move it away."
            ) from error


def _step_in(row: list[str]) -> int:
    if re.search(r"[;\t]", start := ",".join(row[:2]).strip()):
        raise ValueError(f"{start!r} has semicolons or tabs")
    with suppress(ValueError, OverflowError):  # TorchRL's logger writes whatever it is given.
        return int(float(row[0].removeprefix("tensor(").removesuffix(")")))
    raise ValueError(f"the step {row[0]!r} is not a whole number")
