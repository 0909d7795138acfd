"""With no argument the picture is right, or its first frame is refused."""

import math
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl import envs
from torchrl.data import Unbounded
from torchrl.envs import CatFrames, Compose, GrayScale, SerialEnv, ToTensorImage

import torchrl_video
from test.envs import PaintedEnv, read, read_tiles
from test.helpers import TensorLogger, moving_ramp, noise
from test.loops.envs import Painted, run_sb3, run_single
from test.overlays.reading import numbers
from test.pipelines.test_pictures import Showing, ramp
from test.pipelines.test_silence import FillingEnv
from torchrl_video import (
    EpisodeDataset,
    FlightRecorder,
    RecordEpisodes,
    Recorder,
    RecordVideo,
    VideoRecorder,
    list_clips,
    log_video,
    read_video,
    write_video,
)


def film(frames, key="pixels", **options):
    with Recorder(logger := TensorLogger(), "t", skip=1, **options) as recorder:
        recorder.reset({key: frames[0]})
        for frame in frames[1:]:
            recorder.step({key: frame})
    return logger.videos[0].int()


def film_env(env, *transforms, steps=3, **options):
    recorder = VideoRecorder(logger := TensorLogger(), "t", skip=1, **options)
    for transform in (*transforms, recorder):
        env = env.append_transform(transform)
    rollout = env.rollout(steps, break_when_any_done=False)
    env.close()
    return logger.videos[0], rollout


def scene(sky, thing=1.5, unit=1.0):
    """A floor from 2 to 6 metres, with a thing on it."""
    depth = torch.linspace(6, 2, 32)[:, None].repeat(1, 32)
    depth[16:20, 8:12] = thing
    depth *= unit
    if sky is not None:
        depth[:8] = sky
    return depth


@pytest.mark.parametrize(
    ("sky", "options"),
    [
        *[(sky, {}) for sky in (138, 1000, math.inf, 0, None)],
        (138, {"value_range": "auto"}),
        (138, {"colormap": "gray"}),
        (138, {"key": "depth"}),
    ],
)
def test_depth_has_contrast_and_one_scale(sky, options):
    video = film([scene(sky), scene(138, thing=0.7), scene(sky, thing=9)], **options)[:, 0]
    floor, things = video[:, 8:, 0], video[:, 17, 9]
    assert floor[0, 0] - floor[0, -1] > 80
    assert (floor == floor[0]).all()
    assert 0 < things[1] < things[0] < floor[0, -1] < floor[0, 0] < things[2] < video[1, 0, 0]


@pytest.mark.parametrize(
    ("depth", "key"),
    [
        (scene(0, unit=1000).to(torch.int16), "depth"),
        (scene(None, unit=0.01), "distance_to_camera"),
        pytest.param(1 - 0.05 / scene(math.inf), "pixels", marks=pytest.mark.prompt),
    ],
    ids=["millimetres", "close", "z-buffer"],
)
def test_depth_in_other_units(depth, key):
    floor = film([depth * 0, depth], key)[1, 0, 8:, 0]
    assert floor[0] - floor[-1] > 80


def test_close_depth_that_would_look_flat_is_refused_at_once(tmp_path):
    table = ramp(0.69, 0.75)
    with pytest.raises(ValueError, match=r"value_range.*'depth' in its key"):
        Recorder(TensorLogger(), "t").reset(table)
    with pytest.raises(ValueError, match="all look alike"):
        write_video(tmp_path / "a.mp4", [table, table])
    for options in ({"key": "depth"}, {"value_range": "auto"}):
        video = film([table, table], **options)
        assert video.max() - video.min() > 100


def test_a_dull_grey_picture_is_not_taken_for_close_depth(tmp_path):
    fog = ramp(170, 190).round()
    assert (film([fog / 255] * 2)[1, 0] == fog).all()
    untrained = 0.45 + noise(16, 16) / 5100
    assert (film([untrained] * 2)[1, 0] - 255 * untrained).abs().max() <= 1
    lifting = torch.stack([ramp(0.69, 0.75), ramp(0, 1)])
    written = read_video(write_video(tmp_path / "a.mp4", lifting, lossless=True))
    assert (written[:, 0] - 255 * lifting).abs().max() <= 1


