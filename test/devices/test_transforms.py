"""TorchRL envs that are on an accelerator as a whole."""

from contextlib import suppress

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import DeviceCastTransform

from benchmarks.batches import BankEnv
from test.devices.pretend import sent
from test.envs import PaintedEnv, native, paint, read, steps
from test.helpers import needs_torchrl
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeRecorder,
    FlightRecorder,
    PixelRenderTransform,
    VideoRecorder,
    list_clips,
)
from torchrl_video.arrays import host
from torchrl_video.core.transfer import Transfer
from torchrl_video.encoder import client


@pytest.fixture
def device(gpu):
    return gpu.device("cuda")


def waits_in(gpu, env, recorder, steps=30):
    td = env.append_transform(recorder).reset()
    for number in range(steps):
        with gpu.step(number):
            _, td = env.step_and_maybe_reset(env.rand_action(td))
    env.close()
    return gpu.waits


def on(device, lengths=(5, 9, 14), **options):
    return PaintedEnv(lengths, (3,), **options).append_transform(DeviceCastTransform(device))


MODES = [
    {"resize": 2, "center_crop": 40},
    {"overlay": ["return", "action"]},
    {"per_env": True, "overlay": True, "skip": 2},
    {"per_env": True, "env_indices": [2, 0], "episode_trigger": 2},
    {"step_trigger": 20, "video_length": 5},
    {"keep": Best(1), "per_env": True},
    {"dump_on_done": True},
    {"per_env": True, "success_key": "terminated", "reward_key": "reward"},
    {"per_env": True, "info_keys": {"paid": ("reward", "max"), "ended": ("done", "last")}},
    {"per_env": True, "curves": ["who", "action"]},
    {"in_keys": ["pixels"], "mosaic": True},
]


@pytest.mark.parametrize("resets", ["by mask", "blank", "native"])
@pytest.mark.parametrize("options", [*MODES, "episodes", "flight"], ids=str)
def test_no_step_waits_when_frames_are_observations(run, gpu, device, options, resets):
    env = on(
        device,
        resets_itself=resets != "by mask",
        **({"auto_reset": True} if resets == "blank" else {}),
    )
    kinds = {"episodes": EpisodeRecorder, "flight": FlightRecorder}
    recorder = (
        kinds[options](run) if isinstance(options, str) else VideoRecorder(run, "t", **options)
    )
    assert waits_in(gpu, native(env) if resets == "native" else env, recorder) == []
    assert options == "flight" or (
        EpisodeDataset(run) if options == "episodes" else list_clips(run)
    )


def test_rendering_on_demand_waits_once_a_step_and_only_while_filming(
    run, gpu, device, monkeypatch
):
    env = on(device, [100], pixels=False).append_transform(PixelRenderTransform(on_demand=True))
    monkeypatch.setattr(PaintedEnv, "render", lambda env: sent(paint(env.ids, 0, env.t), device))
    recorder = VideoRecorder(run, "t", per_env=True, step_trigger=lambda n: n == 20, video_length=5)
    found = [step for step, *_ in waits_in(gpu, env, recorder)]
    assert found == [20, 21, 22, 23, 24]
    assert [steps(clip.read()) for clip in list_clips(run)] == [[21, 22, 23, 24, 25]] * 3


def test_a_late_clip_has_the_step_at_which_it_ended(run, device):
    recorder = VideoRecorder(run, "t", per_env=True, env_indices=[0], step_fn=lambda: step)
    env = on(device, [4]).append_transform(recorder)
    for step in (1000, 2000):  # noqa: B007  The recorder reads it.
        env.rollout(4)
    step = 3000
    env.close()
    assert [clip.step for clip in list_clips(run)] == [1000, 2000]


def test_clips_that_have_ended_leave_room_for_the_next(run, device):
    """Twice so many cannot be open at once."""
    env = PaintedEnv([2], (130,)).append_transform(DeviceCastTransform(device))
    env = env.append_transform(recorder := VideoRecorder(run, "t", per_env=True))
    env.rollout(4, break_when_any_done=False)
    env.close()
    assert (len(list_clips(run)), recorder.stats.skipped) == (260, 0)


def test_a_trigger_that_raises_late_gives_no_false_episode(run, gpu, device):
    failures = [ZeroDivisionError()]

    def trigger(episode):
        if episode == 1 and failures:
            raise failures.pop()
        return True

    env = on(device, [4]).append_transform(
        VideoRecorder(run, "t", per_env=True, episode_trigger=trigger)
    )
    with pytest.raises(ZeroDivisionError):
        env.rollout(12, break_when_any_done=False, callback=lambda *_: gpu.catch_up())
    env.rollout(4)
    env.close()
    whole = [steps(clip.read()) for clip in list_clips(run) if clip.complete]
    assert whole == [[0, 1, 2, 3, 4]] * 6


