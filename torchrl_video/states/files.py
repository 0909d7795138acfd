"""The states of a clip as a file that ``numpy.load`` opens, in the ``states`` of a run folder."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video._checks import check_read_size
from torchrl_video.paths import AnyPath
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.fields import DAMAGE
from torchrl_video.runs.names import safe_path
from torchrl_video.states.description import Description
from torchrl_video.stores import uploads

FOLDER, SUFFIX = "states", ".npz"


class States(NamedTuple):
    """
    Attributes:
        parts: Each of the description's, as ``(frames, envs, ...)``.
        numbers: For an overlay, ``(frames, envs, values)``.
    """

    description: Description
    parts: Sequence[NDArray[Any]]
    numbers: NDArray[np.float64] | None

    def of(self, frame: int, env: int) -> Any:
        """As ``draw`` gets it: an array, or nested dicts of them."""
        state: dict[str, Any] = {}
        for key, values in zip(self.description.parts, self.parts, strict=True):
            if not key:
                return values[frame, env]
            inner = state
            for name in key[:-1]:
                inner = inner.setdefault(name, {})
            inner[key[-1]] = values[frame, env]
        return state


def write_states(file: IO[bytes], states: States) -> None:
    arrays: dict[str, Any] = {f"state_{place}": part for place, part in enumerate(states.parts)}
    arrays |= {} if states.numbers is None else {"numbers": states.numbers}
    about = np.frombuffer(json.dumps(states.description.to_json()).encode(), np.uint8)
    np.savez_compressed(file, description=about, **arrays)


def read_description(path: AnyPath) -> Description:
    with _opened(path) as arrays:
        return Description.from_json(json.loads(arrays["description"].tobytes()), path)


def read_states(path: AnyPath) -> States:
    description = read_description(path)
    with _opened(path) as arrays:
        parts = [arrays[f"state_{place}"] for place in range(len(description.parts))]
        numbers = arrays["numbers"].astype(float) if "numbers" in arrays else None
        (shape,) = {array.shape[:2] for array in (*parts, numbers) if array is not None}
        if len(shape) < 2 or 0 in shape:
            raise ValueError("there are no frames")
    return States(description, parts, numbers)


@contextmanager
def _opened(path: AnyPath) -> Iterator[Any]:
    """It loads no pickle."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            size = sum(member.file_size for member in arrays.zip.infolist())
            check_read_size(size, "They", "Draw them on a larger machine")
            yield arrays
    except (*DAMAGE, zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError(f"The states in {path} cannot be read ({error!s:.300}).") from error


def states_file(run: AnyPath, clip_id: str) -> AnyPath:
    return run / FOLDER / safe_path(clip_id, SUFFIX).as_posix()


def model_file(run: AnyPath, name: str) -> AnyPath:
    return run / FOLDER / "models" / safe_path(name.replace("/", "-"), ".mjb").as_posix()


def keep_file(run: Path, source: Path, target: AnyPath) -> None:
    """Its name goes by its content, so one that is there already is the same."""
    for path in (source, target):
        if path.is_symlink() or (path is target and leads_astray(run, path)):
            raise OSError(astray(path))
    if not (target := Path(target)).exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(run) as folder:
            Path(shutil.copyfile(source, folder / "copy")).replace(target)
        uploads.announce(run)
