"""With ``render_later=True``, a clip has the pictures that ``render()`` gives."""

import pytest

from test.helpers import needs, run_script
from test.scenes.envs import installed
from torchrl_video import list_clips, read_video

pytestmark = [pytest.mark.slow, installed("mujoco")]

PRELUDE = """
import sys
from functools import partial
import gymnasium, numpy as np
from torchrl_video import Best, Recorder, RecordVectorVideo, RecordVideo

def make(mode="rgb_array"):
    return gymnasium.make("Hopper-v5", render_mode=mode, width=48, height=32, max_episode_steps=4)

EXACT = {"lossless": True, "per_env": True, "skip": 3}
"""

LOOPS = {
    "RecordVideo": """
    env = RecordVideo(make(mode), run, episode_trigger=1, render_later=later, **EXACT)
    for seed in range(2):
        env.reset(seed=seed)
        while not any(env.step(np.ones(3))[2:4]):
            pass
    env.close()
    """,
    "a vector env in processes": """
    kind = gymnasium.vector.AsyncVectorEnv if later else gymnasium.vector.SyncVectorEnv
    envs = kind([partial(make, mode)] * 2, autoreset_mode="SameStep")
    env = RecordVectorVideo(envs, run, episode_trigger=1, render_later=later, **EXACT)
    env.reset(seed=0)
    for _ in range(4):
        env.step(np.ones((2, 3)))
    env.close()
    """,
    "Stable-Baselines3": """
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
    from torchrl_video import VecVideoRecorder
    makers = [partial(make, mode)] * 2
    envs = SubprocVecEnv(makers, "fork") if later else DummyVecEnv(makers)
    env = VecVideoRecorder(envs, run, 1, render_later=later, **EXACT)
    env.seed(0)
    env.reset()
    for _ in range(4):
        env.step(np.ones((2, 3)))
    env.close()
    """,
    "TorchRL": """
    import torch
    from torchrl.envs import GymWrapper, SerialEnv
    from torchrl_video import PixelRenderTransform, VideoRecorder
    env = SerialEnv(2, lambda: GymWrapper(make(mode)))
    if not later:
        env = env.append_transform(PixelRenderTransform(on_demand=True))
    env = env.append_transform(recorder := VideoRecorder(run, "t", render_later=later, **EXACT))
    env.set_seed(0)
    env.rollout(4, lambda td: td.set("action", torch.ones(2, 3)))
    env.close()
    """,
    "a plain loop": """
    with Recorder(run, "t", render_later=later, fps=10, **EXACT) as recorder:
        for seed in range(2):
            env = make(mode)
            env.reset(seed=seed)
            recorder.reset(env if later else env.render)
            for _ in range(4):
                results = env.step(np.ones(3))[1:4]
                recorder.step(env if later else env.render, *results)
    """,
}


@pytest.mark.parametrize(
    "loop",
    [pytest.param(k, marks=[needs("stable_baselines3")] * ("Stable" in k)) for k in LOOPS],
)
def test_the_pictures_are_those_of_render(run, loop):
    body = "def record(run, later, mode):" + LOOPS[loop]
    calls = """
record(sys.argv[1] + "/later", True, None)
record(sys.argv[1] + "/now", False, "rgb_array")
"""
    run_script(PRELUDE + body + calls, run, env={"MUJOCO_GL": "osmesa"}, fresh=True)
    now, later = (list_clips(run / name) for name in ("now", "later"))
    assert [clip.num_frames for clip in later] == [3, 3]
    for ours, theirs in zip(later, now, strict=True):
        assert ours.episode_return == pytest.approx(theirs.episode_return)
        assert ours.read().equal(theirs.read())
        assert ours.read().float().std() > 10
    assert len(list((run / "later/states/models").iterdir())) == 1


def test_a_node_without_opengl_leaves_its_clips_to_another(run, tmp_path):
    source = """
import warnings
env = RecordVideo(make(None), sys.argv[1], keep=Best(1), render_later=True)
env.reset(seed=0)
while not any(env.step(np.ones(3))[2:4]):
    pass
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    assert env.dump(step=5) == []
print(*(warning.message for warning in warned))
"""
    (broken := tmp_path / "broken/OpenGL").mkdir(parents=True)
    (broken / "__init__.py").write_text("raise ImportError('no GL here')")
    start = f"import sys; sys.path.insert(0, {str(broken.parent)!r})"
    without = {"MUJOCO_GL": "disable", "DISPLAY": ""}
    said = run_script(start + PRELUDE + source, run, env=without, fresh=True)
    assert "libosmesa6" in said
    assert f"torchrl-video render {run}" in said
    assert list_clips(run) == []

    command = "import sys; from torchrl_video.cli.main import main; sys.exit(main())"
    run_script(command, "render", run, env=without, fresh=True)
    (clip,) = list_clips(run)
    assert (clip.path.name, clip.step, clip.read().shape) == (
        "rl-video-episode-0.mp4",
        5,
        (5, 3, 32, 48),
    )
    again = ("--camera", "track", "--width", 96, "-o", tmp_path / "paper.mp4")
    run_script(command, "render", clip.path, *again, env=without, fresh=True)
    assert read_video(tmp_path / "paper.mp4").shape == (5, 3, 64, 96)
