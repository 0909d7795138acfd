import math
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import (
    AutoResetEnv,
    AutoResetTransform,
    BatchSizeTransform,
    Compose,
    GymEnv,
    GymWrapper,
    SerialEnv,
    StepCounter,
    ToTensorImage,
)
from torchrl.modules import QValueActor

from test.envs import PaintedEnv, read, steps
from test.helpers import load, needs_torchrl, run_script, start_script
from torchrl_video import FlightRecorder, list_clips
from torchrl_video.arrays import host

pytestmark = pytest.mark.filterwarnings("ignore:.* at step")


@pytest.fixture(params=["at once", "late"])
def checking(request, monkeypatch):
    if request.param == "late":
        monkeypatch.setattr(host, "is_on_host", lambda frames: False)


def spoil(key, env, bad_steps, value=math.nan):
    def transform(td):
        if key in td:
            who = td["who"]
            is_bad = (who[..., 0] == env) & torch.isin(who[..., 2], torch.tensor(bad_steps))
            td[key] = td[key].masked_fill(
                is_bad.view(*is_bad.shape, *[1] * (td[key].ndim - is_bad.ndim)), value
            )
        return td

    return transform


def saved(run):
    return {path.stem: load(path) for path in sorted(run.glob("data/*.pt"))}


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize(("key", "value"), [("reward", math.inf), ("pixels", math.nan)])
@pytest.mark.parametrize("fault", [3, 33, 64, 97])
def test_a_fault_that_persists_saves_that_envs_last_steps_once(run, key, value, fault):
    env = PaintedEnv(batch=(3,)).append_transform(ToTensorImage())
    env.append_transform(spoil(key, 1, range(fault, 200), value)).append_transform(
        FlightRecorder(run, last=10)
    )
    with pytest.warns(RuntimeWarning, match=f"NaN or infinity at step {fault - 1} in env 1"):
        data, _ = env.rollout(100), env.close()
    ((name, td),) = saved(run).items()
    window = data[1, max(0, fault - 10) : fault]
    assert (name, set(td.keys(True))) == (f"flight_env1_{fault - 1}", set(window.keys(True)))
    for entry, values in window.items(True, True):
        torch.testing.assert_close(td[entry], values, rtol=0, atol=0, equal_nan=True)
    (clip,) = list_clips(run)
    assert (clip.env_index, clip.step, clip.caption) == (1, fault - 1, "NaN or infinity")
    last = None if key == "pixels" else (1, 0, fault)
    assert read(clip.read())[-2:] == [(1, 0, fault - 1), last]


@pytest.mark.usefixtures("checking")
def test_when_and_a_fault_that_comes_back(run):
    def when(td):
        return (td["next", "who"][:, 0] == 1) & (td["next", "who"][:, 2] >= 3)

    env = PaintedEnv([4], (2,)).append_transform(
        FlightRecorder(run, last=5, when=when, in_keys=["pixels"])
    )
    env.rollout(8, break_when_any_done=False)
    env.close()
    assert [steps(clip.read()) for clip in list_clips(run)] == [[1, 2, 3], [3, 4, 1, 2, 3]]
    assert "who" not in saved(run)["flight_env1_6"]


def test_a_bad_action_in_a_real_env_without_pixels(run):
    actions = iter([0.0, 1.0, math.nan, math.nan])
    env = GymEnv("Pendulum-v1").append_transform(FlightRecorder(run))
    env.rollout(4, lambda td: td.set("action", torch.tensor([next(actions)])))
    assert saved(run)["flight_env0_2"]["action"].nan_to_num(9).flatten().tolist() == [0, 1, 9]
    assert list_clips(run) == []


def test_the_nan_of_an_env_that_resets_itself_is_no_fault(run):
    env = AutoResetEnv(
        PaintedEnv([3], resets_itself=True), Compose(ToTensorImage(), AutoResetTransform())
    )
    data = env.append_transform(FlightRecorder(run)).rollout(7, break_when_any_done=False)
    assert data["next", "pixels"].isnan().any()
    assert not saved(run)


@pytest.mark.usefixtures("checking")
def test_an_exception_saves_the_step_that_raised_it(run):
    class Fragile(PaintedEnv):
        def _step(self, td):
            if self.t == 4:
                raise ArithmeticError("the simulator blew up")
            return super()._step(td)

    recorder = FlightRecorder(run, last=3)
    with pytest.raises(ArithmeticError), recorder:
        Fragile().append_transform(recorder).rollout(
            9, lambda td: td.set("action", td["who"][2] % 2)
        )
    td = saved(run)["flight_env0_4"]
    assert (td["action"].tolist(), td["completed"].tolist()) == ([0, 1, 0], [True, True, False])
    (clip,) = list_clips(run)
    assert (steps(clip.read()), clip.caption) == ([3, 4], "ArithmeticError: the simulator blew up")


def test_save_takes_every_env_and_leaves_out_the_steps_that_it_waited(run):
    with FlightRecorder(run) as recorder:
        assert recorder.save() == []
        env = PaintedEnv([2, 4], (2,)).append_transform(recorder)
        env.rollout(9, break_when_any_done=False, break_when_all_done=True)
        assert [len(load(path)) for path in recorder.save()] == [2, 4]
    assert len(saved(run)) == 2


def test_many_faults_at_once_are_capped(run):
    env = PaintedEnv(batch=(40,), pixels=False).append_transform(
        FlightRecorder(run, when=lambda td: True)
    )
    with pytest.warns(RuntimeWarning, match="39 more"):
        env.rollout(3)
    assert len(saved(run)) == 16


