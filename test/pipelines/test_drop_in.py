"""Checkpoints, attributes, subclasses and configs that work with TorchRL's classes."""

import copy
import pickle
from functools import partial

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from tensordict.nn import TensorDictModule
from torchrl import record
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler
from torchrl.envs import Compose, ObservationNorm, ParallelEnv, RenameTransform, SerialEnv
from torchrl.record.loggers.csv import CSVLogger as TorchRLCSVLogger

import torchrl_video
from test.envs import PaintedEnv, steps
from test.helpers import ROOT, TensorLogger, load, needs, needs_torchrl
from torchrl_video import (
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    FlightRecorder,
    VideoRecorder,
    list_clips,
)
from torchrl_video.media.seeking import IndexedVideo

# Checkpoints


def normalised(*recorders, loc=0.0):
    norm = ObservationNorm(torch.tensor(loc), 1.0, in_keys=["who"], out_keys=["norm"])
    return PaintedEnv([3]).append_transform(Compose(norm, *recorders))


def through_a_file(state):
    torch.save(state, "state.pt")
    return torch.load("state.pt")


KINDS = {
    "absent": lambda run: [],
    "torchrl": lambda run: [record.VideoRecorder(None, "t")],
    "video": lambda run: [VideoRecorder(run, "t", per_env=True)],
    "episodes": lambda run: [EpisodeRecorder(run)],
}


@pytest.mark.parametrize("loader", KINDS)
@pytest.mark.parametrize("saver", KINDS)
def test_a_checkpoint_loads_whatever_records(run, saver, loader):
    (old := normalised(*KINDS[saver](run), loc=5.0)).rollout(6, break_when_any_done=False)
    (new := normalised(*KINDS[loader](run))).load_state_dict(through_a_file(old.state_dict()))
    assert new.reset()["norm"].tolist() == [5, 5, 5]


def test_a_recorder_that_moves_another_transform_renames_its_entries(run):
    """The manual gives these two as the exceptions."""
    state, norm = normalised().state_dict(), normalised().transform[0].clone
    before = PaintedEnv([3]).append_transform(Compose(VideoRecorder(run, "t"), norm()))
    assert before.state_dict().keys() != state.keys()
    lone = PaintedEnv([3]).append_transform(norm())
    assert set(lone.state_dict()) != set(
        lone.append_transform(VideoRecorder(run, "t")).state_dict()
    )


class Still(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, who):
        return who[..., 0] * 0


def numbers(run):
    stored_clips = []
    EpisodeDataset(run).filter(stored_clips.append)
    return [sorted(clip.episode for clip in clips) for clips in (list_clips(run), stored_clips)]


def recorded(run):
    recorders = Compose(VideoRecorder(run, "t", per_env=True), EpisodeRecorder(run))
    return PaintedEnv([3]).append_transform(recorders)


@pytest.mark.filterwarnings("ignore:A lambda")
@pytest.mark.parametrize(
    "build",
    [
        lambda make: make(),
        lambda make: SerialEnv(1, make),
        pytest.param(
            lambda make: ParallelEnv(1, make, mp_start_method="fork"), marks=pytest.mark.slow
        ),
    ],
)
def test_every_recorder_numbers_on_after_a_resume(run, build):
    state = None
    for _ in range(2):
        env = build(partial(recorded, run))
        if state is not None:
            env.load_state_dict(state)
        env.rollout(6, break_when_any_done=False)
        state = through_a_file(env.state_dict())
        env.close()
    assert numbers(run) == [[0, 1, 2, 3]] * 2


@pytest.mark.parametrize(
    "build",
    [
        Collector,
        pytest.param(lambda make, **o: MultiSyncCollector([make], **o), marks=pytest.mark.slow),
    ],
)
def test_a_collectors_checkpoint_carries_the_numbers(run, build):
    state = None
    for _ in range(2):
        policy = TensorDictModule(Still(), ["who"], ["action"])
        collector = build(partial(recorded, run), policy=policy, frames_per_batch=6)
        if state is not None:
            collector.load_state_dict(state)
        next(iter(collector))
        state = copy.deepcopy(collector.state_dict())
        torchrl_video.dump_recorders(collector)
        collector.shutdown()
    assert all(clip.complete for clip in list_clips(run))
    assert numbers(run) == [[0, 1, 2, 3]] * 2


def test_loading_a_state_in_mid_episode_disturbs_nothing(run):
    """As when an env's normalisation is brought up to date."""
    env = recorded(run)
    last = env.rollout(4, break_when_any_done=False)[-1]
    env.load_state_dict(recorded(run).state_dict())
    env.rollout(5, tensordict=env.step_mdp(last), auto_reset=False, break_when_any_done=False)
    env.close()
    assert numbers(run) == [[0, 1, 2]] * 2
    assert [len(episode) for episode in EpisodeDataset(run)] == [3, 3, 3]


