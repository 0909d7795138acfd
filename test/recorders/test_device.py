"""The path that frames take from an accelerator. Most of it runs on the CPU too."""

import pytest
import torch
from tensordict import TensorDict
from torch.overrides import TorchFunctionMode
from torchrl.envs import DeviceCastTransform

from test.envs import PaintedEnv, paint, read, steps
from torchrl_video import VideoRecorder, list_clips
from torchrl_video.frames import host

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    monkeypatch.setattr(host, "is_on_host", lambda frames: False)
    return request.param


class Readbacks(TorchFunctionMode):
    """Lists the dtypes of the tensors whose values reach Python."""

    NAMES = ("item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__array__", "nonzero")

    def __init__(self):
        super().__init__()
        self.dtypes = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in self.NAMES:
            self.dtypes.append(args[0].dtype)
        return func(*args, **(kwargs or {}))


def test_plain_recording_reads_once_a_chunk(run, device):
    recorder = VideoRecorder(run, "t", resize=2, center_crop=40)
    env = PaintedEnv(batch=(3,)).append_transform(recorder)
    data = env.base_env.rollout(200).to(device)
    data["next", "pixels"] = data["next", "pixels"] / 255
    first, *rest = data.unbind(1)
    recorder._step(first, first["next"])
    with Readbacks() as readbacks:
        for td in rest:
            recorder._step(td, td["next"])
    assert 2 <= len(readbacks.dtypes) <= 200 // 64
    assert recorder.dump()[0].num_frames == 200


def test_plain_recording_runs_on_a_device_that_cannot_be_read():
    recorder = VideoRecorder(None, None, make_grid=True, value_range=(0, 1))
    for _ in range(60):
        recorder(TensorDict(pixels=torch.empty(5, 3, 8, 8, device="meta"), batch_size=[5]))
    assert recorder.stats.frames == 60
    with pytest.raises(NotImplementedError, match="meta"):
        recorder.close()


def test_episodes_read_their_flags_and_rewards_at_once(run, device):
    recorder = VideoRecorder(run, "t", per_env=True)
    env = PaintedEnv(batch=(3,)).append_transform(recorder)
    first, *rest = env.base_env.rollout(50).to(device).unbind(1)
    recorder._step(first, first["next"])
    with Readbacks() as readbacks:
        for td in rest:
            recorder._step(td, td["next"])
    assert readbacks.dtypes == [torch.float64] * 49
    assert [clip.num_frames for clip in recorder.dump()] == [50] * 3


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