@pytest.mark.parametrize("far", [1000, math.inf])
def test_a_declared_far_plane_does_not_hide_the_scene(far):
    video, _ = film_env(Showing(ramp(0.5, 6), 0, far))
    assert video.max() - video.min() > 150


def test_a_sky_that_is_a_box_takes_no_contrast():
    depth = scene(None)
    depth[:20] = torch.linspace(135.3, 146.2, 32)
    floor = film([depth, depth])[1, 0, 20:, 0]
    assert floor[0] - floor[-1] > 80


def test_planes_of_things_are_no_rgba():
    planes = torch.zeros(10, 10, 4)
    planes[9, 4, 0] = planes[5, 5, 1] = planes[4, 4, 2] = planes[1:3, :, 3] = 1
    with pytest.raises(ValueError, match="layout='hw'"):
        film([planes] * 2)


@pytest.mark.parametrize("library", ["gymnasium", "stable_baselines3"])
def test_a_wrapper_tiles_three_grey_frames(run, library):
    options = {"in_keys": ["observation"], "lossless": True}
    grey = partial(gymnasium.wrappers.GrayscaleObservation, Painted())
    if library == "gymnasium":
        env = gymnasium.wrappers.FrameStackObservation(grey(), 3)
        run_single(RecordVideo(env, run, **options), 3)
    else:
        sb3 = pytest.importorskip("stable_baselines3.common.vec_env")
        env = sb3.VecFrameStack(sb3.DummyVecEnv([partial(grey, keep_dim=True)]), 3)
        run_sb3(torchrl_video.VecVideoRecorder(env, run, lambda n: n == 0, **options), 3)
    video = list_clips(run)[0].read()
    assert (video == video[:, :1]).all()
    assert video[0, 0].numel() >= 3 * Painted().buffer[..., 0].size


def test_grey_levels_are_not_taken_for_depth():
    for grey in (ramp(0.3, 250), ramp(1, 20).round(), noise(64, 64) / 12.7):
        assert torch.equal(film([grey, grey])[1, 0], grey.round().int())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dark", [(0, 0.9), (0, 1.5), (3, 9)])
def test_a_dark_first_frame_does_not_whiten_the_rest(tmp_path, channels, dark):
    first, bright = ramp(*dark).expand(channels, 16, 16), noise(channels, 16, 16).float()
    assert (film([first, bright, first])[1:] == torch.stack([bright, first.round()])).all()
    whole = torch.stack([first, bright])
    written = read_video(write_video(tmp_path / "a.mp4", whole, lossless=True))
    log_video(logger := TensorLogger(), "t", list(whole))
    assert (written == whole.round()).all()
    assert torch.equal(logger.videos[0], written)


def test_a_highlight_does_not_darken_the_rest():
    frames = moving_ramp(3) / 255
    frames[0, :, 0, 0], frames[1, :, 0, 0] = 1.3, 40
    with pytest.warns(UserWarning, match="clamped"):
        assert (film(frames)[2] == moving_ramp(3)[2]).all()


def test_a_flash_does_not_darken_the_rest():
    frames = moving_ramp(3) / 255
    frames[1] = 1.5
    with pytest.warns(UserWarning, match="clamped"):
        assert (film(frames)[2] == moving_ramp(3)[2]).all()


def test_a_fade_from_black_in_bytes_has_no_white_frame():
    fade = torch.stack([ramp(0, top).expand(3, 16, 16) for top in (1, 3, 5, 8, 50)])
    assert (film(fade)[1:] == fade[1:].round()).all()


def test_a_fade_from_white_is_no_z_buffer(tmp_path):
    fade = torch.stack([1 - ramp(0, depth) for depth in (0.05, 0.3, 1)])
    written = read_video(write_video(tmp_path / "a.mp4", fade, lossless=True))
    assert (written[:, 0] - 255 * fade).abs().max() <= 1
    with pytest.warns(UserWarning, match="as a depth buffer, and then as grey"):
        assert (film(fade)[1:, 0] - 255 * fade[1:]).abs().max() <= 1