def test_a_rollout_in_inference_mode_is_dumped_outside_it(run, device):
    env = on(device).append_transform(recorder := VideoRecorder(run, "t", overlay=True))
    with torch.inference_mode():
        env.rollout(20, break_when_any_done=False)
    assert recorder.dump()[0].num_frames == 21


@needs_torchrl("0.15")
@pytest.mark.long
def test_an_env_compiled_into_one_graph(run):
    class SelfResetting(BankEnv):
        def _step(self, td):
            done = self.age + 1 >= 5
            self.age.copy_((self.age + 1) * ~done)
            return self._show(reward=torch.ones(2, 1), done=done)

    env = SelfResetting(2, paint(0, 0, range(64)))
    env = env.append_transform(VideoRecorder(run, "t", per_env=True, env_indices=[1]))
    td = native(env.append_transform(EpisodeRecorder(run))).reset()
    env.compile(fullgraph=True)
    for _ in range(10):
        _, td = env.step_and_maybe_reset(env.rand_action(td))
    env.close()
    clips = [(steps(clip.read()), clip.episode_return) for clip in list_clips(run)]
    assert clips == [([8, 9, 10, 11, 12], 5)] * 2
    assert [len(episode) for episode in EpisodeDataset(run)] == [5] * 4


def test_a_buffer_that_is_drawn_over_gives_every_frame_in_order(run, device):
    recorder = VideoRecorder(run, "t")
    buffer = paint(0, 0, 0).to(device)
    for step in range(150):
        recorder(TensorDict(pixels=buffer.copy_(paint(0, 0, step))))
    recorder(TensorDict(pixels=paint(0, 0, torch.arange(150, 250)).to(device), batch_size=[100]))
    assert steps(recorder.dump()[0].read()) == list(range(250))


def test_long_and_short_episodes(run, device):
    env = PaintedEnv([3, 70, 100], (3,)).append_transform(DeviceCastTransform(device))
    env.append_transform(VideoRecorder(run, "t", skip=1, per_env=True))
    env.rollout(100, break_when_any_done=False)
    env.transform.dump()
    assert len(list_clips(run)) == 34 + 2 + 1
    for clip in list_clips(run):
        frames = [(clip.env_index, clip.episode, s) for s in range(clip.episode_length + 1)]
        assert read(clip.read()) == frames


def test_a_grid_of_floats_waits_for_nothing(run, gpu, device):
    recorder = VideoRecorder(run, "t", make_grid=True)
    td = TensorDict(pixels=torch.rand(4, 3, 64, 64, device=device), batch_size=[4])
    for number in range(101):
        with gpu.step(number):
            recorder(td)
    assert gpu.waits == []
    assert recorder.dump()[0].num_frames == 101


def test_frames_leave_the_device_at_once(run, gpu, device):
    recorder = VideoRecorder(run, "t")
    for step in range(6):
        with gpu.step(step):
            recorder(TensorDict(pixels=paint(0, 0, step).to(device)))
    client.stop_encoder()  # It publishes what it has been given, as after a kill.
    (clip,) = list_clips(run)
    assert (steps(clip.read()), gpu.waits) == ([0, 1, 2, 3, 4], [])
    with suppress(RuntimeError):
        recorder.close()


@pytest.mark.parametrize(
    ("key", "first", "options"),
    [
        ("pixels", 0, {}),
        ("pixels", 0.004, {}),
        ("pixels", 0.05, {}),
        ("pixels", 1e-7, {"value_range": "auto"}),
        ("depth", 0, {}),
    ],
)
def test_a_range_that_later_frames_decide_waits_for_nothing(gpu, device, key, first, options):
    recorder = VideoRecorder(None, None, [key], **options)
    image = torch.linspace(20, 200, 16).expand(16, 16)
    frames = [sent(image * (first if number < 4 else 1), device) for number in range(6)]
    for number, frame in enumerate(frames):
        with gpu.step(number):
            recorder(TensorDict({key: frame}))
    assert gpu.waits == []
    assert len(recorder.obs[-1].unique()) == 16


def test_a_host_that_is_far_ahead_overwrites_nothing_on_its_way(monkeypatch):
    monkeypatch.setattr(host, "is_on_host", lambda values: False)
    found = []
    transfer = Transfer(lambda number, arrays: found.append({number, *arrays[0].tolist()}))
    for number in range(2000):
        transfer.put(number, [torch.full([3 + number // 700 * 40 + number % 7], number)])
    transfer.drain()
    assert found == [{number} for number in range(2000)]
