"""Which runs are seeds of one setting, and sweeps with a bad file."""

import json

import pytest

from test.helpers import record_run
from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.gallery.page import render
from torchrl_video.runs.settings import label_runs


def settings(folders):
    return len({label.setting for label in label_runs(folders)})


def job(folder, text):
    (folder / ".hydra").mkdir(parents=True)
    (folder / ".hydra/overrides.yaml").write_text(text)
    return folder


@pytest.mark.parametrize(
    "names",
    [
        "model=s4 model=s5",
        "model_s4 model_s5",
        "model=s1 model=s2",
        "lr_1e-1 lr_1e-2",
        "lr=1e-1 lr=1e-2",
        "batch_size/64 batch_size/256",
        "ppo/64 ppo/256",
        "ppo__64 ppo__256",
        "n_layers/1 n_layers/2",
        "depth_1 depth_2",
        "action_rep2 action_rep4",
        "trial_0 trial_1",
        "steps_1000000000 steps_1500000000",
        "ppo/sac sac/ppo",
        "wandb/run-20250301_100000-abcd1234/files wandb/run-20250302_100000-abcd1235/files",
    ],
)
def test_settings_are_not_seeds(tmp_path, names):
    assert settings([tmp_path / name for name in names.split()]) == 2


@pytest.mark.parametrize(
    "names",
    [
        "model=s4,seed=1 model=s4,seed=7 model=s5,seed=1",
        "lr_1e-1/0 lr_1e-1/1 lr_1e-2/0",
        "batch_size/64/seed_3 batch_size/64/seed_42 batch_size/256/seed_3",
        "a/seed/3 a/seed/42 b/seed/3",
        "Pong__ppo__7__1700000001 Pong__ppo__42__1700000002 Pong__dqn__7__1700000003",
    ],
)
def test_the_seeds_of_such_settings_are(tmp_path, names):
    first, second, third = label_runs([tmp_path / name for name in names.split()])
    assert first.setting == second.setting != third.setting


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ("model=s4 model=s5", 2),
        ("run=1 run=2", 2),
        ("name=seed1 name=seed2", 2),
        ("seed=3 seed=42", 1),
        ("+env.seed=3 +env.seed=42", 1),
    ],
)
def test_overrides_decide_in_hydras_folders(tmp_path, values, count):
    jobs = [job(tmp_path / str(n), f"- {word}") for n, word in enumerate(values.split(), 5)]
    assert settings([folder / "logs" for folder in jobs]) == count


def test_the_sweeps_of_two_programs_are_not_one_setting(tmp_path):
    assert settings([job(tmp_path / f"{x}/0", f"- seed={n}") for n, x in enumerate("ab")]) == 2


@pytest.mark.parametrize("text", ["[" * 600, "- [a", "7", "a: b", "- [1, 2]", "\0"], ids=len)
def test_a_bad_overrides_file_is_named_and_its_run_stands_alone(cli, tmp_path, text):
    for number, own in enumerate(["- seed=0", "- seed=1", text]):
        (job(tmp_path / str(number), own) / "videos").mkdir()
    assert "2/.hydra/overrides.yaml" in cli("gallery", tmp_path).err
    first, second, third = (run["setting"] for run in Catalogue([tmp_path]).data()["runs"])
    assert first == second != third


ABSURD = [2**63 - 1, -(2**63) + 1, 10**400, float("nan"), "\ud800", []]


@pytest.mark.slow
@pytest.mark.parametrize("has_ledger", [True, False])
def test_no_line_of_an_index_costs_the_other_clips(run, cli, has_ledger):
    clips = record_run(run, steps=[0, 5])
    for ledger in [] if has_ledger else run.glob("ledgers/*"):
        ledger.unlink()
    (index,) = run.glob("index/*.jsonl")
    *lines, last = index.read_text().splitlines()
    entry, failures = json.loads(last), []
    changes = [{name: value} for name in {*entry, "original", "curves"} for value in ABSURD]
    for value in ABSURD:
        changes += [{"info": {"a": value}}, {"info": {"a": {"float": value}}}]
        changes += [{"rewards": [0, value]}, {"curves": {"a": [value, value, 1]}}]
        changes += [{"source": {"host": "a", "rank": value}}]
    changes += [{"file": name} for name in (f"videos/{'a' * 5000}.mp4", "a/" * 3000 + "a.mp4")]
    for change in changes:
        index.write_text("\n".join([*lines, json.dumps(entry | change), ""]))
        try:
            data = Catalogue([run], run).data()
            json.dumps(data, allow_nan=False)
            render(data)
            assert {f"videos/{c.path.name}" for c in clips[:-1]} <= {
                c["file"] for c in data["clips"]
            }
            cli("ls", run)
        except Exception as error:
            failures.append(f"{change!r:.60}: {error!r:.100}")
    assert not failures, "\n".join(failures)
