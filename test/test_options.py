"""The manual, the signatures, the type hints and ``help()`` all name the same options."""

import inspect
import pydoc
import re
import typing
from functools import partial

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


def described(kind):
    return set(re.findall(r"^[ |]+(\w+): \S", pydoc.plain(pydoc.render_doc(kind)), re.MULTILINE))


@pytest.mark.parametrize("name", EXPECTED)
def test_an_editor_and_help_show_the_options_of_the_manual(name):
    if name == "VecVideoRecorder":
        pytest.importorskip("stable_baselines3")
    parameters, keys = named(kind := getattr(torchrl_video, name))
    assert keys | (parameters & FOR_VIDEO) == EXPECTED[name]
    assert keys <= described(kind)


def test_the_transforms_take_the_options_of_the_manual():
    for_files = {"format", "caption", "crf", "preset", "lossless", "video_codec", "options"}
    video, episodes = (
        set(inspect.signature(k).parameters) for k in (VideoRecorder, EpisodeRecorder)
    )
    assert video - {"tag", "kwargs"} == FOR_VIDEO - BATCH - for_files
    assert episodes - {"directory"} == FOR_EPISODES - BATCH
    assert described(VideoRecorder) >= FOR_VIDEO - BATCH
    assert described(EpisodeRecorder) >= FOR_EPISODES - BATCH
    assert described(torchrl_video.write_video) >= {"layout", "value_range", "crf", "lossless"}


def test_a_vec_envs_episode_trigger_chooses_episodes_or_is_refused(run):
    make = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env
    wrap = partial(torchrl_video.VecVideoRecorder, video_folder=run, resize=0.1)
    for trigger in ("episode_trigger", "step_trigger"):
        with pytest.raises(ValueError, match=f"{trigger} would do nothing.*per_env=True"):
            wrap(make("CartPole-v1"), record_video_trigger=5, **{trigger: 2})
    with pytest.raises(TypeError, match="record_video_trigger must say"):
        wrap(make("CartPole-v1"), per_env=True)
    env = wrap(
        make("CartPole-v1", env_kwargs={"max_episode_steps": 2}), per_env=True, episode_trigger=2
    )
    env.reset()
    for _ in range(8):
        env.step([0])
    env.close()
    assert [clip.episode for clip in torchrl_video.list_clips(run)] == [0, 2]


@pytest.mark.parametrize("option", sorted(named(Recorder)[1] | BATCH))
def test_each_option_is_suggested_when_it_is_misspelt(run, option):
    with pytest.raises(TypeError, match=f"Did you mean '{option}'"):
        Recorder(run, "t", **{f"{option}x": 1})
