"""The recorder with TorchRL's arguments, beside TorchRL's own."""

import copy
import gc
import math
import os
import pickle
import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.envs import (
    Compose,
    FrameSkipTransform,
    GymEnv,
    ObservationNorm,
    SerialEnv,
    StepCounter,
    ToTensorImage,
    TransformedEnv,
    check_env_specs,
)
from torchrl.record import VideoRecorder as TorchRLRecorder

from test.envs import PaintedEnv, UnlockedEnv, paint, read, read_tiles, steps
from test.helpers import (
    TensorLogger,
    duration,
    leftovers,
    mean_error,
    needs,
    needs_torchrl,
    noise,
    wait_until,
)
from torchrl_video import VideoRecorder, list_clips


def record_images(*images, batch=(), **options):
    logger = TensorLogger()
    recorder = VideoRecorder(logger, "t", **options)
    for image in images:
        recorder(TensorDict(pixels=image, batch_size=batch))
    recorder.dump()
    return logger.videos[0]


@pytest.mark.parametrize("skip", [None, 1, 2, 3])
@pytest.mark.parametrize("batch", [(), (1,), (5,), (2, 3)])
@pytest.mark.parametrize(
    "options",
    [{}, {"center_crop": 9}, {"center_crop": 15, "fps": 12}, {"make_grid": False, "max_frames": 7}],
)
@needs_torchrl("0.14")
@needs("torchvision")
def test_a_logger_gets_what_torchrl_gives_it(skip, batch, options):
    ours, theirs = TensorLogger(), TensorLogger()
    env = TransformedEnv(
        PaintedEnv([6], batch),
        Compose(
            VideoRecorder(ours, "eval", skip=skip, anything=1, **options),
            TorchRLRecorder(theirs, "eval", skip=skip, anything=1, **options),
        ),
    )
    for length, label in [(14, {}), (0, {}), (4, {"suffix": "best"}), (5, {"step": 70}), (3, {})]:
        if length:
            env.rollout(length, break_when_any_done=False)
        a, b = env.transform
        assert (a.count, a.iter, a.tag, a.skip, a.make_grid) == (
            b.count,
            b.iter,
            b.tag,
            b.skip,
            b.make_grid,
        )
        assert a.obs == b.obs
        env.transform.dump(**label)
    assert len(ours.calls) == 4
    for a, b in zip(ours.calls, theirs.calls, strict=True):
        assert (a.name, a.step, a.kwargs, a.video.dtype) == (b.name, b.step, b.kwargs, torch.uint8)
        assert torch.equal(a.video, b.video)


def test_real_cartpole_plays_in_real_time(run):
    env = GymEnv("CartPole-v1", from_pixels=True).append_transform(VideoRecorder(run, "eval"))
    data = env.rollout(8)
    env.close()
    (clip,) = list_clips(run)
    assert (clip.path, clip.fps) == (run / "videos" / "eval_0.mp4", 25)
    assert mean_error(clip.read(), data["next", "pixels"][::2].movedim(-1, 1)) < 1
    assert duration(clip.path) == pytest.approx(4 / 25)
    assert sorted(os.listdir(run)) == ["index", "ledgers", "videos"]


def test_it_is_found_as_torchrls_recorder():
    assert isinstance(VideoRecorder(None, None), TorchRLRecorder)


def test_one_ramp_in_any_form_is_one_picture():
    ramp = torch.arange(256, dtype=torch.uint8).expand(3, 8, 256)
    unit = ramp / 255
    alpha = torch.cat([ramp, noise(1, 8, 256)])
    forms = [ramp.float(), ramp.long(), unit, unit.double(), unit.half(), unit.bfloat16(), alpha]
    forms += [unit.clone().requires_grad_(), ramp[:1]]
    for form in [*forms, *(form.movedim(0, -1) for form in forms), ramp[0]]:
        assert torch.equal(record_images(form)[0], ramp)


