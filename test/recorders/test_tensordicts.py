import shutil

import pytest
import torch
from tensordict import NonTensorData, TensorDict
from torchrl.envs import Compose, EnvCreator, StepCounter, TransformedEnv
from torchrl.record import TensorDictRecorder as TorchRLTensorDictRecorder

from test.envs import PaintedEnv, UnlockedEnv, read, steps
from test.helpers import load, run_script
from torchrl_video import TensorDictRecorder, VideoRecorder, list_clips
from torchrl_video.compat.features import PLAIN_LOAD


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_rows_are_the_next_entries_and_the_action(tmp_path, batch):
    recorder = TensorDictRecorder(tmp_path / "new" / "out", skip=1)
    env = PaintedEnv([3, 4], batch, agents=2).append_transform(recorder)
    data = env.rollout(70, break_when_any_done=False)
    env.transform.dump(step=5)
    rows = load(tmp_path / "new" / "out_tensordict.t")
    expected = torch.stack(data["next"].update(data.select("action")).unbind(-1))
    assert (rows.pop("training_step") == 5).all()
    assert set(rows.keys(True)) == set(expected.keys(True))
    assert (rows == expected).all()
    assert isinstance(recorder, TorchRLTensorDictRecorder)


@pytest.mark.parametrize("skip", [1, 2, 3])
def test_rows_line_up_with_frames(tmp_path, skip):
    rows, video = (
        TensorDictRecorder("out", skip_reset=False, skip=skip),
        VideoRecorder(tmp_path, "t", skip=skip),
    )
    env = TransformedEnv(PaintedEnv([4], in_place=True), Compose(rows, video))
    env.rollout(11, break_when_any_done=False)
    env.close()
    saved = load("out_tensordict.t")
    frames = read(list_clips(tmp_path)[0].read())
    assert list(map(tuple, saved["who"].tolist())) == read(saved["pixels"].movedim(-1, 1)) == frames
    assert not saved["reward"][saved["who"][:, 2] == 0].any()


def test_skip_reset_deletes_no_step_and_no_dump_overwrites():
    env = PaintedEnv().append_transform(recorder := TensorDictRecorder("out"))
    paths = []
    for suffix in (None, None, "../best"):
        env.rollout(8)
        paths += recorder.dump(suffix)
    assert recorder.dump() == []
    assert [path.name for path in paths[:2]] == ["out_tensordict.t", "out_tensordict-1.t"]
    assert paths[2].parent == paths[0].parent
    assert [steps(load(path)["pixels"].movedim(-1, 1)) for path in paths] == [[3, 7]] * 3


@pytest.mark.slow
def test_in_keys_and_non_tensor_entries_open_in_another_process():
    def narrate(td):
        return td.set(("info", "text"), NonTensorData(f"at {td['who'][2]}"))

    recorder = TensorDictRecorder("out", False, 1, in_keys=["action", "reward", ("info", "text")])
    with recorder:
        PaintedEnv().append_transform(narrate).append_transform(recorder).rollout(2)
    source = """
        import sys, tensordict, torch
        rows = torch.load("out_tensordict.t", weights_only=sys.argv[1] == "True")
        print(sorted(rows.keys()), list(rows["info", "text"]), rows["reward"].flatten().tolist())
    """
    assert (
        run_script(source, PLAIN_LOAD.is_present, fresh=True)
        == "['action', 'info', 'reward'] ['at 0', 'at 1', 'at 2'] [0.0, 0.25, 0.0]\n"
    )


def test_an_env_that_drops_its_finished_rows():
    env = UnlockedEnv().append_transform(recorder := TensorDictRecorder("out", skip=1))
    start = env.reset(TensorDict(batch_size=[2]))
    env.rollout(
        9, tensordict=start, auto_reset=False, break_when_any_done=False, break_when_all_done=True
    )
    assert load(recorder.dump()[0])["who"][..., 2].tolist() == [[1, 1], [2, 2], [0, 3]]


def test_a_trial_env_saves_nothing(tmp_path):
    EnvCreator(lambda: PaintedEnv().append_transform(TensorDictRecorder(tmp_path / "out", skip=1)))
    assert not list(tmp_path.iterdir())


def test_a_failed_dump_keeps_the_rows(tmp_path):
    recorder = TensorDictRecorder(tmp_path / "data" / "out", skip=1)
    recorder(TensorDict(x=torch.ones(2, requires_grad=True)))
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "data").touch()
    with pytest.raises(OSError, match="data"):
        recorder.dump()
    (tmp_path / "data").unlink()
    assert load(recorder.dump()[0])["x"].tolist() == [[1, 1]]


@pytest.mark.prompt
def test_bad_input():
    with pytest.raises(ValueError, match="skip"):
        TensorDictRecorder("out", skip=0)
    with pytest.raises(KeyError, match=r"'typo'.*'pixels'"):
        PaintedEnv().append_transform(TensorDictRecorder("out", in_keys=["typo"])).rollout(1)


def test_a_later_truncation_shows_in_the_rows():
    recorder = TensorDictRecorder("out", skip=1, in_keys=[("next", "done")])
    env = TransformedEnv(PaintedEnv(), Compose(recorder, StepCounter(2)))
    env.rollout(5, break_when_any_done=False)
    assert load(recorder.dump()[0])["done"].flatten().tolist() == [0, 1, 0, 1, 0]


def test_a_count_is_not_rounded_by_a_later_fraction(run):
    counts = iter([torch.tensor([2**40 + 1]), torch.tensor([0.5])])
    env = PaintedEnv().append_transform(
        lambda td: td.set("count", next(counts)) if "reward" in td else td
    )
    env = env.append_transform(TensorDictRecorder(run / "rows", skip=1))
    env.rollout(2), env.close()
    assert load(run / "rows_tensordict.t")["count"].flatten().tolist() == [2**40 + 1, 0.5]
