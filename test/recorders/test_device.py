"""The path that frames take from an accelerator. Most of it runs on the CPU too."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch.overrides import TorchFunctionMode
from torchrl.envs import DeviceCastTransform

from benchmarks.batches import BankEnv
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
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.encoder import client
from torchrl_video.frames import host

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    monkeypatch.setattr(host, "is_on_host", lambda frames: False)
    return request.param


class Waits(TorchFunctionMode):
    """Lists what would make a step wait for a GPU, in either direction.

    A chunk takes until the next step to arrive, and reading it after that is no wait.
    """

    READS = (
        "item",
        "tolist",
        "numpy",
        "cpu",
        "nonzero",
        "__bool__",
        "__int__",
        "__float__",
        "__array__",
    )

    def __init__(self, monkeypatch):
        super().__init__()
        self.found, self.step, self.is_watching = [], 0, False
        launch, land = DeviceBuffer._launch, DeviceBuffer._land

        def launch_slowly(buffer):
            is_copy = buffer._filling and buffer._used
            launch(buffer)
            if is_copy and not buffer._chunk.is_cuda:
                buffer._arrival = Arrival(self)

        def land_unwatched(buffer):
            if buffer._flying and buffer._arrival is not None and not buffer._arrival.query():
                self.note("synchronize")
            was_watching, self.is_watching = self.is_watching, False
            land(buffer)
            self.is_watching = was_watching

        monkeypatch.setattr(DeviceBuffer, "_launch", launch_slowly)
        monkeypatch.setattr(DeviceBuffer, "_land", land_unwatched)

    def note(self, what):
        if self.is_watching:
            self.found.append((self.step, what))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in self.READS or (name in ("tensor", "as_tensor") and "device" in kwargs):
            self.note(name)
        elif name in ("__getitem__", "__setitem__"):
            for index in args[1] if isinstance(args[1], tuple) else args[1:2]:
                if isinstance(index, list | np.ndarray) or getattr(index, "dtype", 0) is torch.bool:
                    self.note(f"{name} by {type(index).__name__}")
        return func(*args, **kwargs)


class Arrival:
    def __init__(self, waits):
        self.waits, self.sent = waits, waits.step

    def query(self):
        return self.waits.step > self.sent

    def synchronize(self):
        pass


def waits_in(monkeypatch, env, recorder, steps=60):
    """Those of the recorder alone, once it has seen two steps."""
    waits = Waits(monkeypatch)

    def watched(method):
        def call(*arguments):
            waits.is_watching = waits.step >= 2
            with waits:
                result = method(*arguments)
            waits.is_watching = False
            return result

        return call

    for hook in ("_step", "_reset", "_inv_call", "_post_step_mdp_hooks", "_reset_env_preprocess"):
        monkeypatch.setattr(
            type(recorder), hook, watched(getattr(type(recorder), hook, None)), False
        )
    td = env.append_transform(recorder).reset()
    for waits.step in range(steps):
        _, td = env.step_and_maybe_reset(env.rand_action(td))
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    env.close()
    return waits.found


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
def test_no_step_waits_when_frames_are_observations(run, device, monkeypatch, options, resets):
    env = on(
        device,
        resets_itself=resets != "by mask",
        **({"auto_reset": True} if resets == "blank" else {}),
    )
    kinds = {"episodes": EpisodeRecorder, "flight": FlightRecorder}
    recorder = (
        kinds[options](run) if isinstance(options, str) else VideoRecorder(run, "t", **options)
    )
    assert waits_in(monkeypatch, native(env) if resets == "native" else env, recorder) == []
    assert options == "flight" or (
        EpisodeDataset(run) if options == "episodes" else list_clips(run)
    )


def test_rendering_on_demand_waits_once_a_step_and_only_while_filming(run, device, monkeypatch):
    env = on(device, [100], pixels=False).append_transform(PixelRenderTransform(on_demand=True))
    monkeypatch.setattr(PaintedEnv, "render", lambda env: paint(env.ids, 0, env.t).to(device))
    recorder = VideoRecorder(run, "t", per_env=True, step_trigger=lambda n: n == 20, video_length=5)
    found = [step for step, what in waits_in(monkeypatch, env, recorder) if what == "synchronize"]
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


def test_clips_that_have_ended_leave_room_for_the_next(run, device, monkeypatch):
    monkeypatch.setattr(client, "MAX_OPEN_CLIPS", len(client._client.counted) + 4)
    env = on(device, [4]).append_transform(recorder := VideoRecorder(run, "t", per_env=True))
    env.rollout(12, break_when_any_done=False)
    env.close()
    assert (len(list_clips(run)), recorder.stats.skipped) == (9, 0)


def test_a_trigger_that_raises_late_gives_no_false_episode(run, device):
    failures = [ZeroDivisionError()]

    def trigger(episode):
        if episode == 1 and failures:
            raise failures.pop()
        return True

    env = on(device, [4]).append_transform(
        VideoRecorder(run, "t", per_env=True, episode_trigger=trigger)
    )
    with pytest.raises(ZeroDivisionError):
        env.rollout(12, break_when_any_done=False)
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
@pytest.mark.slow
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


def test_plain_recording_runs_on_a_device_that_cannot_be_read():
    recorder = VideoRecorder(None, None, make_grid=True, value_range=(0, 1))
    for _ in range(60):
        recorder(TensorDict(pixels=torch.empty(5, 3, 8, 8, device="meta"), batch_size=[5]))
    assert recorder.stats.frames == 60
    with pytest.raises(NotImplementedError, match="meta"):
        recorder.close()


def test_chunks_keep_every_frame_in_order(run, device):
    recorder = VideoRecorder(run, "t")
    buffer = paint(0, 0, 0).to(device)
    for step in range(150):
        recorder(TensorDict(pixels=buffer.copy_(paint(0, 0, step))))
    recorder(TensorDict(pixels=paint(0, 0, torch.arange(150, 250)).to(device), batch_size=[100]))
    assert steps(recorder.dump()[0].read()) == list(range(250))


def test_episodes_through_chunks(run, device):
    env = PaintedEnv([3, 70, 100], (3,)).append_transform(DeviceCastTransform(device))
    env.append_transform(VideoRecorder(run, "t", skip=1, per_env=True))
    env.rollout(100, break_when_any_done=False)
    env.transform.dump()
    assert len(list_clips(run)) == 34 + 2 + 1
    for clip in list_clips(run):
        frames = [(clip.env_index, clip.episode, s) for s in range(clip.episode_length + 1)]
        assert read(clip.read()) == frames


@needs_cuda
def test_cuda_is_never_synchronised_between_chunks(run):
    recorder = VideoRecorder(run, "t", make_grid=True)
    td = TensorDict(pixels=torch.rand(4, 3, 64, 64, device="cuda"), batch_size=[4])
    recorder(td)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(100):
            recorder(td)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert recorder.dump()[0].num_frames == 101