def test_the_specs_bounds_give_the_range():
    env, logger = PaintedEnv(), TensorLogger()
    env.observation_spec = env.observation_spec.clone().set(
        "pixels", Bounded(0, 255, (12, 32, 3), dtype=torch.uint8)
    )
    norm = ObservationNorm(loc=-1.0, scale=2.0, in_keys=["pixels"])
    TransformedEnv(
        env, Compose(ToTensorImage(), norm, r := VideoRecorder(logger, "t", skip=1))
    ).reset()
    r.dump()
    assert torch.equal(logger.videos[0][0], paint(0, 0, 0).movedim(-1, 0))


def test_the_batch_size_settles_the_layout():
    assert record_images(noise(3, 8, 9), batch=(3,)).shape == (3, 3, 8, 9)
    assert record_images(noise(3, 8, 9)).shape == (1, 3, 8, 9)
    assert record_images(noise(4, 8, 9), layout="hw", grid_cols=4).shape == (1, 3, 8, 36)


@pytest.mark.parametrize("shape", [(12, 32, 3), (12, 32)])
def test_an_overwritten_buffer_gives_distinct_frames(shape):
    buffer, logger = torch.zeros(shape, dtype=torch.uint8), TensorLogger()
    recorder = VideoRecorder(logger, "t")
    for value in range(4):
        recorder(TensorDict(pixels=buffer.fill_(value)))
    recorder.dump()
    assert logger.videos[0][:, 0, 0, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("count", "blanks"), [(3, 1), (5, 1), (6, 0)])
def test_a_grid_has_every_tile_in_row_order(run, count, blanks):
    env = PaintedEnv(batch=(count,)).append_transform(recorder := VideoRecorder(run, "t"))
    env.reset()
    tiles = [tile[0] for tile in read_tiles(recorder.dump()[0].read())]
    assert tiles == [(index, 0, 0) for index in range(count)] + [None] * blanks


@pytest.mark.parametrize("others", ["stale", "zero"])
def test_a_partial_reset_adds_no_frame(run, others):
    env = PaintedEnv([2, 5], (2,), others=others).append_transform(r := VideoRecorder(run, "t"))
    env.rollout(5, break_when_any_done=False)
    first, second = read_tiles(r.dump()[0].read())
    assert first == [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 1), (0, 1, 2), (0, 2, 1)]
    assert second == [(1, 0, step) for step in range(6)]


def test_a_filler_repeats_the_last_true_frame(run):
    env = PaintedEnv([2, 5], (2,), resets_itself=True, auto_reset=True)
    env.append_transform(recorder := VideoRecorder(run, "t")).rollout(4, break_when_any_done=False)
    first, _ = read_tiles(recorder.dump()[0].read())
    assert first == [(0, 0, 0), (0, 0, 1), (0, 0, 1), (0, 1, 1), (0, 1, 1)]


def test_finished_rows_of_an_unlocked_env_keep_their_tile(run):
    env = UnlockedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1, grid_cols=3))
    start = env.reset(TensorDict(batch_size=[3]))
    env.rollout(
        9, tensordict=start, auto_reset=False, break_when_any_done=False, break_when_all_done=True
    )
    tiles = read_tiles(recorder.dump()[0].read())
    assert tiles == [[(i, 0, min(step, 2 + i)) for step in range(5)] for i in range(3)]


def test_several_cameras_have_a_clip_each_with_the_same_frames(run):
    def add_view(td):
        return td.set(("arm", "view"), td["pixels"].movedim(-1, 0) / 255)

    recorder = VideoRecorder(run, "eval", in_keys=["pixels", ("arm", "view")], skip=3)
    for step in range(10):
        recorder(add_view(TensorDict(pixels=paint(0, 0, step))))
    clips = recorder.dump()
    assert [(clip.tag, clip.step) for clip in clips] == [("eval/pixels", 0), ("eval/arm/view", 0)]
    assert [steps(clip.read()) for clip in clips] == [[2, 5, 8]] * 2


