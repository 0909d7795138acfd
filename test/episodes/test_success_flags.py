"""An env's own flags of success are stored with each step."""

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.data import Binary
from torchrl.envs import Transform, TransformedEnv

from test.envs import PaintedEnv, native
from test.episodes.manifests import manifests
from test.loops import envs
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter, RecordEpisodes

FLAGS = [False, False, True, True, False, False]


def flags_of(run):
    """For each complete episode, the key that its manifest names and the flags there."""
    return [
        (key := manifest.success_key, key and episode["next"][key].flatten().tolist())
        for manifest, episode in zip(manifests(run), EpisodeDataset(run), strict=True)
        if manifest.clip.complete
    ]


def write(run, infos, **options):
    with EpisodeWriter(run, **options) as writer:
        writer.reset({"x": 0.0, "y": 0.0})
        for step, info in enumerate(infos, 1):
            writer.step(0, {"x": 0.0, "y": 0.0}, 0.0, step == len(infos), info=info)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("is_success", {}),
        ("success", {"in_keys": ["x"]}),
        ("success", {"in_keys": [("info", "success")]}),
        ("solved", {"success_key": "solved"}),
    ],
)
def test_a_loops_flags(run, name, options):
    write(run, [{name: flag} for flag in FLAGS], **options)
    assert flags_of(run) == [(("info", name), FLAGS)]


def test_flags_that_come_late_and_in_any_type(run):
    given = [None, 0, np.float32(1), np.array([True]), float("nan"), None]
    write(run, [{} if flag is None else {"success": flag} for flag in given])
    assert flags_of(run) == [(("info", "success"), FLAGS)]


@pytest.mark.parametrize("info", [{}, {"success": "nearly"}, {"success": np.ones(3)}])
def test_what_is_no_flag_is_left_alone(run, info):
    write(run, [info] * 3)
    assert flags_of(run) == [(None, None)]
    assert "info" not in EpisodeDataset(run)[0]["next"]


class Reaching(gymnasium.Wrapper):
    """Each env succeeds in the steps from its second on, so the last differs from the reset."""

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"is_success": False}

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {"is_success": True} if info["t"] > 1 else {}


def reaching(*arguments):
    return Reaching(envs.Painted(*arguments))


@pytest.mark.parametrize("mode", [*envs.MODES, "sb3"])
def test_each_env_of_a_batch_has_its_own(run, mode):
    if mode == "sb3":
        batch = pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv
        envs.run_sb3(RecordEpisodes(batch(envs.makers([[3], [4]], reaching)), run), 9)
    else:
        envs.run_vector(RecordEpisodes(envs.vector([[3], [4]], mode, reaching), run), 9)
    found = flags_of(run)
    assert {len(flags) for _, flags in found} == {3, 4}
    for key, flags in found:
        assert (key, flags) == (("info", "is_success"), [False] + [True] * (len(flags) - 1))


class SuccessAtTheEnd(Transform):
    def _step(self, td, next_td):
        return next_td.set("success", next_td["done"].clone())

    def _reset(self, td, reset_td):
        return reset_td.set("success", torch.zeros(1, dtype=torch.bool))

    def transform_observation_spec(self, spec):
        return spec.set("success", Binary(1, dtype=torch.bool))


@pytest.mark.parametrize("resets_itself", [False, True])
def test_torchrls_flags_stay_in_their_place_whatever_in_keys_says(run, resets_itself):
    env = TransformedEnv(PaintedEnv([3], resets_itself=resets_itself), SuccessAtTheEnd())
    env = (native(env) if resets_itself else env).append_transform(
        EpisodeRecorder(run, in_keys=["who"])
    )
    env.rollout(7, break_when_any_done=False)
    env.close()
    assert flags_of(run) == [(("success",), [False, False, True])] * 2