def test_a_failed_save_never_raises_from_a_step_and_is_tried_again(run):
    env = PaintedEnv().append_transform(recorder := FlightRecorder(run, when=lambda td: True))
    (run / "data").touch()
    with pytest.warns(RuntimeWarning, match="Saving failed"):
        env.rollout(3)
    (run / "data").unlink()
    recorder.close()
    assert list(saved(run)) == ["flight_env0_0"]


def test_bad_input(run):
    for options in ({"last": 0}, {"when": True}, {"in_keys": []}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            FlightRecorder(run, **options)
    env = PaintedEnv(batch=(3,)).append_transform(
        FlightRecorder(run, when=lambda td: torch.ones(2))
    )
    with pytest.raises(ValueError, match="one for each env"):
        env.rollout(1)


def test_a_nan_from_a_reset(run):
    env = PaintedEnv().append_transform(ToTensorImage()).append_transform(spoil("pixels", 0, [0]))
    env.append_transform(FlightRecorder(run)).rollout(3)
    assert saved(run)["flight_env0_0"]["pixels"].isnan().all()


def test_a_stray_dtype_an_array_and_a_later_truncation_are_all_kept(run):
    def policy(td):
        td["value"] = torch.tensor(1.5, dtype=torch.float64 if td["who"][2] == 1 else torch.float32)
        return td.set("action", torch.tensor(0)).set_non_tensor("array", np.ones(2))

    env = PaintedEnv().append_transform(recorder := FlightRecorder(run))
    env.append_transform(StepCounter(2)).rollout(3, policy, break_when_any_done=False)
    td = load(recorder.save()[0])
    assert td["value"].tolist() == [1.5] * 3
    assert td["next", "done"].flatten().tolist() == [False, True, False]
    assert td[0]["array"].tolist() == [1, 1]


def test_two_actions_behind_a_transform_that_changes_the_batch(run):
    two = gymnasium.spaces.Box(-1, 1, (2,))
    pendulum = gymnasium.wrappers.TransformAction(
        gymnasium.make("Pendulum-v1"), lambda a: a[:1], two
    )
    env = GymWrapper(pendulum).append_transform(
        BatchSizeTransform(reshape_fn=lambda td: td.unsqueeze(0))
    )
    env = env.append_transform(recorder := FlightRecorder(run, when=lambda td: td["action"] > 9))
    data = env.rollout(3)
    assert torch.equal(load(recorder.save()[0])["action"], data["action"][0])


@pytest.mark.usefixtures("checking")
def test_a_dqn_whose_weights_have_diverged(run):
    env = GymEnv("CartPole-v1").append_transform(FlightRecorder(run))
    policy = QValueActor(net := torch.nn.Linear(4, 2), spec=env.action_spec)
    env.rollout(3, policy)
    net.weight.data.fill_(math.nan)
    with pytest.warns(RuntimeWarning, match="NaN from the policy at step 3"):
        env.rollout(3, policy), env.close()
    (td,) = saved(run).values()
    assert td["action_value"].isnan().all(1).tolist() == [False] * 3 + [True]


@pytest.mark.parametrize(
    ("value", "saves"), [(-math.inf, []), (math.inf, []), (math.nan, ["flight_env1_0"])]
)
def test_an_infinity_beside_the_action_is_no_fault(run, value, saves):
    env = PaintedEnv(batch=(2,)).append_transform(FlightRecorder(run))
    logits = torch.tensor([[0, 0], [0, value]])
    env.rollout(3, lambda td: env.rand_action(td).set(("actor", "logits"), logits))
    env.close()
    assert list(saved(run)) == saves


DIVERGING = """
import sys, hydra, torch
from test.envs import PaintedEnv
from torchrl_video import FlightRecorder

def policy(td):
    logits = torch.zeros(2) / (td["who"][2] < 7)
    return td.set("action", torch.multinomial(logits.softmax(0), 1)[0])

def main(config=None):
    env = PaintedEnv().append_transform(recorder := FlightRecorder("run", last=4))
    {}

{}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("env.rollout(9, policy)", "main()"),
        ("env.rollout(9, policy)", "hydra.main(version_base=None)(main)()"),
        ("try: env.rollout(9, policy)\n    finally: env.close()", "main()"),
        ("with recorder: env.rollout(9, policy)", "main()"),
    ],
    ids=["plain", "hydra", "finally", "with"],
)
def test_an_exception_that_ends_the_program_saves_once(body, call):
    with start_script(DIVERGING.format(body, call), fresh=True, stderr=subprocess.STDOUT) as script:
        output, _ = script.communicate()
    assert (script.returncode, "probability tensor" in output) == (1, True), output
    assert list(saved(Path("run"))) == ["flight_env0_6"]
    (clip,) = list_clips("run")
    assert (steps(clip.read()), clip.caption[:12]) == ([4, 5, 6, 7], "RuntimeError")


@pytest.mark.slow
def test_an_exception_that_was_handled_saves_nothing():
    body = "try: env.rollout(9, policy)\n    except RuntimeError: sys.exit()"
    run_script(DIVERGING.format(body, "main()"), fresh=True)
    assert saved(Path("run")) == {}


@needs_torchrl("0.15")
def test_inside_the_workers_of_a_batched_env_it_says_what_it_cannot_see(run):
    with pytest.warns(UserWarning, match="append it to the batched env"):
        SerialEnv(2, lambda: PaintedEnv().append_transform(FlightRecorder(run)))