def test_an_evaluations_recorder_takes_nothing_from_that_of_training(run):
    train = normalised(VideoRecorder(None, "train", episode_trigger=1000))
    evaluation = normalised(VideoRecorder(run, "eval", episode_trigger=2))
    for _ in range(4):
        train.rollout(9, break_when_any_done=False)
        evaluation.load_state_dict(train.state_dict())
        evaluation.rollout(3)
    evaluation.close()
    assert [(clip.step, clip.episode) for clip in list_clips(run)] == [(3, 0), (9, 2)]


def test_a_flight_recorder_counts_its_steps_on(run):
    (old := normalised(FlightRecorder(run))).rollout(6, break_when_any_done=False)
    (new := normalised(recorder := FlightRecorder(run))).load_state_dict(old.state_dict())
    new.rollout(2)
    assert [path.name for path in recorder.save()] == ["flight_env0_7.pt"]


@pytest.mark.parametrize("version", [1, 2])
def test_stored_checkpoints_load(run, version):
    env = PaintedEnv([3]).append_transform(VideoRecorder(run, "t", per_env=True))
    v1 = {"counters": torch.tensor([1, 2, 6, 2])}
    env.load_state_dict(v1 if version == 1 else torch.load(ROOT / "test/fixtures/v2/state.pt"))
    env.rollout(3)
    env.close()
    assert [(clip.step, clip.episode) for clip in list_clips(run)] == [(9, 2)]


def test_a_stored_run_with_corrections_and_a_running_episode_opens():
    run = ROOT / "test/fixtures/v2/run"
    clips = list_clips(run)
    assert [(clip.step, clip.episode) for clip in clips] == [(1000, 0), (1000, 1)]
    assert [steps(clip.read()) for clip in clips] == [[0, 1, 2, 3]] * 2
    assert [len(episode) for episode in EpisodeDataset(run)] == [3, 3, 2]


# Attributes

CLASSES = {
    "VideoRecorder": lambda kind: kind(TensorLogger(), "t", center_crop=8, max_frames=9, fps=5),
    "TensorDictRecorder": lambda kind: kind("rows", skip=2, in_keys=["who"]),
    "PixelRenderTransform": lambda kind: kind("image", mode="rgb_array"),
    "CSVLogger": lambda kind: kind("exp", "logs", "pt", 7),
}


@pytest.mark.parametrize("name", CLASSES)
@needs_torchrl("0.14")
@needs("torchvision")
def test_torchrls_attributes_can_be_read(name):
    kind = getattr(record, name)
    theirs, ours = CLASSES[name](kind), CLASSES[name](getattr(torchrl_video, name))
    assert isinstance(ours, kind)
    properties = [key for key, value in vars(kind).items() if isinstance(value, property)]
    for key in (key for key in (*vars(theirs), *properties) if not key.startswith("_")):
        mine, expected = getattr(ours, key), getattr(theirs, key)
        assert mine == expected or key in ("logger", "experiment", "td"), key


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("VideoRecorder", "tag skip center_crop make_grid max_frames dump_on_done video_kwargs"),
        ("VideoRecorder", "iter count obs in_keys out_keys"),
        ("TensorDictRecorder", "iter out_file_base td skip_reset skip count in_keys"),
        ("PixelRenderTransform", "out_keys on_demand"),
        ("CSVLogger", "exp_name log_dir"),
    ],
)
def test_setting_what_would_be_ignored_raises(name, keys):
    ours = CLASSES[name](getattr(torchrl_video, name))
    for key in keys.split():
        with pytest.raises(AttributeError, match=f"{key} cannot be set"):
            setattr(ours, key, ["other"])


def test_a_logger_can_be_set(run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(None, "t", skip=1))
    env.reset()
    recorder.logger = logger = TensorLogger()
    env.rollout(3)
    with pytest.raises(RuntimeError, match="dump"):
        recorder.logger = run
    recorder.dump()
    assert recorder.logger is logger
    recorder.logger = run
    env.rollout(2)
    env.close()
    assert [steps(video) for video in logger.videos] == [[0, 1, 2, 3]]
    assert [(clip.step, steps(clip.read())) for clip in list_clips(run)] == [(1, [0, 1, 2])]
    assert pickle.loads(pickle.dumps(VideoRecorder(run, "t"))).logger == run


def test_a_csv_loggers_format_can_be_set(run):
    logger = CSVLogger(run.name, run.parent)
    logger.video_format, logger.video_fps = "mp4", 5
    logger.log_video("v", torch.zeros(1, 2, 3, 16, 16, dtype=torch.uint8))
    assert [(clip.path.suffix, clip.fps) for clip in list_clips(run)] == [(".mp4", 5)]
    assert isinstance(logger, TorchRLCSVLogger)


def test_rows_and_frames_can_be_stacked(run):
    rows = torchrl_video.TensorDictRecorder(run, skip=1)
    PaintedEnv().append_transform(Compose(video := VideoRecorder(None, "t", skip=1), rows)).rollout(
        3
    )
    assert steps(torch.stack(video.obs if torch.__version__ >= "2.9" else [*video.obs])) == [
        0,
        1,
        2,
        3,
    ]
    assert torch.stack(rows.td)["who"][:, 2].tolist() == [1, 2, 3]


