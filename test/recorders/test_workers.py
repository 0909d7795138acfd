"""Recorders inside workers, collectors, evaluators and ranks."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from tensordict.nn import TensorDictModule
from torchrl import collectors
from torchrl.collectors import Collector, MultiAsyncCollector, MultiSyncCollector
from torchrl.envs import EnvCreator, ParallelEnv, SerialEnv
from torchrl.modules import RandomPolicy
from torchrl.trainers import LogValidationReward

from test.envs import PaintedEnv, read
from test.helpers import ROOT, leftovers, run_script, wait_until
from torchrl_video import Best, VideoRecorder, dump_recorders, list_clips

pytestmark = pytest.mark.slow


def make_env(run, index=0, length=3, **options):
    options = {"per_env": True} | options
    recorder = VideoRecorder(run, "t", skip=1, **options)
    return PaintedEnv([length], first_id=index).append_transform(recorder)


def makers(run, **options):
    return [partial(make_env, run, index, **options) for index in range(2)]


def policy():
    return TensorDictModule(lambda who: who[..., 0] * 0, in_keys=["who"], out_keys=["action"])


def summary(clips):
    """(worker, episode, length, complete) for each clip, after checking its frames."""
    for clip in clips:
        worker = clip.source.worker
        assert read(clip.read()) == [(worker, clip.episode, s) for s in range(clip.num_frames)]
    return sorted((c.source.worker, c.episode, c.num_frames - 1, c.complete) for c in clips)


def both(*episodes):
    return [(worker, *episode) for worker in range(2) for episode in episodes]


@pytest.mark.parametrize("kind", ["serial", "fork", "spawn"])
def test_in_the_workers_of_a_batched_env(run, kind, caplog):
    creators = [EnvCreator(make) for make in makers(run)]
    env = (
        SerialEnv(2, creators)
        if kind == "serial"
        else ParallelEnv(2, creators, mp_start_method=kind)
    )
    env.rollout(8, break_when_any_done=False)
    dumped = dump_recorders(env, suffix="end", step=50)
    assert summary(dumped) == both((2, 2, False))
    assert {(clip.tag, clip.step) for clip in dumped} == {("t_end", 50)}
    env.rollout(2)
    env.close()
    expected = both((0, 3, True), (1, 3, True), (2, 2, False), (3, 2, False))
    assert summary(list_clips(run)) == expected
    assert "VideoRecorder" not in caplog.text
    assert dump_recorders(env) == []
    assert not leftovers(run)


def test_dump_recorders_reaches_every_level_and_skips_workers_without_one(run):
    def inner():
        return SerialEnv(2, [partial(make_env, run, length=9), PaintedEnv])

    env = ParallelEnv(2, inner, mp_start_method="fork").append_transform(VideoRecorder(run, "grid"))
    env.rollout(3)
    assert sorted(clip.tag for clip in dump_recorders(env)) == ["grid", "t", "t"]
    env.close()


def test_a_failed_dump_does_not_kill_the_worker(run):
    env = ParallelEnv(2, makers(run, length=9), mp_start_method="fork")
    env.rollout(3)
    (run / "videos").touch()
    with pytest.raises(RuntimeError, match=r"In worker 0.*undelivered"):
        dump_recorders(env)
    (run / "videos").unlink()
    assert summary(dump_recorders(env)) == both((0, 3, False))
    env.close()


def test_a_terminated_worker_saves_its_last_clip(run):
    env = ParallelEnv(2, makers(run), mp_start_method="fork")
    env.rollout(5, break_when_any_done=False)
    for worker in env._workers:
        worker.terminate()
    env.is_closed = True
    wait_until(lambda: len(list_clips(run)) == 4 and not leftovers(run))
    assert summary(list_clips(run)) == both((0, 3, True), (1, 2, False))


def test_a_single_collector(run):
    collector = Collector(partial(make_env, run), frames_per_batch=5, total_frames=100)
    next(iter(collector))
    assert [(clip.episode, clip.num_frames) for clip in dump_recorders(collector)] == [(1, 3)]
    collector.shutdown()
    assert dump_recorders(collector) == []


COLLECT = """
    import multiprocessing, sys
    from torchrl import collectors
    from test.recorders.test_workers import makers
    from torchrl_video import VideoRecorder, dump_recorders

    if __name__ == "__main__":
        kind, method, run = sys.argv[1:]
        multiprocessing.set_start_method(method, force=True)
        envs = [  # The second recorder has an open clip at any moment.
            lambda make=make: make().append_transform(VideoRecorder("plain", "t"))
            for make in makers(run, length=7)
        ]
        collector = getattr(collectors, kind)(
            envs, frames_per_batch=10, total_frames=10**6, max_frames_per_traj=3
        )
        for _ in zip(range(4), collector):
            pass
        print(len(dump_recorders(collector, step=1000)))
        collector.shutdown()
        print(len(dump_recorders(collector)))
