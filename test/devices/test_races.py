"""What only a real GPU can show: the host runs ahead, and the env draws over its buffers."""

import subprocess
from contextlib import nullcontext
from itertools import cycle

import numpy as np
import pytest
import torch

from test.devices.conftest import needs_cuda
from test.envs import paint, read, steps
from test.helpers import load, run_script, start_script
from test.results import results
from test.scenes.envs import installed
from torchrl_video import EpisodeWriter, Recorder, list_clips

pytestmark = needs_cuda

ENVS, STEPS = 8, 200
RECORDERS = {
    "grid": lambda run: Recorder(run, "t", num_envs=ENVS, lossless=True, overlay=True),
    "episodes": lambda run: Recorder(run, "t", num_envs=ENVS, lossless=True, per_env=True),
    "stored episodes": lambda run: EpisodeWriter(run, num_envs=ENVS),
}


def live(recorder, device, streams=()):
    """The simulator takes turns on the streams, and is slow in a quarter of its steps."""
    ids, ages = np.arange(ENVS), np.arange(STEPS + 1)[:, None] % (20 + 3 * np.arange(ENVS))
    lasts = torch.stack([paint(ids, 1, np.full(ENVS, t)) for t in range(STEPS + 1)]).to(device)
    firsts, ends = paint(ids, 0, 0).to(device), torch.from_numpy(ages == 0).to(device)
    frames, done, reward = firsts.clone(), ends[0].clone(), torch.zeros(ENVS, device=device)
    turns, slow = cycle(streams), np.random.default_rng(0).random(STEPS + 1) < 0.25
    earlier = torch.cuda.current_stream() if streams else None
    recorder.reset(frames)
    for t in range(1, STEPS + 1):
        if streams:
            (stream := next(turns)).wait_stream(earlier)
            earlier = stream
        with torch.cuda.stream(stream) if streams else nullcontext():
            if streams and slow[t]:
                torch.cuda._sleep(20_000_000)
            frames.copy_(lasts[t]), done.copy_(ends[t]), reward.fill_(t)
            action = [reward] if isinstance(recorder, EpisodeWriter) else []
            recorder.step(*action, frames, reward, done)
            recorder.reset(frames.copy_(firsts), done)
    recorder.close()


@pytest.mark.parametrize("count", [0, 1, 3], ids="{} streams of its own".format)
@pytest.mark.parametrize("kind", RECORDERS)
def test_a_busy_gpu_gives_the_files_of_the_host(tmp_path, kind, count):
    streams = [torch.cuda.Stream() for _ in range(count)] or [torch.cuda.current_stream()]
    live(RECORDERS[kind](tmp_path / "host"), "cpu")
    live(RECORDERS[kind](tmp_path / "run"), "cuda", streams)
    assert results(tmp_path / "run") == results(tmp_path / "host") != []


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_the_replays_of_a_graph_are_recorded_and_its_capture_is_refused(run):
    bank, t = paint(0, 0, torch.arange(100)).cuda(), torch.zeros(1, dtype=torch.long).cuda()
    frame, graph = bank[:1].clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.index_select(bank, 0, t.add_(1), out=frame)
    with Recorder(run, "t", skip=1) as recorder:
        recorder.reset(frame[0])
        with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="graph"):
            recorder.step(frame[0])
        for _ in range(99):
            graph.replay()
            recorder.step(frame[0])
    assert [n for clip in list_clips(run) for n in steps(clip.read())] == list(range(100))


@installed("jax")
def test_jax_may_reuse_its_arrays_while_torch_is_busy(run):
    source = """
        import sys, jax, torch
        from test.envs import paint
        from torchrl_video import Recorder

        assert jax.default_backend() == "gpu"
        bank = jax.numpy.asarray(paint(torch.arange(2), 0, torch.arange(200)[:, None]).numpy())
        draw = jax.jit(lambda old, t: (old * 0 + bank[t], jax.numpy.ones(2)), donate_argnums=0)
        with Recorder(sys.argv[1], "t", num_envs=2, per_env=True) as recorder:
            recorder.reset(frames := bank[0])
            for t in range(1, 200):
                torch.cuda._sleep(5_000_000)
                frames, reward = draw(frames if t % 2 else bank[0], t)
                recorder.step(frames, reward)
    """
    run_script(source, run, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, fresh=True)
    assert sorted((read(clip.read()), clip.episode_return) for clip in list_clips(run)) == [
        ([(env, 0, t) for t in range(200)], 199) for env in (0, 1)
    ]


def test_an_assertion_in_a_kernel_loses_no_step_and_changes_no_exit_code(run):
    source = """
        import sys, torch
        from benchmarks.batches import BankEnv
        from test.envs import paint
        from torchrl_video import FlightRecorder, VideoRecorder

        env = BankEnv(1, paint(0, 0, range(64)).cuda())
        env = env.append_transform(VideoRecorder(sys.argv[1], "t", per_env=True, skip=1))
        env = env.append_transform(FlightRecorder(sys.argv[1], last=5))
        td, odds = env.reset(), torch.ones(1, 2).cuda()
        for step in range(50):
            torch.cuda._sleep(20_000_000)
            td["action"] = torch.multinomial(odds * (step < 30), 1)[:, 0]
            td = env.step(td)["next"]
        torch.cuda.synchronize()
    """
    with start_script(source, run, fresh=True, stderr=subprocess.STDOUT) as script:
        output, _ = script.communicate()
    assert (script.returncode, "device-side assert" in output) == (1, True), output
    (saved,) = map(load, run.glob("data/*.pt"))
    assert steps(saved["next", "pixels"].movedim(-1, 1)) == [26, 27, 28, 29, 30], output
    (video,) = (steps(clip.read()) for clip in list_clips(run) if clip.tag == "t")
    assert video == list(range(len(video)))
