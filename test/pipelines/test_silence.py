"""A recorder that is missed, or an env that it cannot follow, is never passed over in silence."""

import warnings
from functools import partial

import gymnasium
import pytest
from torchrl.envs import (
    AsyncEnvPool,
    EnvCreator,
    GymWrapper,
    ObservationNorm,
    SerialEnv,
    StepCounter,
    ToTensorImage,
)
from torchrl.record import VideoRecorder as TorchRLVideoRecorder

from test.envs import PaintedEnv, read, read_tiles, steps
from test.helpers import TensorLogger, load, needs_torchrl
from torchrl_video import (
    Best,
    EpisodeRecorder,
    FlightRecorder,
    PixelRenderTransform,
    TensorDictRecorder,
    VideoRecorder,
    dump_recorders,
    list_clips,
)

RECORDERS = [partial(VideoRecorder, tag="t"), EpisodeRecorder, FlightRecorder, TensorDictRecorder]


def with_recorder(run, **options):
    return PaintedEnv([3]).append_transform(VideoRecorder(run, "t", **options))


@pytest.mark.parametrize("options", [{}, {"keep": Best(1)}], ids=str)
@pytest.mark.parametrize("wrap", [lambda make: make, EnvCreator])
@needs_torchrl("0.13")
def test_a_worker_that_needs_dumps_names_what_reaches_it(run, options, wrap):
    with pytest.warns(UserWarning, match="dump_recorders"):
        SerialEnv(2, wrap(partial(with_recorder, run, **options)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("wrap", [lambda make: make, EnvCreator])
def test_a_worker_that_ends_its_own_clips_gives_no_warning(run, wrap):
    env = SerialEnv(2, wrap(partial(with_recorder, run, per_env=True)))
    env.rollout(3)
    env.close()
    assert len(list_clips(run)) == 2


def test_dump_recorders_reaches_a_pool_of_threads(run):
    pool = AsyncEnvPool([partial(with_recorder, run)] * 2, backend="threading")
    pool.rollout(3)
    assert [clip.step for clip in dump_recorders(pool, step=5)] == [5, 5]
    pool.close()


@pytest.mark.slow
def test_dump_recorders_says_that_it_cannot_reach_a_pool_of_processes(run):
    pool = AsyncEnvPool([partial(with_recorder, run)], backend="multiprocessing")
    try:
        with pytest.warns(UserWarning, match="per_env"):
            dump_recorders(pool)
    finally:
        pool.close()


def test_dump_recorders_dumps_torchrls_recorder_too():
    env = PaintedEnv().append_transform(TorchRLVideoRecorder(logger := TensorLogger(), "t"))
    env.rollout(4)
    dump_recorders(env, step=3, split=False)
    assert [call.step for call in logger.calls] == [3]


@pytest.mark.parametrize("make", RECORDERS)
def test_closing_a_recorder_that_saw_nothing_warns_once(run, make):
    env = PaintedEnv().append_transform(recorder := make(run))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        env.close()
        recorder.close()
    assert ["without having seen a frame" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("make", [partial(RECORDERS[0], per_env=True), *RECORDERS[1:]])
def test_a_vector_env_that_resets_in_the_next_step_is_refused(run, make):
    vector = gymnasium.make_vec(
        "CartPole-v1", 2, "sync", vector_kwargs={"autoreset_mode": "SameStep"}
    )
    env = GymWrapper(vector).append_transform(make(run))
    # TorchRL lets this mode through only the first time in a process.
    vector.autoreset_mode = gymnasium.vector.AutoresetMode.NEXT_STEP
    with pytest.raises(ValueError, match=r"NEXT_STEP.*SAME_STEP"):
        env.reset()


class FillingEnv(PaintedEnv):
    """Fills the observations of the envs that are done, and tells TorchRL nothing of it."""

    def __init__(self, *arguments, keys=("pixels", "who"), **options):
        super().__init__(*arguments, **options)
        self.filled = keys

    def _step(self, td):
        result = super()._step(td)
        for key in self.filled:
            result[key][result["done"].squeeze(-1)] = 0
        return result


@pytest.mark.parametrize("skip", [1, 2])
@pytest.mark.parametrize("is_normalised", [False, True])
def test_a_clip_ends_before_an_unmarked_filler(run, skip, is_normalised):
    env = FillingEnv([4, 6], (2,)).append_transform(StepCounter())
    if is_normalised:
        env.append_transform(ToTensorImage())
        env.append_transform(ObservationNorm(-0.5, 1.0, in_keys=["pixels"]))
    shown = (-0.5, 0.5) if is_normalised else None
    env.append_transform(VideoRecorder(run, "t", per_env=True, skip=skip, value_range=shown))
    env.rollout(6, break_when_any_done=False)
    env.close()
    whole = [clip for clip in list_clips(run) if clip.complete]
    assert [(clip.episode_length, steps(clip.read())) for clip in whole] == [
        (length, sorted({*range(0, length, skip), length - 1})) for length in (4, 6)
    ]


def test_a_tile_repeats_its_last_frame_in_place_of_an_unmarked_filler():
    recorder = VideoRecorder(logger := TensorLogger(), "t", dump_on_done=True)
    FillingEnv([2, 4], (2,)).append_transform(recorder).rollout(4, break_when_any_done=False)
    recorder.flush()
    first, second = read_tiles(logger.videos[0])
    assert None not in first + second
    assert second[-1] == (1, 0, 3)


def test_a_last_frame_that_is_truly_black_is_kept():
    recorder = VideoRecorder(logger := TensorLogger(), "t", per_env=True, skip=1)
    FillingEnv([2], keys=["pixels"]).append_transform(recorder).rollout(2)
    recorder.flush()
    assert read(logger.videos[0]) == [(0, 0, 0), (0, 0, 1), None]


@pytest.mark.filterwarnings("ignore:.*render")
@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("on_demand", [True, False])
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("CartPole-v1", None),
        ("CartPole-v1", "human"),
        ("CartPole-v1", "rgb_array_list"),
        ("FrozenLake-v1", "ansi"),
    ],
)
def test_a_render_mode_without_images_is_named_at_the_start(run, name, mode, on_demand, is_batched):
    def make():
        return GymWrapper(gymnasium.make(name, render_mode=mode))

    def start():
        env = SerialEnv(2, make) if is_batched else make()
        env = env.append_transform(PixelRenderTransform(on_demand=on_demand))
        env.append_transform(VideoRecorder(run, "t", step_trigger=lambda step: step == 200)).reset()

    with pytest.raises(ValueError, match=f"render_mode={mode!r}.*rgb_array"):
        start()


def test_a_renderer_that_fails_later_does_not_end_the_run(run):
    recorder = VideoRecorder(run, "t", step_trigger=lambda step: step == 5, video_length=2)
    env = PaintedEnv(pixels=False).append_transform(
        PixelRenderTransform(on_demand=True, preproc=lambda image: 1 / 0)
    )
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert len(env.append_transform(recorder).rollout(9)) == 9
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        recorder.close()


def test_a_flight_recorder_says_why_it_has_no_clip(run):
    env = PaintedEnv(pixels=False).append_transform(PixelRenderTransform(on_demand=True))
    env.append_transform(recorder := FlightRecorder(run)).rollout(3)
    with pytest.warns(UserWarning, match="on_demand"):
        (path,) = recorder.save()
    assert len(load(path)) == 3