def test_a_dark_grey_scene_with_a_sprite_is_no_depth():
    image = ramp(10, 25).expand(3, 16, 16).clone()
    image[:, :3, :3] = 200
    video, rollout = film_env(Showing(image, -math.inf, math.inf), GrayScale())
    assert (video[-1] - rollout["pixels"][-1]).abs().max() <= 1


@pytest.mark.prompt
def test_data_that_fills_its_range_later_is_not_refused(tmp_path):
    video = film([ramp(0, top) for top in (0, 0, 0.1, 1)], colormap="viridis")
    assert len(video[-1].flatten(1).unique(dim=1).T) > 8
    with pytest.warns(UserWarning, match="all look alike"):
        film([ramp(0, top) for top in (0, 0.02)], colormap="viridis")
    whole = torch.stack([ramp(0, top).long() for top in (20, 255)])
    assert (read_video(write_video(tmp_path / "a.mp4", whole, lossless=True))[:, 0] == whole).all()


@pytest.mark.parametrize("colour", [(30, 120, 230, 255), (255, 255, 255, 255)])
def test_a_sprite_on_a_clear_ground(colour):
    image = torch.zeros(32, 32, 4, dtype=torch.uint8)
    image[4:12, 4:12] = torch.tensor(colour)
    assert (film([image] * 2)[1] == image.movedim(-1, 0)[:3]).all()


@pytest.mark.parametrize("rounding", [1e-7, 1e-3])
def test_rounding_noise_does_not_set_the_automatic_range(rounding):
    video = film([ramp(-1, 1) * rounding, ramp(-2, 2), ramp(-1, 1)], value_range="auto")
    assert (video[1:, 0] - torch.stack([ramp(0, 255), ramp(64, 191)])).abs().max() <= 1


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("value_range", [None, "auto"])
@pytest.mark.parametrize("kind", [envs.VecNorm, envs.VecNormV2])
def test_standardised_pixels_show_three_deviations(kind, value_range):
    stack = ToTensorImage(), kind(in_keys=["pixels"])
    video, rollout = film_env(PaintedEnv([9]), *stack, value_range=value_range)
    expected = (rollout["next", "pixels"].clamp(-3, 3) + 3) * 255 / 6
    assert (video[1:] - expected).abs().max() <= 1


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (ramp(0, 5).long(), {}),
        (ramp(0, 5).to(torch.uint8), {"colormap": "viridis"}),
        (ramp(0, 0.02), {"colormap": "viridis"}),
    ],
)
def test_data_that_would_look_flat_is_refused_at_once(image, options):
    with pytest.raises(ValueError, match=r"value_range.*colormap='labels'"):
        Recorder(TensorLogger(), "t", **options).reset(image)


def stacked(count, dim=-3):
    return CatFrames(count, dim, in_keys=["pixels"])


def tiles_of(frame, size):
    return frame.unfold(1, size[0], size[0]).unfold(2, size[1], size[1]).flatten(1, 2).movedim(1, 0)


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("place", ["here", "in workers", "flight"])
def test_each_grey_frame_of_a_stack_is_shown(run, count, place):
    def make():
        stack = Compose(ToTensorImage(), GrayScale(), stacked(count))
        return PaintedEnv([9]).append_transform(stack)

    env = SerialEnv(1, make) if place == "in workers" else make()
    video, rollout = film_env(env, flight := FlightRecorder(run), steps=4)
    if place == "flight":
        flight.save()
        video = list_clips(run)[0].read()
    frames = rollout["next", "pixels"].flatten(0, -3)[-count:] * 255
    shown = tiles_of(video[-1], frames.shape[1:])[:count]
    assert (shown - frames[:, None]).abs().mean() < (3 if place == "flight" else 0.6)