"""


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (MultiSyncCollector, "fork"),
        (MultiAsyncCollector, "fork"),
        (MultiSyncCollector, "spawn"),
        pytest.param(MultiAsyncCollector, "spawn", marks=pytest.mark.long),
    ],
)
def test_in_the_workers_of_a_collector(run, kind, method):
    dumped, after = map(int, run_script(COLLECT, kind.__name__, method, run).split()[-2:])
    clips = list_clips(run)
    assert ({clip.step for clip in clips}, after) == ({1000}, 0)
    assert sorted(c.source.worker for c in list_clips("plain") if c.step == 1000) == [0, 1]
    if kind is MultiSyncCollector:
        assert summary(clips) == both(*((n, 3, True) for n in range(6)), (6, 2, False))
        assert dumped == 4
    for worker in range(2):
        frames = [f for c in clips if c.source.worker == worker for f in read(c.read())]
        assert frames == [(worker, n // 4, n % 4) for n in range(len(frames))]
    assert sum(clip.num_frames for clip in clips) > 40
    wait_until(lambda: not leftovers(run))


def test_a_worker_that_exits_without_close_delivers_to_its_logger():
    source = """
        import multiprocessing
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        class Logger:
            def log_video(self, name, video, step):
                print(video.shape[1], flush=True)

        def work():
            global env
            env = PaintedEnv().append_transform(VideoRecorder(Logger(), "t", skip=1))
            env.rollout(4)

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
    """
    assert run_script(source).split() == ["5", "5"]


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_an_evaluator_dumps_at_its_step(run, backend):
    options = {"policy": policy()} if backend == "thread" else {"policy_factory": make_policy}
    make = partial(make_env, run, keep=Best(1))
    evaluator = collectors.Evaluator(
        make, backend=backend, max_steps=10, num_trajectories=3, **options
    )
    for step in (100, 200):
        evaluator.evaluate(step=step)
    assert dump_recorders(evaluator) == []
    clips = list_clips(run)
    evaluator.shutdown()
    assert [(clip.step, clip.episode_length, clip.complete) for clip in clips] == [
        (100, 3, True),
        (200, 3, True),
    ]


def make_policy(*_):
    return RandomPolicy(PaintedEnv().full_action_spec)


def test_the_trainers_validation_hook(run):
    env = make_env(run, length=9, per_env=False)
    hook = LogValidationReward(
        record_interval=1, record_frames=4, policy_exploration=policy(), environment=env
    )
    for _ in range(3):
        hook(None)
    found = [(clip.step, read(clip.read())) for clip in list_clips(run)]
    assert found == [(n, [(0, n, step) for step in range(5)]) for n in range(3)]


@pytest.mark.long
def test_ray_workers_share_a_run_folder(run, tmp_path):
    source = """
        import sys, tempfile
        import ray
        from torchrl.collectors.distributed import RayCollector
        from test.recorders.test_workers import make_policy, makers
        from torchrl_video import dump_recorders

        with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Socket paths must be short.
            ray.init(
                address="local", _node_ip_address="127.0.0.1", include_dashboard=False, num_cpus=2,
                object_store_memory=100 << 20, _temp_dir=scratch,
            )
            collector = RayCollector(
                makers(sys.argv[1]), make_policy(), frames_per_batch=10, total_frames=1000,
                num_collectors=2, sync=True, remote_configs={"num_cpus": 1},
            )
            batches = iter(collector)
            next(batches)
            assert len(dump_recorders(collector)) == 2
            next(batches)
            collector.shutdown()
            ray.shutdown()
    """
    # Two things keep Ray on loopback. Without this file it asks the clouds' metadata services
    # where it runs, even with usage stats off; with clusters on it looks for a route outward.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    run_script(
        source,
        run,
        fresh=True,
        env={"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
    )
    wait_until(lambda: not leftovers(run))
    for worker in range(2):
        frames = [f for c in list_clips(run) if c.source.worker == worker for f in read(c.read())]
        assert frames[:12] == [(worker, n // 4, n % 4) for n in range(12)]


@pytest.mark.long
def test_torchrun_ranks_share_a_run_folder(run):
    Path("rank.py").write_text(
        "import os, sys\n"
        "from test.recorders.test_workers import make_env\n"
        "env = make_env(sys.argv[1], int(os.environ['RANK']))\n"
        "env.rollout(6, break_when_any_done=False)\n"
    )
    # A rendezvous through a file opens no port, and so looks up no host name.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=meeting"]
    launch = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1", *meeting]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    command = [sys.executable, *launch, "--nproc-per-node=2", "rank.py", run]
    subprocess.run(command, env=environment, check=True, timeout=200)
    found = sorted((clip.source.rank, read(clip.read())) for clip in list_clips(run))
    assert found == [(r, [(r, n, s) for s in range(4)]) for r in range(2) for n in range(2)]


def test_an_unknown_target():
    with pytest.raises(TypeError, match="Pass an env"):
        dump_recorders("runs/cartpole")
