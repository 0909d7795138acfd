"""Images and numbers as real envs and their transforms give them."""

import warnings

import ale_py
import gymnasium
import pytest
import torch
from gymnasium import wrappers
from tensordict import TensorDict
from torchrl import envs
from torchrl.data import Bounded, Composite
from torchrl.envs import (
    ActionDiscretizer,
    Compose,
    EnvBase,
    GymEnv,
    GymWrapper,
)

from test.envs import paint, read_tiles
from test.helpers import TensorLogger, needs
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    FlightRecorder,
    PixelRenderTransform,
    TensorDictRecorder,
    VideoRecorder,
    list_clips,
    read_video,
)

gymnasium.register_envs(ale_py)


class Showing(EnvBase):
    """Shows one image, for episodes of three steps."""

    def __init__(self, image, low=0, high=100, force=10.0, batch=()):
        super().__init__(batch_size=batch)
        self.image, self.t = image.expand(*batch, *image.shape), 0
        spec = Bounded(low, high, self.image.shape, dtype=image.dtype)
        self.observation_spec = Composite(pixels=spec, shape=batch)
        self.action_spec = Bounded(-force, force, (*batch, 1))

    def _set_seed(self, seed):
        pass

    def _reset(self, td, **kwargs):
        self.t = 0
        return TensorDict(pixels=self.image.clone(), batch_size=self.batch_size)

    def _step(self, td):
        self.t += 1
        reward = torch.zeros(*self.batch_size, 1)
        entries = {"pixels": self.image.clone(), "reward": reward, "done": reward + self.t >= 3}
        return TensorDict(entries, self.batch_size)


def ramp(low, high):
    return torch.linspace(low, high, 16).expand(16, 16)


@needs("torchrl.envs.ActionScaling")
def test_an_action_is_drawn_to_the_scale_of_the_recorders_place():
    def picture(action, force, scaling=None):
        stack = [VideoRecorder(logger := TensorLogger(), "t", skip=1, overlay=["action"])]
        if scaling is not None:
            stack.insert(scaling, envs.ActionScaling())
        env = Showing(ramp(0, 100), force=force).append_transform(Compose(*stack))
        env.rollout(3, lambda td: td.set("action", torch.tensor([action])))
        env.close()
        return logger.videos[0]

    assert not torch.equal(picture(0.125, 10.0, scaling=0), picture(1.0, 10.0, scaling=0))
    assert torch.equal(picture(0.125, 10.0, scaling=0), picture(0.125, 1.0))
    assert torch.equal(picture(0.125, 10.0, scaling=1), picture(1.25, 10.0))


DTYPES = "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"


@pytest.mark.parametrize("value_range", [None, (0, 120)])
@pytest.mark.parametrize("dtype", [getattr(torch, name) for name in DTYPES.split()], ids=str)
def test_every_dtype_is_filmed_and_stored(run, dtype, value_range):
    image, logger = ramp(0, 120).to(dtype), TensorLogger()
    stack = Compose(
        VideoRecorder(logger, "t", per_env=True, skip=2, value_range=value_range, env_indices=[1]),
        VideoRecorder(logger, "grid", colormap="turbo", resize=(5, 7), value_range=value_range),
        EpisodeRecorder(run),
        flight := FlightRecorder(run),
        TensorDictRecorder(run / "rows", skip=1),
    )
    (env := Showing(image, 0, 120, batch=(2,)).append_transform(stack)).rollout(3)
    flight.save()
    env.close()
    top = 255 if (dtype, value_range) == (torch.uint8, None) else 120
    assert (logger.videos[0] - image.float() * 255 / top).abs().max() < 1
    assert logger.videos[1].shape == (4, 3, 5, 14)
    assert torch.equal(EpisodeDataset(run)[0, 2]["next", "pixels"], image)
    assert len(list_clips(run)) == 2


def warnings_of(env, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        env.append_transform(recorder := VideoRecorder(TensorLogger(), "t", **options)).rollout(3)
        recorder.flush() if options.get("per_env") else recorder.dump()
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("count", [2, 4])
def test_frames_stacked_on_the_last_dimension_are_tiled(run, cli, count):
    frames = paint(0, 0, torch.arange(count)).repeat_interleave(2, 1).repeat_interleave(2, 2)
    env = Showing(torch.cat([*frames], -1), 0, 255).append_transform(EpisodeRecorder(run))
    env.append_transform(flight := FlightRecorder(run)).rollout(3)
    flight.save()
    env.close()
    files = [EpisodeDataset(run).write_video(0, run / "a.mp4"), list_clips(run)[0].path]
    if count == 4:
        cli("convert", next((run / "episodes").iterdir()), run / "b.mp4")
        files.append(run / "b.mp4")
    for file in files:
        tiles = read_tiles(read_video(file)[..., ::2, ::2])
        assert [tile[-1] for tile in tiles] == [(0, 0, step) for step in range(count)]


def pong(frameskip):
    return gymnasium.make("ALE/Pong-v5", frameskip=frameskip)


def vector(kind):
    def make():
        return wrappers.MaxAndSkipObservation(pong(2), 3)

    return GymWrapper(kind([make] * 2, autoreset_mode="Disabled"))


@pytest.mark.parametrize(
    ("make", "fps"),
    [
        (lambda: GymEnv("ALE/Pong-v5", frame_skip=1), 60),
        (lambda: GymEnv("ALE/Pong-v5", frame_skip=4), 15),
        (lambda: GymWrapper(pong(2), frame_skip=3), 10),
        (lambda: GymWrapper(wrappers.StickyAction(pong((2, 5)), 0.1)), 20),
        pytest.param(
            lambda: GymWrapper(wrappers.RepeatAction(wrappers.RepeatAction(pong(1), 2), 3)),
            10,
            marks=needs("gymnasium.wrappers:RepeatAction"),
        ),
        (lambda: vector(gymnasium.vector.SyncVectorEnv), 10),
        (lambda: vector(gymnasium.vector.AsyncVectorEnv), 10),
    ],
)
def test_atari_plays_in_real_time(run, make, fps):
    env = make()
    key = "pixels" if "pixels" in env.observation_keys else "observation"
    env = env.append_transform(recorder := VideoRecorder(run, "t", in_keys=[key], skip=1))
    env.rollout(2)
    assert recorder.dump()[0].fps == fps
    env.close()


@pytest.mark.parametrize(
    "make",
    [
        lambda run: VideoRecorder(run, "t", overlay=["action"]),
        lambda run: VideoRecorder(run, "t", out_keys=["copy"]),
        lambda run: PixelRenderTransform("rendered"),
        EpisodeRecorder,
        FlightRecorder,
        TensorDictRecorder,
    ],
)
def test_a_recorder_changes_no_spec(run, make):
    def discretised():
        env = GymEnv("Pendulum-v1", from_pixels=True, pixels_only=False)
        return env.append_transform(ActionDiscretizer(5))

    env, plain = discretised().append_transform(make(run)), discretised()
    assert env.input_spec == plain.input_spec
    assert env.rollout(3)["action"].shape == plain.rollout(3)["action"].shape
    env.close()


def test_slivers_are_not_shown_in_silence():
    image = torch.zeros(64, 64, 12, dtype=torch.uint8)
    assert "last dimension" in warnings_of(Showing(image), layout="hw")
    assert warnings_of(Showing(image.movedim(-1, 0)), layout="hw") == ""
