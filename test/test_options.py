"""The manual, the signatures, the type hints and ``help()`` all name the same options."""

import inspect
import pydoc
import re
import typing

import pytest

import torchrl_video
from test.helpers import ROOT
from torchrl_video import EpisodeRecorder, Recorder, VideoRecorder

ROWS = re.findall(
    r"^\| (`.*?) \|.*\| ?(yes)? \|$",
    (ROOT / "docs/options.md").read_text().partition("## Recipes")[0],
    re.MULTILINE,
)
FOR_VIDEO = {name for names, _ in ROWS for name in re.findall(r"`(\w+)`", names)}
FOR_EPISODES = {name for names, yes in ROWS if yes for name in re.findall(r"`(\w+)`", names)}
BATCH, DUMPS = {"num_envs", "autoreset"}, {"dump_on_done", "dump_on_reset"}
WRAPPER = FOR_VIDEO - DUMPS - {"out_keys", "num_envs"}
EXPECTED = {
    "Recorder": FOR_VIDEO - {"out_keys"},
    "RecordSimulator": FOR_VIDEO - BATCH - {"out_keys"},
    "RecordVideo": WRAPPER,
    "RecordVectorVideo": WRAPPER,
    "VecVideoRecorder": WRAPPER - {"autoreset", "step_trigger"},
    "EpisodeWriter": FOR_EPISODES,
    "RecordEpisodes": FOR_EPISODES - BATCH,
}


def named(kind):
    """Its parameters, and the keys that the annotation of its ``**options`` has."""
    *parameters, rest = inspect.signature(kind.__init__).parameters.values()
    (keywords,) = typing.get_args(rest.annotation)
    return {parameter.name for parameter in parameters}, set(keywords.__annotations__)


@pytest.mark.parametrize("name", [name for name in dir(torchrl_video) if name in EXPECTED])
def test_an_editor_and_help_show_the_options_of_the_manual(name):
    parameters, keys = named(kind := getattr(torchrl_video, name))
    assert keys | (parameters & FOR_VIDEO) == EXPECTED[name]
    shown = pydoc.plain(pydoc.render_doc(kind))
    assert all(re.search(rf"^ \| +{key}: \w*", shown, re.MULTILINE) for key in keys)


def test_the_transforms_take_the_options_of_the_manual():
    for_files = {"format", "caption", "crf", "preset", "lossless", "video_codec", "options"}
    video, episodes = (
        set(inspect.signature(k).parameters) for k in (VideoRecorder, EpisodeRecorder)
    )
    assert video - {"tag", "kwargs"} == FOR_VIDEO - BATCH - for_files
    assert episodes - {"directory"} == FOR_EPISODES - BATCH


@pytest.mark.parametrize("option", sorted(named(Recorder)[1]))
def test_each_option_is_suggested_when_it_is_misspelt(run, option):
    with pytest.raises(TypeError, match=f"Did you mean '{option}'"):
        Recorder(run, "t", **{f"{option}x": 1})
