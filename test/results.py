"""All that recorders have left in a folder, in a form that can be compared."""

import json
import zlib

from test.helpers import load
from torchrl_video import EpisodeDataset, list_clips

_FACTS = (
    *("tag", "step", "env_index", "episode", "num_frames", "fps", "caption", "episode_length"),
    *("episode_return", "terminated", "complete", "success", "info"),
)


def results(run, leave_out=None):
    """Each clip's line in the index with its frames and numbers, each episode, and all rows."""
    lines = (line for file in run.glob("index/*.jsonl") for line in file.read_text().splitlines())
    curves = sorted({name for line in lines for name in json.loads(line).get("curves", ())})
    found = []
    for clip in list_clips(run) if (run / "index").is_dir() else ():
        numbers = {"rewards": clip.rewards(), **{name: _curve(clip, name) for name in curves}}
        numbers = {name: repr(each.tolist()) for name, each in numbers.items() if each is not None}
        name = clip.path.name if clip.path.parent == run else None  # Others go by tag and step.
        found.append(("clip", _facts(clip, leave_out), name, numbers, _digest(clip.read())))
    if (run / "episodes").is_dir():
        dataset = EpisodeDataset(run)
        for clip, episode in zip(dataset.episodes, dataset, strict=True):
            found.append(("episode", _facts(clip, leave_out), _digests(episode)))
    for file in (*run.glob("data/*.pt"), *run.glob("*.t")):
        found.append((file.name, _digests(load(file))))
    return sorted(found, key=repr)


def _curve(clip, name):
    try:
        return clip.curve(name)
    except KeyError:
        return None


def _facts(clip, leave_out):
    return {name: repr(getattr(clip, name)) for name in _FACTS if name != leave_out}


def _digest(tensor):
    return tensor.dtype, tuple(tensor.shape), zlib.crc32(tensor.contiguous().numpy().tobytes())


def _digests(td):
    leaves = td.items(include_nested=True, leaves_only=True)
    return {key: _digest(value) for key, value in sorted(leaves, key=lambda item: str(item[0]))}