def test_a_replay_buffer_skips_frames_not_batches(run):
    recorder = VideoRecorder(run, "data", in_keys=[("next", "pixels")], skip=3)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(20),
        sampler=SamplerWithoutReplacement(shuffle=False),
        batch_size=8,
        transform=Compose(recorder),
    )
    buffer.extend(PaintedEnv().rollout(20))
    assert [len(batch) for batch in buffer] == [8, 8, 4]
    assert (recorder.skip, recorder.make_grid, len(recorder.obs)) == (3, False, 6)
    assert steps(recorder.dump()[0].read()) == [3, 6, 9, 12, 15, 18]


def test_out_keys_get_the_untouched_image():
    recorder = VideoRecorder(None, None, out_keys=["copy"], resize=2)
    env = PaintedEnv().append_transform(recorder)
    check_env_specs(env)
    data = env.rollout(3)
    assert torch.equal(data["next", "copy"], data["next", "pixels"])


def test_a_new_frame_size_starts_a_new_clip(run):
    with VideoRecorder(run, "t") as recorder:
        for side in (8, 8, 16):
            recorder(TensorDict(pixels=noise(side, side, 3)))
    assert [clip.read().shape for clip in list_clips(run)] == [(2, 3, 8, 8), (1, 3, 16, 16)]


def test_a_seeded_run_is_the_same_with_a_recorder(run):
    outcomes = []
    for transforms in ([], [VideoRecorder(run, "a"), VideoRecorder(run, "b", per_env=True)]):
        env = TransformedEnv(GymEnv("CartPole-v1", from_pixels=True), Compose(*transforms))
        random.seed(0), np.random.seed(0), torch.manual_seed(0), env.set_seed(0)
        data = env.rollout(30, break_when_any_done=False)
        env.close()
        outcomes.append((data, (random.random(), np.random.rand(), torch.rand(1).item())))
    assert (outcomes[0][0] == outcomes[1][0]).all()
    assert outcomes[0][1] == outcomes[1][1]
    assert len(list_clips(run)) > 2


# Clones and copies


def test_a_collector_records_through_the_original(run):
    recorder = VideoRecorder(run, "t", skip=1)
    env = PaintedEnv().append_transform(recorder)
    collector = Collector(env, frames_per_batch=4, total_frames=100, max_frames_per_traj=50)
    clips = [recorder.dump()[0] for _, _ in zip(range(3), collector, strict=False)]
    collector.shutdown()
    assert [steps(clip.read()) for clip in clips] == [
        [0, 1, 2, 3, 4],
        [5, 6, 7, 8],
        [9, 10, 11, 12],
    ]


def test_steps_through_a_clone_are_recorded(run):
    recorder = VideoRecorder(run, "t", skip=1)
    TransformedEnv(PaintedEnv(), Compose(recorder, FrameSkipTransform(3))).rollout(2)
    assert steps(recorder.dump()[0].read()) == list(range(7))


def test_clones_in_two_envs_do_not_mix_their_frames(run):
    recorder = VideoRecorder(run, "t", skip=1)
    makers = [lambda i=i: PaintedEnv(first_id=i).append_transform(recorder.clone()) for i in (0, 1)]
    env = SerialEnv(2, makers)
    env.rollout(3)
    frames = [read(clip.read()) for clip in recorder.dump()]
    assert frames == [[(i, 0, step) for step in range(4)] for i in (0, 1)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_a_state_of_its_own(run, duplicate):
    env = PaintedEnv().append_transform(VideoRecorder(run, "t", skip=1, step_fn=lambda: 7))
    env.rollout(2)
    twin = duplicate(env)
    twin.rollout(4)
    twin.close()
    env.close()
    assert [(clip.num_frames, clip.step) for clip in list_clips(run)] == [(5, 7), (3, 7)]


@pytest.mark.slow
def test_a_dropped_recorder_still_saves_its_clip(run):
    PaintedEnv().append_transform(VideoRecorder(run, "t", skip=1)).rollout(3)
    gc.collect()
    wait_until(lambda: list_clips(run))
    assert steps(list_clips(run)[0].read()) == [0, 1, 2, 3]


# The methods


def test_close_dumps_drops_probes_and_may_be_repeated(run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1))
    for length in (1, 3, 1, 2):
        env.rollout(length)
        env.close()
        recorder.close()
    assert [(clip.step, clip.num_frames) for clip in list_clips(run)] == [(0, 4), (1, 3)]
    assert not leftovers(run)