def test_an_owner_with_only_a_client_is_a_logger():
    class Owner:
        def client(self):
            return logger

    logger = TensorLogger()
    PaintedEnv().append_transform(recorder := VideoRecorder(Owner(), "t", skip=1)).rollout(2)
    recorder.dump()
    assert steps(logger.videos[0]) == [0, 1, 2]


@pytest.mark.parametrize(
    ("method", "options"),
    [("_apply_transform", {}), ("_call", {}), ("dump", {"dump_on_done": True})],
)
def test_a_subclass_is_told_what_will_not_be_called(method, options):
    with pytest.warns(UserWarning, match=f"Mine.{method} is not called"):
        type("Mine", (VideoRecorder,), {method: lambda self, value: value})(None, "t", **options)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_subclass_may_override_dump():
    class Mine(VideoRecorder):
        def dump(self, suffix=None, step=None):
            return super().dump("mine", step)

    (env := PaintedEnv().append_transform(Mine(logger := TensorLogger(), "t"))).rollout(3)
    torchrl_video.dump_recorders(env, split=False)
    assert logger.calls[0].name == "t_mine"


# Configs


@pytest.mark.parametrize("convert", ["none", "partial", "all"])
def test_every_argument_takes_what_hydra_gives(run, convert):
    config = OmegaConf.create(f"""
        - _target_: torchrl_video.PixelRenderTransform
          out_keys: [[camera, rendered]]
        - _target_: torchrl_video.VideoRecorder
          logger: {run}
          tag: t
          in_keys: [[camera, rgb]]
          out_keys: [[camera, copy]]
          value_range: [0, 255]
          resize: [24, 64]
          env_indices: [1]
          per_env: true
          overlay: [step, [next, who]]
          keep: {{_target_: torchrl_video.Best, k: 1}}
          options: {{crf: 18}}
        - _target_: torchrl_video.VideoRecorder
          logger: {{_target_: torchrl_video.CSVLogger, exp_name: csv, log_dir: {run}}}
          tag: t
          in_keys: [[camera, rendered]]
          overlay: []
          episode_trigger: 2
        - {{_target_: torchrl_video.EpisodeRecorder, directory: {run}, in_keys: [[camera, rgb]]}}
        - {{_target_: torchrl_video.FlightRecorder, directory: {run}, in_keys: [[camera, rgb]]}}
        - _target_: torchrl_video.TensorDictRecorder
          out_file_base: {run}/rows
          skip: 1
          in_keys: [[camera, rgb]]
    """)
    stack = [instantiate(part, _convert_=convert) for part in config]
    rename = RenameTransform(["pixels"], [("camera", "rgb")])
    (env := PaintedEnv([3], (2,)).append_transform(Compose(rename, *stack))).rollout(3)
    env.close()
    assert [(clip.env_index, clip.num_frames) for clip in list_clips(run)] == [(1, 4)]
    assert len(list_clips(run / "csv")) == 1
    file = EpisodeDataset(run).write_video(0, run / "a.mp4", key=config[1].in_keys[0])
    assert steps(torchrl_video.read_video(file)) == [0, 1, 2, 3]
    assert load(run / "rows_tensordict.t")["camera", "rgb"].shape[:2] == (3, 2)


# Replay buffers


@pytest.fixture(params=[0, 2], ids=["one agent", "two agents"])
def rollout(run, request):
    env = PaintedEnv([4], agents=request.param).append_transform(EpisodeRecorder(run))
    env.rollout(12, break_when_any_done=False)
    env.close()
    return torch.cat(list(EpisodeDataset(run)))


def test_a_whole_storage_can_be_copied(run, rollout):
    storage = EpisodeDataset(run).storage()
    (buffer := ReplayBuffer(storage=LazyTensorStorage(20))).extend(storage[:])
    copies = [buffer[:], storage[:], storage[:].clone(), pickle.loads(pickle.dumps(storage[:]))]
    for key, expected in rollout.items(True, True):
        assert all(torch.equal(copied[key], expected) for copied in copies), key
        assert torch.equal(storage[:][torch.tensor([9, 2])][key], expected[[9, 2]])
    assert storage[:]["who"].numpy().tolist() == rollout["who"].tolist()


def test_a_sampler_decodes_only_what_it_samples(run, rollout, monkeypatch):
    storage = EpisodeDataset(run).storage()
    buffer = ReplayBuffer(storage=storage, sampler=SliceSampler(slice_len=2), batch_size=2)
    buffer.sample()
    decoded, read = [], IndexedVideo.read
    monkeypatch.setattr(IndexedVideo, "read", lambda v, at: decoded.extend(at) or read(v, at))
    buffer.sample()
    assert storage[:]["next", "who"].sum() == rollout["next", "who"].sum()
    assert len(decoded) == 3
