"""What following episodes costs when nothing, or only a few envs, are recorded."""

import tempfile
from statistics import median

from torchrl.envs import Compose, GymEnv, TransformedEnv

from benchmarks.peers import Nothing
from benchmarks.workloads import WORKLOADS, loop, replay_env, small_footage, start
from torchrl_video import PixelRenderTransform, VideoRecorder


def idle_trigger(repeats):
    renders = []
    with tempfile.TemporaryDirectory() as folder:
        atari = GymEnv(WORKLOADS["atari"].env_id, render_mode="rgb_array")
        renderer = PixelRenderTransform(on_demand=True, preproc=lambda x: renders.append(1) or x)
        recorder = VideoRecorder(folder, "clip", episode_trigger=lambda _: False)
        base, idle = (
            TransformedEnv(atari, Compose(renderer.clone(), last)) for last in (Nothing(), recorder)
        )
        ratios = [
            loop(idle, start(idle), 300) / loop(base, start(base), 300) for _ in range(10 * repeats)
        ]
    print(
        f"A recorder whose trigger is off adds {median(ratios) - 1:.1%} to an Atari loop, over a "
        f"transform that does nothing in its place, and renders {len(renders)} frames.\n"
    )


def unwatched_envs(repeats):
    frames, seconds = small_footage(), {64: [], 4096: []}
    for _ in range(repeats):
        for envs, runs in seconds.items():
            with tempfile.TemporaryDirectory() as folder:
                recorder = VideoRecorder(folder, "clip", per_env=True, env_indices=range(4))
                env = replay_env(envs, frames, recorder)
                loop(env, start(env), 1000)
                env.close()
                runs.append(recorder.stats.seconds)
    few, many = map(median, seconds.values())
    print(
        f"Recording 4 envs for 1000 steps takes {few * 1e3:.0f} ms in the recorder out of 64 envs, "
        f"and {many * 1e3:.0f} ms out of 4096: {many / few:.2f} times.\n"
    )