def test_dump_without_waiting_and_flush(run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1))
    env.rollout(3)
    assert recorder.dump("late", 40, wait=False) == []
    env.rollout(2)
    recorder.flush()
    assert [(clip.tag, clip.step) for clip in list_clips(run)] == [("t_late", 40)]
    assert recorder.dump()[0].num_frames == 3


def test_nothing_is_overwritten(run):
    for _ in range(2):
        env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1))
        for length in (1, 2, 3):
            env.rollout(length)
            recorder.dump(step=5)
    assert [len(clip.read()) for clip in list_clips(run)] == [2, 3, 4] * 2


def test_step_fn_is_read_when_a_clip_ends_and_dump_outranks_it(run):
    now = [0]
    env = PaintedEnv().append_transform(r := VideoRecorder(run, "t", step_fn=lambda: now[0]))
    for step in (None, 5):
        env.rollout(3)
        now[0] += 100
        r.dump(step=step)
    assert [clip.step for clip in list_clips(run)] == [100, 5]


def test_paused_neither_records_nor_counts(run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=2))
    with recorder.paused():
        check_env_specs(env)
    assert (recorder.count, recorder.stats.frames) == (0, 0)
    env.rollout(4)
    assert steps(recorder.dump()[0].read()) == [1, 3]


@pytest.mark.parametrize("format", ["mp4", "gif"])
def test_obs_can_be_read_in_the_middle_of_a_clip(run, format):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1, format=format))
    assert recorder.obs == []
    env.rollout(3)
    obs = recorder.obs
    assert (steps(obs), steps([obs[-1]]), steps(obs[::-2])) == ([0, 1, 2, 3], [3], [3, 1])
    env.rollout(2)
    assert steps(recorder.dump()[0].read()) == [0, 1, 2, 3, 0, 1, 2]
    with pytest.raises(RuntimeError, match="clip has ended"):
        obs[0]


def test_to_animation():
    recorder = VideoRecorder(None, None)
    with pytest.raises(RuntimeError, match="no frame"):
        recorder.to_animation()
    for seed in range(3):
        recorder._apply_transform(noise(3, 8, 8, seed=seed))
    animation = recorder.to_animation(title="demo", clear=True)
    shown = [torch.tensor(artists[0].get_array().data) for artists in animation.new_frame_seq()]
    assert torch.equal(shown[2], noise(3, 8, 8, seed=2).movedim(0, -1))
    assert animation.to_jshtml().count("data:image/png") == 3
    assert (len(recorder.obs), recorder.count, recorder.dump()) == (0, 0, [])


def test_a_clip_without_a_file_says_so():
    recorder = VideoRecorder(TensorLogger(), "t")
    recorder(TensorDict(pixels=noise(8, 8, 3)))
    (clip,) = recorder.dump()
    assert (clip.path, clip.num_frames, clip.rewards()) == (None, 1, None)
    with pytest.raises(ValueError, match="has no file"):
        clip.read()


def test_stats(run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1))
    env.rollout(5)
    (clip,) = recorder.dump()
    stats = recorder.stats
    assert (stats.frames, stats.clips, stats.bytes) == (6, 1, clip.path.stat().st_size)
    assert stats.seconds > 0


