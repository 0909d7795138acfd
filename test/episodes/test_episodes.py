"""What an EpisodeRecorder stores is what the rollout held."""

import json
import math
import random
import shutil
import signal

import pytest
import torch
from tensordict import NonTensorData, TensorDict, is_leaf_nontensor
from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer, SliceSampler, TensorDictReplayBuffer, Unbounded
from torchrl.envs import (
    CatTensors,
    FrameSkipTransform,
    GymEnv,
    ObservationNorm,
    ParallelEnv,
    RenameTransform,
    StepCounter,
    ToTensorImage,
    Transform,
)

from test.envs import PaintedEnv, UnlockedEnv, native, read, steps
from test.helpers import (
    ROOT,
    has,
    leftovers,
    load,
    mean_error,
    start_script,
    wait_until,
)
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeRecorder,
    FlightRecorder,
    VideoRecorder,
    dump_recorders,
    list_clips,
    read_video,
)
from torchrl_video.arrays import host

IMAGES = [
    (9, 13, 3),
    (3, 11, 8),
    (15, 9),
    (1, 8, 9),
    (9, 8, 1),
    (8, 9, 4),
    (4, 9, 10),
    (2, 8, 9, 3),
    (2, 3, 9, 8),
]
DTYPES = [
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int16,
    torch.uint8,
]


def random_bits(shape, dtype):
    """Any bit pattern, NaN payloads included."""
    count = math.prod(shape) * dtype.itemsize
    return torch.randint(256, (count,), dtype=torch.uint8).view(dtype).view(shape)


class Extras(Transform):
    def __init__(self, entries):
        super().__init__()
        self.entries = entries

    def _reset(self, td, reset_td):
        return self._call(reset_td)

    def _call(self, td):
        for key, (shape, dtype) in self.entries.items():
            td[key] = random_bits((*td.batch_size, *shape), dtype)
        return td

    def transform_observation_spec(self, spec):
        for key, (shape, dtype) in self.entries.items():
            spec[key] = Unbounded((*spec.shape, *shape), dtype=dtype)
        return spec


def policy(td):
    td["action"] = torch.randint(2, td.batch_size)
    return td.set(("policy", "logits"), torch.randn(*td.batch_size, 2))


def assert_same_bits(loaded, expected):
    assert set(loaded.keys(True)) == set(expected.keys(True))
    for key, value in expected.items(True):
        other = loaded.get(key)
        assert other.shape == value.shape, key
        if isinstance(value, torch.Tensor):
            assert other.dtype == value.dtype, key
            bits = (
                torch.empty(v.numel(), dtype=v.dtype).copy_(v.flatten()).view(torch.uint8)
                for v in (other, value)
            )
            assert torch.equal(*bits), key


def split(data, done_key=("next", "done")):
    """The episodes in a rollout, by env and number."""
    found = {}
    for env, row in enumerate(data.reshape(-1, data.shape[-1])):
        ends = (row[done_key].flatten(1).all(1).nonzero().flatten() + 1).tolist()
        for number, (a, b) in enumerate(zip([0, *ends], [*ends, len(row)], strict=True)):
            if a < b:
                found[env, number] = row[a:b]
    return found


def clips_of(dataset):
    clips = []
    dataset.filter(clips.append)
    return clips


