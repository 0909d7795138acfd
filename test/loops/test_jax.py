"""JAX's arrays, wherever they are."""

import weakref
from collections import deque
from unittest import mock

import numpy as np
import pytest
import torch

from test.envs import read
from test.helpers import run_script
from test.loops.test_extend import painted
from test.scenes.envs import installed
from torchrl_video import Recorder, list_clips
from torchrl_video.arrays import foreign

WHO = np.array([[[env, 0, step] for env in (0, 1)] for step in range(4)])


def frames_of(run):
    return sorted(read(clip.read()) for clip in list_clips(run))


@pytest.mark.slow
@installed("jax")
def test_sharded_and_traced_arrays():
    np.save("frames.npy", painted(WHO))
    source = """
        import jax, jax.experimental, numpy, pytest
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from torchrl_video import Recorder

        halves = NamedSharding(Mesh(jax.devices(), "envs"), PartitionSpec(None, "envs"))
        frames = jax.device_put(numpy.load("frames.npy"), halves)
        reward = jax.device_put(jax.numpy.ones((4, 2), "bfloat16"), halves)
        assert len(frames[0].devices()) == len(reward.devices()) == 2
        with Recorder("sharded", "t", num_envs=2, per_env=True) as recorder:
            recorder.reset(frames[0])
            recorder.step(frames[1], reward[1])
            recorder.extend(frames[2:], reward[2:])

        def step(_, frames):
            jax.experimental.io_callback(recorder.step, None, frames, numpy.ones(2), ordered=True)
            return None, None

        frames = numpy.load("frames.npy")
        with Recorder("called_back", "t", num_envs=2, per_env=True) as recorder:
            recorder.reset(frames[0])
            for arguments in ([frames[1], numpy.ones(2)], [frames[1]]):
                with pytest.raises(TypeError, match="traced by jit.*extend.*io_callback"):
                    jax.jit(recorder.step)(*arguments)
            jax.lax.scan(step, None, frames[1:])
            jax.effects_barrier()
    """
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    run_script(source, env=env, fresh=True)
    for run in ("sharded", "called_back"):
        assert frames_of(run) == [[(env, 0, step) for step in range(4)] for env in (0, 1)]
        assert [clip.episode_return for clip in list_clips(run)] == [3, 3]


class Elsewhere:
    """Stands in for an array on a TPU, or on a GPU that this torch does not have."""

    def __init__(self, values, device):
        self.values, self.shape, self.device = values, values.shape, device

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        raise BufferError("It cannot be exported.")


@pytest.mark.parametrize("device", [2, 12], ids=["cuda", "other"])
def test_an_array_that_torch_cannot_share(run, device):
    first, *rest = (Elsewhere(frames, device) for frames in painted(WHO))
    with Recorder(run, "t", num_envs=2, per_env=True) as recorder:
        recorder.reset(first)
        for frames in rest:
            recorder.step(frames, Elsewhere(np.ones(2), device))
    assert frames_of(run) == [[(env, 0, step) for step in range(4)] for env in (0, 1)]


def test_an_array_on_a_gpu_is_held_until_its_copy_is_done(monkeypatch):
    events = []

    class OnGpu(torch.Tensor):
        is_cuda = True

    def new_event():
        events.append(mock.Mock(**{"query.return_value": False}))
        return events[-1]

    monkeypatch.setattr(foreign, "from_dlpack", lambda array: array)
    monkeypatch.setattr(foreign, "_borrowed", deque())
    monkeypatch.setattr(torch.cuda, "Event", new_event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    array = OnGpu([1.0])
    assert foreign.borrow(array, "frames").data_ptr() != array.data_ptr()
    held = weakref.ref(array)
    del array
    foreign.borrow(OnGpu([2.0]), "frames")
    assert held() is not None
    events[0].query.return_value = True
    foreign.borrow(OnGpu([3.0]), "frames")
    assert held() is None