def test_a_resumed_run_numbers_on(run, tmp_path):
    def make():
        recorder = VideoRecorder(run, "t", dump_on_done=True)
        return TransformedEnv(PaintedEnv([2]), Compose(StepCounter(), recorder))

    env = make()
    env.rollout(6, break_when_any_done=False)
    env.close()
    torch.save(env.state_dict(), tmp_path / "state.pt")
    env = make()
    env.load_state_dict({})  # What TorchRL's recorder saves.
    env.load_state_dict(torch.load(tmp_path / "state.pt"))
    env.rollout(2)
    env.close()
    assert [(clip.step, clip.episode) for clip in list_clips(run)] == [(n, n) for n in range(4)]


def test_inference_mode_may_come_and_go(run):
    env = PaintedEnv([3, 4], (2,)).append_transform(r := VideoRecorder(run, "t", per_env=True))
    with torch.inference_mode():
        env.rollout(3)
    env.rollout(3)
    r.close()
    assert len(list_clips(run)) == 4


@pytest.mark.slow
def test_a_compiled_env(run):
    env = PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t", skip=1))
    env = env.compile(backend="eager") or env
    env.rollout(5, break_when_any_done=False)
    assert steps(recorder.dump()[0].read()) == [0, 1, 2, 3, 0, 1, 2]


# Bad input


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"fps": fps}, "fps") for fps in (0, math.nan, "30")],
        *[({"skip": skip}, "skip") for skip in (0, 1.5, True)],
        ({"logger": 3}, "log_video"),
        ({"logger": "s4://bucket/run"}, "knows no s4"),
        ({"logger": __file__}, "Cannot write into"),
        ({"tag": None}, "tag must be a string"),
        ({"tag": ""}, "tag must not be empty"),
        ({"in_keys": []}, "in_keys"),
        ({"in_keys": ["a", 3]}, "in_keys"),
        ({"out_keys": ["a", "b"]}, "out_keys"),
        ({"max_frames": 0}, "max_frames"),
        ({"center_crop": -1}, "center_crop"),
        ({"layout": "whc"}, "layout"),
        *[({"value_range": r}, "value_range") for r in ((1, 0), "01", 255, (0, math.inf))],
        ({"colormap": "rainbow"}, "colormap"),
        *[({"resize": size}, "resize") for size in (0, (1, 2, 3), (0, 8), "big")],
        ({"grid_cols": 0}, "grid_cols"),
        ({"grid_cols": 2, "make_grid": False}, "make_grid is False"),
        ({"logger": None, "per_evn": True}, "Unknown argument 'per_evn'"),
        ({"step_fn": 3}, "step_fn"),
        ({"format": "avi"}, "format"),
        ({"presett": "fast"}, "Did you mean 'preset'"),
        ({"dump_on_dne": True}, "Unknown argument 'dump_on_dne'"),
    ],
)
def test_a_wrong_argument_raises_at_construction(run, options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        VideoRecorder(**{"logger": run, "tag": "t"} | options)


def test_a_missing_key_lists_the_keys_and_the_remedies(run):
    env = GymEnv("CartPole-v1").append_transform(VideoRecorder(run, "t"))
    with pytest.raises(KeyError, match=r"'observation'.*from_pixels.*PixelRenderTransform"):
        env.reset()


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (torch.zeros(4), {}, "not an image"),
        (torch.zeros(3, 8, 3), {}, "layout="),
        (torch.full((8, 8), -3.0), {}, "value_range"),
        (torch.zeros(8, 8, dtype=torch.cfloat), {}, "complex"),
        (torch.zeros(8, 8, 3), {"colormap": "turbo"}, "one channel"),
        (torch.zeros(8, 8), {"resize": 1e6}, "8192.*env_indices.*resize"),
        (torch.zeros(1).expand(10**6, 64, 64, 3), {"make_grid": True}, "64000x64000.*env_indices"),
        ("a path", {}, "tensor or an array"),
        (torch.zeros(8, 8), {"dump_on_done": True}, "needs an env"),
    ],
)
def test_a_wrong_image_raises_at_the_first_frame_even_if_it_is_skipped(
    run, image, options, message
):
    with pytest.raises((TypeError, ValueError), match=message):
        VideoRecorder(run, "t", skip=5, **options)(TensorDict(pixels=image))