@pytest.mark.parametrize("seed", range(50))
def test_what_is_loaded_equals_the_rollout_bit_for_bit(run, monkeypatch, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    if rng.random() < 0.3:  # As on an accelerator.
        monkeypatch.setattr(host, "is_on_host", lambda frames: False)
    batch = rng.choice([(), (3,), (2, 2)])
    lengths = [[rng.randint(1, 6) for _ in range(3)] for _ in range(math.prod(batch))]
    style = rng.choice(["stale", "zero", "agents", "blank", "native"])
    options = {
        "zero": {"others": "zero"},
        "agents": {"agents": 2},
        "blank": {"resets_itself": True, "auto_reset": True},
        "native": {"resets_itself": True},
    }
    env = PaintedEnv(lengths, batch, **options.get(style, {}))
    env = native(env) if style == "native" else env
    entries = {
        ("cameras", f"c{n}"): (shape, torch.uint8) for n, shape in enumerate(rng.sample(IMAGES, 2))
    }
    entries |= {
        f"x{n}": (rng.choice([(1,), (5,), (2, 3)]), d) for n, d in enumerate(rng.sample(DTYPES, 3))
    }
    env = env.append_transform(Extras(entries))
    if style in ("stale", "zero") and rng.random() < 0.5:
        env.append_transform(StepCounter(4))
    watched = [math.prod(batch) - 1] if rng.random() < 0.3 else None
    env.append_transform(recorder := EpisodeRecorder(run, env_indices=watched))

    data = env.rollout(rng.randint(7, 14), policy, break_when_any_done=False)
    recorder.dump()

    done_key = ("next", "agents", "done") if style == "agents" else ("next", "done")
    expected = {k: v for k, v in split(data, done_key).items() if not watched or k[0] in watched}
    dataset = EpisodeDataset(run)
    assert sorted((c.env_index, c.episode) for c in clips_of(dataset)) == sorted(expected)
    for index, clip in enumerate(clips_of(dataset)):
        episode, loaded = expected[clip.env_index, clip.episode], dataset[index]
        assert (clip.episode_length, clip.complete) == (len(episode), episode[done_key][-1].all())
        assert loaded.names == ["time"]
        assert len(list((run / "episodes").glob("[!.]*/*.mp4"))) == 3 * len(dataset)
        if style in ("blank", "native") and clip.complete:
            known = loaded["next"].pop("has_observation").flatten().tolist()
            assert known == [True] * (len(episode) - 1) + [False]
        is_last = (clip.env_index, clip.episode + 1) not in expected
        if style == "native" and is_last and clip.complete:
            # A rollout's last step leaves the next episode's observation in. We never do.
            loaded, episode = loaded[:-1], episode[:-1]
        if style == "agents" and clip.episode:
            # When only groups are reset, a rollout keeps the old root. We store what the env gave.
            assert loaded["who"][0].tolist() == [clip.env_index, clip.episode, 0]
            loaded, episode = loaded[1:], episode[1:]
        assert_same_bits(loaded, episode)
    env.close()
    assert not leftovers(run)


def record(run, env, length, **options):
    env = env.append_transform(EpisodeRecorder(run, **options))
    data = env.rollout(length, policy, break_when_any_done=False)
    env.close()
    return data, EpisodeDataset(run)


def test_a_real_env(run):
    env = GymEnv("CartPole-v1", from_pixels=True, pixels_only=False).append_transform(
        EpisodeRecorder(run)
    )
    data = env.rollout(200)
    env.close()
    assert_same_bits(EpisodeDataset(run)[0], data)
    assert sum(path.stat().st_size for path in run.rglob("*.*")) < data["pixels"].numel() / 100


def test_slices_across_keyframes(run):
    data, dataset = record(run, PaintedEnv([200]), 200)
    for part in (
        slice(60, 70),
        slice(128, 129),
        slice(-3, None),
        slice(5, 190, 37),
        slice(4, 4),
        199,
        -200,
    ):
        assert_same_bits(dataset[-1, part], data[part])
    for index, error in [(1, IndexError), ((0, 200), IndexError), ("a", TypeError)]:
        with pytest.raises(error, match=r"(?i)episode"):
            dataset[index]


def test_an_env_that_reuses_its_buffer_and_a_later_transform(run):
    env = PaintedEnv([3], in_place=True).append_transform(EpisodeRecorder(run))
    env.append_transform(ToTensorImage()).rollout(6, break_when_any_done=False)
    env.close()
    episode = EpisodeDataset(run)[1]
    assert read(episode["pixels"].movedim(-1, 1)) == [(0, 1, step) for step in range(3)]
    assert steps(episode["next", "pixels"].movedim(-1, 1)) == [1, 2, 3]


def test_a_collectors_truncation_is_stored(run):
    env = PaintedEnv([9]).append_transform(EpisodeRecorder(run))
    collector = Collector(
        env, policy, frames_per_batch=4, total_frames=8, max_frames_per_traj=3, trust_policy=True
    )
    data = torch.cat([batch.clone() for batch in collector])
    collector.shutdown()
    dataset = EpisodeDataset(run)
    assert [clip.complete for clip in clips_of(dataset)] == [True, True, False]
    keys = [("next", name) for name in ("done", "truncated", "terminated", "pixels")]
    assert_same_bits(dataset[1].select("action", *keys), data[3:6].select("action", *keys))


def test_an_env_that_drops_its_finished_rows(run):
    env = UnlockedEnv().append_transform(EpisodeRecorder(run))
    start = env.reset(TensorDict(batch_size=[3]))
    env.rollout(
        9,
        policy,
        tensordict=start,
        auto_reset=False,
        break_when_any_done=False,
        break_when_all_done=True,
    )
    env.close()
    found = [episode["who"].tolist() for episode in EpisodeDataset(run)]
    assert found == [[[i, 0, step] for step in range(2 + i)] for i in range(3)]


def test_a_close_splits_an_episode(run):
    env = PaintedEnv([6]).append_transform(recorder := EpisodeRecorder(run))
    head = env.rollout(2)
    recorder.close()
    tail = env.rollout(9, tensordict=env.step_mdp(head[-1]), auto_reset=False)
    recorder.flush()
    dataset = EpisodeDataset(run)
    assert [clip.complete for clip in clips_of(dataset)] == [False, False]
    assert_same_bits(dataset[0], head)
    assert_same_bits(dataset[1], tail)


def test_choosing_what_is_stored(tmp_path):
    for name, options, numbers in [
        ("trigger", {"episode_trigger": 2}, [0, 2, 4]),
        ("best", {"keep": Best(2)}, [2, 4]),
        ("predicate", {"keep": lambda clip: clip.episode == 3, "in_keys": ["who"]}, [3]),
    ]:
        _, dataset = record(tmp_path / name, PaintedEnv([2]), 10, **options)
        assert [episode["who"][0, 1] for episode in dataset] == numbers
    assert set(dataset[0].keys()) == {"who", "action", "done", "terminated", "next"}
    assert not leftovers(tmp_path)
    with pytest.raises(KeyError, match=r"in_keys has.*typo"):
        record(tmp_path / "typo", PaintedEnv(), 1, in_keys=["typo"])


def test_text_is_kept_and_other_objects_are_named(run):
    def talk(td):
        td = policy(td).set("thought", NonTensorData(f"step {td['who'][2]}"))
        return td.set("thing", NonTensorData(object()))

    env = PaintedEnv([3]).append_transform(EpisodeRecorder(run))
    with pytest.warns(UserWarning, match="thing.*JSON"):
        env.rollout(3, talk)
    env.close()
    assert list(EpisodeDataset(run)[0, 1:]["thought"]) == ["step 1", "step 2"]
    assert "thought" in set(
        EpisodeDataset(run).storage().get([2, 0]).keys(is_leaf=is_leaf_nontensor)
    )


def test_workers_share_a_folder(run):
    def make(index):
        return PaintedEnv([3], first_id=index).append_transform(EpisodeRecorder(run))

    env = ParallelEnv(2, [lambda i=i: make(i) for i in range(2)], mp_start_method="fork")
    env.rollout(8, break_when_any_done=False)
    dump_recorders(env)
    dataset = EpisodeDataset(run)
    env.close()
    assert sorted(e["who"][0].tolist() for e in dataset) == [
        [i, n, 0] for i in range(2) for n in range(3)
    ]
    if has("torchrl.collectors:Evaluator"):  # Workers have had numbers for as long.
        assert len(dataset.filter(lambda e: e.source.worker == 1 and e.episode_length == 3)) == 2


@pytest.mark.slow
def test_a_kill_leaves_the_episodes_and_nothing_else(run):
    source = """
        import sys, time
        from test.envs import PaintedEnv
        from torchrl_video import EpisodeRecorder

        env = PaintedEnv([4]).append_transform(recorder := EpisodeRecorder(sys.argv[1]))
        env.rollout(11, break_when_any_done=False)
        recorder.flush()
        print("recorded", flush=True)
        time.sleep(100)
    """
    with start_script(source, run) as trainer:
        trainer.stdout.readline()
        trainer.send_signal(signal.SIGKILL)
    wait_until(lambda: not leftovers(run))
    assert [len(episode) for episode in EpisodeDataset(run)] == [4, 4, 3]


@pytest.mark.parametrize("kind", [ReplayBuffer, TensorDictReplayBuffer])
@pytest.mark.parametrize(
    "sampling", [None, {}, {"traj_key": "episode"}, {"end_key": ("next", "done")}]
)
def test_a_replay_buffer_samples_true_steps(run, kind, sampling):
    _, dataset = record(run, PaintedEnv([[70, 6], 30], (2,)), 100)
    sampler = None if sampling is None else SliceSampler(slice_len=5, **sampling)
    buffer = kind(storage=dataset.storage(episode_key="episode"), sampler=sampler, batch_size=40)
    assert len(buffer) == 200
    torch.manual_seed(0)
    batch = buffer.sample()
    for prefix in ((), ("next",)):
        who = list(map(tuple, batch[(*prefix, "who")].tolist()))
        assert read(batch[(*prefix, "pixels")].movedim(-1, 1)) == who
    assert len(batch["episode"].unique()) > 1
    if sampling is not None:
        assert (batch["who"].view(8, 5, 3).diff(dim=1) == torch.tensor([0, 0, 1])).all()
    with pytest.raises(RuntimeError, match="read-only"):
        buffer.extend(batch)


def test_storage_joins_episodes_with_different_entries(run):
    record(run, PaintedEnv([2]), 2)
    _, dataset = record(run, PaintedEnv([2]).append_transform(StepCounter()), 2)
    assert dataset.storage().get(torch.tensor([3, 1, 2]))["step_count"].flatten().tolist() == [
        1,
        0,
        0,
    ]


def test_an_episode_becomes_a_video(run, tmp_path):
    _, dataset = record(run, PaintedEnv([4]), 4)
    assert steps(read_video(dataset.write_video(0, tmp_path / "a.gif", key="pixels"))) == [
        0,
        1,
        2,
        3,
        4,
    ]
    with pytest.raises(KeyError, match="pixels"):
        dataset.write_video(0, tmp_path / "a.mp4", key="who")
    with pytest.raises(FileNotFoundError, match="no stored episodes"):
        EpisodeDataset(tmp_path)


@pytest.mark.parametrize("name", ["episode.json", "rows.bin", "images-0.mp4"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted"])
def test_damage_names_the_file_and_spares_the_other_episodes(run, name, damage):
    data, _ = record(run, PaintedEnv([3]), 9)
    path = sorted((run / "episodes").iterdir())[1] / name
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF if damage == "flipped" else 0
    path.write_bytes(content[:-9] if damage == "cut" else content)
    if damage == "deleted":
        path.unlink()
    dataset = EpisodeDataset(run)
    with pytest.raises(ValueError, match="damaged") as raised:
        dataset[1]
    assert str(path) in str(raised.value)
    assert_same_bits(dataset[2], data[6:])
    if name == "episode.json" or damage != "flipped":
        with pytest.warns(UserWarning, match="left out"):
            assert len(dataset.storage()) == 6


def test_a_newer_format_is_refused(run):
    record(run, PaintedEnv([3]), 3)
    (path,) = run.rglob("episode.json")
    path.write_text(json.dumps({"version": 4}))
    with pytest.raises(RuntimeError, match=r"episode\.json has format version 4.*Upgrade"):
        EpisodeDataset(run)


def test_the_version_1_fixtures_open(tmp_path):
    """These files are never written again: every later release must read them."""
    folder = shutil.copytree(ROOT / "test" / "fixtures" / "v1", tmp_path / "v1")
    dataset = EpisodeDataset(folder / "dataset")
    expected = PaintedEnv([3]).rollout(
        5, lambda td: td.set("action", torch.tensor(1)), break_when_any_done=False
    )
    assert_same_bits(dataset[0], expected[:3])
    assert_same_bits(dataset[1], expected[3:])
    assert [(c.complete, c.episode_return) for c in clips_of(dataset)] == [(True, 0), (False, 4.25)]

    first, second, tensor = list_clips(folder / "run")
    assert (first.tag, first.step, first.caption, first.episode_length) == ("eval", 0, "fixture", 3)
    assert (steps(first.read()), first.rewards().tolist()) == ([0, 1, 2, 3], [0, 0.25, 0, -0.25])
    assert (second.complete, read(second.read())[0]) == (False, (0, 1, 0))
    assert mean_error(tensor.read(), expected["pixels"][:2].movedim(-1, 1)) == 0


LATER = {
    "norm": lambda: ObservationNorm(5.0, 10.0, in_keys=["who"]),
    "cat": lambda: CatTensors(["who"], "vec"),
    "rename": lambda: RenameTransform(["who"], ["vec"]),
    "function": lambda: lambda td: td.set("who", td["who"] * 0),
    "counter": lambda: StepCounter(50),
    "skip": lambda: FrameSkipTransform(4),
}


@pytest.mark.parametrize("later", LATER)
@pytest.mark.parametrize("kind", [EpisodeRecorder, FlightRecorder])
def test_both_halves_are_as_the_recorder_saw_them(run, kind, later):
    env = PaintedEnv([8]).append_transform(recorder := kind(run)).append_transform(LATER[later]())
    env.rollout(20, policy)
    if kind is FlightRecorder:
        stored = load(*recorder.save())
    else:
        env.close()
        (stored,) = EpisodeDataset(run)
    assert stored["who"][:, 2].tolist() == steps(stored["pixels"].movedim(-1, 1)) == [*range(8)]
    assert stored["next", "who"][:, 2].tolist() == [*range(1, 9)]
    assert set(stored.keys()) == {"who", "pixels", "done", "terminated", "action", "policy", "next"}


def test_an_env_that_resets_itself_and_is_truncated_goes_on(run):
    env = PaintedEnv([50], resets_itself=True, auto_reset=True).append_transform(StepCounter(3))
    env.append_transform(VideoRecorder(run, "t", skip=1, per_env=True))
    _, dataset = record(run, env, 6)
    assert [episode["who"][:, 2].tolist() for episode in dataset] == [[0, 1, 2], [3, 4, 5]]
    assert [clip.episode_length for clip in list_clips(run)] == [3, 3]


def test_storage_takes_masks_keeps_a_users_episode_entry_and_checkpoints(run, tmp_path):
    env = PaintedEnv([30]).append_transform(StepCounter(step_count_key="episode"))
    buffer = ReplayBuffer(storage=record(run, env, 30)[1].storage())
    assert buffer[torch.arange(30) % 20 == 5]["episode"].flatten().tolist() == [5, 25]
    buffer.dumps(tmp_path / "checkpoint")
    buffer.loads(tmp_path / "checkpoint")
    assert len(buffer) == 30
