"""What a reader may take from a run, which somebody else may have written."""

import os
from pathlib import PurePosixPath, PureWindowsPath

from torchrl_video.media.encoding import TENSOR_SUFFIXES, VIDEO_SUFFIXES
from torchrl_video.paths import AnyPath, is_inside


def clip_file(run: AnyPath, name: str) -> AnyPath:
    """The file that an index names. Tensors outside ``videos/`` may be a model's weights."""
    file = PurePosixPath(name)
    as_read = PureWindowsPath(name) if os.name == "nt" else file
    if as_read.anchor or ".." in as_read.parts or b"\0" in os.fsencode(file):
        raise ValueError(f"{file} is no file in the run folder")
    tensors = TENSOR_SUFFIXES if file.parts[:1] == ("videos",) else ()
    if file.suffix.lower() not in VIDEO_SUFFIXES + tensors:
        raise ValueError(f"{file} is no clip")
    return run / file


def leads_astray(run: AnyPath, path: AnyPath) -> bool:
    """Whether a link takes a path out of its run, or to another kind of file.

    Only ``videos/`` may lie elsewhere.
    """
    depth, steps = len(run.parts), [path]
    while len(steps[-1].parts) > depth + 1:
        steps.append(steps[-1].parent)
    home = steps.pop() if steps[-1].name == "videos" else run
    try:
        if not any(step.is_symlink() for step in steps):
            return False
        real = path.resolve()
    except RuntimeError:  # The links form a circle.
        return True
    except OSError:  # So it cannot be read either.
        return False
    is_at_home = any(is_inside(real, folder.resolve()) for folder in (home, run))
    return not is_at_home or real.suffix != path.suffix


def astray(path: AnyPath) -> str:
    return f"{path} is a link to what is no part of the run, and was left out. Copy the file there."
