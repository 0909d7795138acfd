"""The mistakes that a newcomer is likeliest to make. Each message names its cause and a remedy."""

import sys
import warnings
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from torchrl.envs import GymEnv, GymWrapper, InitTracker, default_info_dict_reader

import torchrl_video
from test.envs import PaintedEnv
from test.genrl.test_agent import first_of, lamp, make_agent
from test.test_notebook import embedded
from torchrl_video import (
    Best,
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    PixelRenderTransform,
    Recorder,
    RecordVectorVideo,
    RecordVideo,
    TensorDictRecorder,
    VideoRecorder,
    list_clips,
    list_episodes,
    read_video,
    show,
    summarize,
    write_video,
)

FRAME = np.full((16, 24, 3), 99, np.uint8)
FRAMES = np.stack([FRAME] * 4)
READER = "set_info_dict_reader"


class Task(gymnasium.Wrapper):
    """CartPole, with an info and a quick picture."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1", render_mode="rgb_array"))

    def step(self, action):
        return *self.env.step(action)[:4], {"won": np.float32(1)}

    def render(self):
        return FRAME


def task():
    return GymWrapper(Task(), from_pixels=True)


def vector():
    return gymnasium.vector.SyncVectorEnv([Task, Task])


def vec_env():
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv([Task, Task])


def sb3_recorder(env, **options):
    pytest.importorskip("stable_baselines3")
    return torchrl_video.VecVideoRecorder(env, "run", 1, **options)


def roll(env, transform):
    with closing(env.append_transform(transform)) as env:
        env.rollout(3)


def film(env, **options):
    roll(env, VideoRecorder("run", "eval", **options))


def play(frames, reward=1.0, **options):
    with Recorder("runs/ppo", "eval", **options) as recorder:
        recorder.reset(frames)
        recorder.step(frames, reward, True)


def beside_a_run(read, path):
    play(FRAME)
    return read(path)


def store(first, observation, read=lambda: None):
    with EpisodeWriter("data") as writer:
        writer.reset(first)
        read()
        writer.step(0, observation, 1.0, True)
    return EpisodeDataset("data")


def dataset():
    return store({"pixels": FRAME}, {"pixels": FRAME})


def states():
    return store(np.zeros(3), np.zeros(3))


def step_after_done():
    with Recorder("run", "eval") as recorder:
        recorder.reset(FRAME)
        recorder.step(FRAME, 1.0, True)
        recorder.step(FRAME, 1.0)


def drop_the_transformed_env():
    env, recorder = PaintedEnv(), VideoRecorder("run", "eval")
    env.append_transform(recorder)
    env.rollout(3)
    recorder.dump(step=1)


def act_on_other_frames():
    agent = make_agent()
    policy = agent.policy
    agent.update_wm(lamp())
    policy(first_of(halved(lamp())[:, 0]))


def train_on_other_frames():
    agent = make_agent()
    agent.update_wm(lamp())
    agent.update_wm(halved(lamp()))


def halved(data):
    return data.set("pixels", data["pixels"][..., ::2, ::2])


def import_without_its_extra():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "stable_baselines3", None)
        patch.delitem(vars(torchrl_video), "VecVideoRecorder", raising=False)
        return torchrl_video.VecVideoRecorder


ERRORS = {
    # TorchRL
    "no images": (lambda: film(PaintedEnv(pixels=False)), "no image under", "from_pixels=True"),
    "no render mode in TorchRL": (
        lambda: roll(GymEnv("CartPole-v1"), PixelRenderTransform()),
        "render_mode=None",
        "render_mode='rgb_array'",
    ),
    "env as logger": (
        lambda: VideoRecorder(PaintedEnv(), "run"),
        "not the env",
        "append_transform",
    ),
    "keep a class": (lambda: film(PaintedEnv(), keep=Best), "got <class", "Best(k)"),
    "keep a number": (lambda: film(PaintedEnv(), keep=3), "got 3", "Best(k)"),
    "keep a word": (lambda: film(PaintedEnv(), keep="best"), "got 'best'", "Best(k)"),
    "keep of a grid": (lambda: film(PaintedEnv(batch=(2,)), keep=Best()), "grid", "per_env=True"),
    "rank by reward": (
        lambda: film(PaintedEnv(), keep=Best(by="reward")),
        "ranks by 'reward'",
        "one of those as by",
    ),
    "step as option": (lambda: film(PaintedEnv(), step=5), "argument 'step'", "dump(step=)"),
    "resize as side": (lambda: film(PaintedEnv(), resize=512), "over the limit", "(height, width)"),
    "later on CartPole": (
        lambda: film(GymEnv("CartPole-v1"), render_later=True),
        "not a MuJoCo",
        "leave it out",
    ),
    "info as success": (lambda: film(task(), success_key="won"), "names 'won'", READER),
    "info as info": (lambda: film(task(), info_keys=["won"]), "names 'won'", READER),
    "info as reward": (lambda: film(task(), reward_key="won"), "names 'won'", READER),
    "info in episodes": (
        lambda: roll(task(), EpisodeRecorder("d", in_keys=["won"])),
        "won",
        READER,
    ),
    "info in rows": (lambda: roll(task(), TensorDictRecorder("d", in_keys=["won"])), "won", READER),
    # Gymnasium and Stable-Baselines3
    "no render mode": (
        lambda: RecordVideo(gymnasium.make("CartPole-v1"), "run"),
        "render_mode=None",
        "rgb_array",
    ),
    "name as env": (lambda: RecordVideo("CartPole-v1", "run"), "not a str", "gymnasium.make"),
    "vector as single": (
        lambda: RecordVideo(vector(), "run"),
        "VectorEnv",
        "RecordVectorVideo for",
    ),
    "VecEnv as vector": (lambda: RecordVectorVideo(vec_env(), "run"), "Dummy", "VecVideoRecorder"),
    "single as VecEnv": (lambda: sb3_recorder(Task()), "not a Task", "RecordVideo"),
    "logger as folder": (lambda: RecordVideo(Task(), CSVLogger("a", "b")), "a path", "logger="),
    "trigger third": (lambda: RecordVectorVideo(vector(), "run", 5), "third", "episode_trigger="),
    "missing extra": (import_without_its_extra, "needs stable_baselines3", "pip install"),
    # A plain loop
    "reset's pair": (lambda: play((FRAME, {})), "(observation, info)", "env.render()"),
    "env as frame": (lambda: play(Task()), "the env itself", "env.render"),
    "state as frame": (lambda: play(np.zeros(4)), "not an image", "what the env renders"),
    "info as mask": (lambda: Recorder("run", "eval").reset(FRAME, {}), "mask is a dict", "info="),
    "no reset": (lambda: Recorder("run", "eval").step(FRAME), "before any reset", "Call reset()"),
    "no num_envs": (lambda: play(FRAMES, np.ones(4)), "reward has shape (4,)", "pass num_envs"),
    "indices of one": (lambda: play(FRAMES, env_indices=[1]), "env_indices has", "pass num_envs"),
    "no autoreset": (step_after_done, "no reset has followed", "autoreset="),
    # Runs and datasets
    "no such run": (lambda: summarize("run"), "not a folder", "the recorder was given"),
    "several runs": (lambda: summarize(["a", "b"]), "got list", "the one folder"),
    "run as dataset": (lambda: beside_a_run(EpisodeDataset, "runs/ppo"), "no stored", "list_clips"),
    "reset's pair stored": (lambda: store((FRAME, {}), FRAME), "at the reset", "observation alone"),
    "video option": (
        lambda: EpisodeWriter("d", overlay=True),
        "argument 'overlay'",
        "take in_keys",
    ),
    "film states": (lambda: states().write_video(0, "a.mp4"), "without images", "render=True"),
    "show states": (lambda: show(states()), "without images", "render=True"),
    "path before index": (
        lambda: dataset().write_video("a.mp4", 0),
        "a path",
        "number comes first",
    ),
    # Video files
    "video before path": (lambda: write_video(FRAMES, "a.mp4"), "got ndarray", "path comes first"),
    "one frame": (lambda: write_video("a.mp4", FRAME), "one frame", "stack of frames"),
    "write a dataset": (lambda: write_video("a.mp4", dataset()), "not one video", "write_video("),
    "write a rollout": (
        lambda: write_video("a.mp4", PaintedEnv().rollout(2)),
        "tensordict",
        "['pixels']",
    ),
    "show a rollout": (lambda: show(PaintedEnv().rollout(2)), "tensordict", "['pixels']"),
    "read a clip": (lambda: read_video(dataset().episodes[0]), "got Clip", "clip.read()"),
    # GenRL
    "policy's frames": (act_on_other_frames, "(3, 6, 16), and the agent has learnt", "Resize"),
    "data's frames": (train_on_other_frames, "(3, 6, 16), and the agent has learnt", "Resize"),
}

WARNINGS = {
    "info in overlay": (lambda: film(task(), overlay=["won"]), "overlay names 'won'", READER),
    "info in curves": (lambda: film(task(), curves=["won"]), "curves names 'won'", READER),
    "env not kept": (drop_the_transformed_env, "without having seen", "env = env.append_transform"),
    "step as suffix": (lambda: Recorder("run", "eval").dump(5), "a suffix", "dump(step=5)"),
    "file as folder": (lambda: RecordVideo(Task(), "a.mp4"), "will be a folder", "VideoWriter"),
    "summary of parent": (lambda: beside_a_run(summarize, "runs"), "not itself a run", "ppo."),
    "episodes of parent": (lambda: beside_a_run(list_episodes, "runs"), "not itself a run", "ppo."),
    "clips of subfolder": (
        lambda: beside_a_run(list_clips, "runs/ppo/videos"),
        "not itself",
        "ppo.",
    ),
    "clips of dataset": (lambda: dataset() and list_clips("data"), "no clips", "EpisodeDataset"),
    "clips of files": (
        lambda: list_clips(write_video("a.mp4", FRAMES).parent),
        "has indexed",
        "torchrl-video ls",
    ),
    "dataset too soon": (
        lambda: store(FRAME, FRAME, read=lambda: EpisodeDataset("data")),
        "no episodes yet",
        "Close or flush",
    ),
}


@pytest.mark.parametrize(("mistake", "cause", "remedy"), ERRORS.values(), ids=ERRORS)
def test_an_error_names_cause_and_remedy(mistake, cause, remedy):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        mistake()
    assert cause in str(caught.value)
    assert remedy in str(caught.value)


@pytest.mark.parametrize(("mistake", "cause", "remedy"), WARNINGS.values(), ids=WARNINGS)
def test_a_warning_names_cause_and_remedy(mistake, cause, remedy):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        mistake()
    assert any(cause in text and remedy in text for text in (str(w.message) for w in caught))


@pytest.mark.parametrize(
    ("command", "code", "cause", "remedy"),
    [
        ("summary run", 0, "no episodes", "when it ends"),
        ("ls run", 0, "no clips", "dumped or closed"),
        ("ls nowhere", 1, "not a folder", "the recorder was given"),
        ("export run --minari my/data-v0 --root minari", 1, "no stored episodes", "RecordEpisodes"),
    ],
)
def test_a_command_names_cause_and_remedy(cli, command, code, cause, remedy):
    with Recorder("run", "eval") as recorder:
        recorder.reset(FRAME)
        said = cli(*command.split(), code=code).err
    assert cause in said
    assert remedy in said


def test_the_remedy_for_an_info_key_works():
    env = task()
    env.set_info_dict_reader(default_info_dict_reader(["won"]))
    film(env, success_key="won", episode_trigger=1, overlay=["won"])
    assert list_clips("run")[0].success


@pytest.mark.parametrize(
    "videos", [dataset, lambda: beside_a_run(str, "runs/ppo"), lambda: [FRAME, FRAME]]
)
def test_show_takes_a_dataset_a_run_or_a_list_of_frames(videos):
    (file,) = embedded(show(videos())._repr_html_())
    assert len(read_video(file)) == 2


def test_an_empty_run_is_no_mistake():
    Recorder("run", "eval")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert summarize("run") == list_clips("run") == list_episodes("run") == []


def test_the_policy_takes_channels_last():
    agent = make_agent()
    agent.update_wm(lamp())
    assert "action" in agent.policy(PaintedEnv().append_transform(InitTracker()).reset())