@pytest.mark.parametrize(
    "stack",
    [
        lambda: [ToTensorImage(), stacked(4)],
        lambda: [stacked(4, -1)],
        lambda: [stacked(4, -1), ToTensorImage()],
    ],
)
def test_each_colour_frame_of_a_stack_is_shown(stack):
    video, _ = film_env(PaintedEnv([9]), *stack())
    assert [tile[-1] for tile in read_tiles(video)] == [(0, 0, step) for step in range(4)]


def test_a_layout_outranks_the_stack():
    stack = ToTensorImage(), GrayScale(), stacked(3)
    video, rollout = film_env(PaintedEnv([9]), *stack, layout="chw")
    assert (video[-1] - rollout["next", "pixels"][-1] * 255).abs().max() <= 1


def test_four_channels_of_unknown_origin():
    image = noise(16, 16).repeat(4, 1, 1)
    image[3, 0] = 0
    with pytest.raises(ValueError, match=r"layout='chw'.*layout='hw'"):
        film([image] * 2)
    assert (tiles_of(film([image[[0] * 4], image])[1], (16, 16))[:, 0] == image).all()
    for alpha in (255, noise(16, 16, seed=1)):
        image[3] = alpha
        assert (film([image] * 2) == image[:3]).all()


class RedGoal(Showing):
    """Its one other observation is zero at the goal."""

    def __init__(self):
        image = torch.zeros(16, 16, 3, dtype=torch.uint8)
        image[4:8, 4:8, 0] = 255
        super().__init__(image, 0, 255)
        self.observation_spec["way"] = Unbounded((1,))

    def _reset(self, td, **kwargs):
        return super()._reset(td).set("way", torch.ones(1))

    def _step(self, td):
        result = super()._step(td)
        return result.set("way", 1 - result["done"].float())


def test_a_true_last_frame_may_have_an_empty_channel():
    assert len(film_env(RedGoal(), ToTensorImage(), steps=3)[0]) >= 4


def test_a_plain_video_has_no_unmarked_filler():
    video, _ = film_env(FillingEnv([2]), steps=4)
    assert [frame[1:] for frame in read(video)][:5] == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)]
    video, _ = film_env(FillingEnv([2, 3], (2,)), steps=6)
    assert all(None not in tile and len(tile) == 6 for tile in read_tiles(video))


class TwoHands(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = spaces.Box(0, 255, (160, 300, 3), np.uint8)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, **kwargs):
        return self.render(), {}

    def step(self, action):
        return self.render(), 0.0, True, False, {}

    def render(self):
        return np.ones((160, 300, 3), np.uint8)


PARTS = {"grip": spaces.Discrete(3), "push": spaces.Box(-1, 1, (1,))}
ACTION = {"grip": 2, "push": np.float32([0.5])}


@pytest.mark.parametrize("is_tuple", [False, True])
def test_a_wrapper_draws_each_part_of_an_action(run, is_tuple):
    env = TwoHands(spaces.Tuple(PARTS.values()) if is_tuple else spaces.Dict(PARTS))
    env = RecordEpisodes(env, run / "data")
    with RecordVideo(env, run, overlay=["action"], lossless=True) as env:
        env.reset()
        env.step(tuple(ACTION.values()) if is_tuple else ACTION)
    stored = EpisodeDataset(run / "data").write_video(
        0, run / "a.mp4", overlay=["action"], lossless=True
    )
    for video in (list_clips(run)[0].read(), read_video(stored)):
        shown = [numbers(video, f"action/{name}") for name in ((0, 1) if is_tuple else PARTS)]
        assert shown == [[2, None], [0.5, None]]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_transform_draws_each_part_of_an_action(is_nested):
    space = spaces.Dict({"action": spaces.Dict(PARTS)} if is_nested else PARTS)
    env = envs.GymWrapper(TwoHands(space), categorical_action_encoding=True)
    video, rollout = film_env(env, steps=2, overlay=["action"])
    for key in env.action_keys:
        shown = numbers(video[:2], "/".join(key) if is_nested else key)
        assert shown == [pytest.approx(rollout[key][0].item(), abs=0.01), None]
    assert len(env.action_keys) == 2
