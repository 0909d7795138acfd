"""Wherever the frames, flags and info are, the files are those of the host, and no step waits."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import Transform

from test.devices.pretend import sent
from test.envs import PaintedEnv, paint, read, reward_of
from test.helpers import leftovers
from test.results import results
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    FlightRecorder,
    Recorder,
    RecordVectorVideo,
    TensorDictRecorder,
    VideoRecorder,
    list_clips,
)

pytestmark = pytest.mark.slow

LENGTHS, STEPS, DUMP_AT = np.array([5, 7, 11]), 18, 13
HOST = ("cpu", "cpu", "cpu")
PLACEMENTS = [  # Of the frames, of the flags and rewards, and of the info.
    ("cuda:0", "cuda:0", "cuda:0"),
    ("cuda:0", "cpu", "cpu"),
    ("cpu", "cuda:0", "cpu"),
    ("cpu", "cpu", "cuda:0"),
    ("cuda:1", "cuda:0", "cuda:1"),
    ("cuda:0", "cuda:1", "cpu"),
]
placements = pytest.mark.parametrize("placement", PLACEMENTS, ids=" ".join)

FACTS = {"success_key": "won", "info_keys": {"gap": ("gap", "min")}}
VIDEOS = {
    "grid": {"resize": 2, "center_crop": 40},
    "grid with an overlay": {"overlay": ["return", "gap"]},
    "one env": {"env_indices": [1]},
    "rounds": {"dump_on_done": True},
    "windows": {"step_trigger": 10, "video_length": 5},
    "episodes": {"per_env": True, "skip": 2, "overlay": True},
    "some episodes": {"per_env": True, "env_indices": [2, 0], "episode_trigger": 2},
    "the best": {"per_env": True, "keep": Best(1)},
    "facts": {"per_env": True, "curves": ["gap"], **FACTS},
}
IN_ALL_PLACEMENTS = ("episodes", "facts", "stored episodes", "flight", "rows")
_on_the_host = {}


def cases(kinds):
    """The other kinds of video take the first placement, and one more in turn."""
    return [
        pytest.param(kind, placement, id=f"{kind}-{' '.join(placement)}")
        for turn, kind in enumerate(kinds)
        for number, placement in enumerate(PLACEMENTS)
        if kind in IN_ALL_PLACEMENTS or number in (0, 1 + turn % (len(PLACEMENTS) - 1))
    ]


def compare(gpu, tmp_path, placement, live, case):
    """``live(run, placement)`` records. The host's files are made once for each case."""
    if case not in _on_the_host:
        live(tmp_path / "host", HOST)
        _on_the_host[case] = results(tmp_path / "host")
    live(tmp_path / "run", placement)
    assert results(tmp_path / "run") == _on_the_host[case] != []


class Envs:
    """Three envs, which give NumPy arrays on the host, and tensors elsewhere."""

    def __init__(self, gpu, placement):
        self._devices = list(map(gpu.device, placement))
        self.episode, self.t = np.zeros((2, 3), int)

    def _on(self, which, values):
        device = self._devices[which]
        return values if device.type == "cpu" else sent(torch.from_numpy(values), device)

    def flags(self, values):
        return self._on(1, values)

    def frames(self):
        return self._on(0, paint(np.arange(3), self.episode, self.t).numpy())

    def info(self):
        values = {
            "won": (self.t == 4) & (self.episode % 2 == 0),
            "gap": np.float32(1 / (1 + self.t)),
        }
        return {name: self._on(2, each) for name, each in values.items()}

    def restart(self, mask):
        self.episode, self.t = self.episode + mask, self.t * ~mask

    def advance(self, moved=True):
        self.t = self.t + moved
        reward = np.float32(reward_of(np.arange(3), self.episode, self.t) * moved)
        return self.flags(reward), (self.t >= LENGTHS) & moved


def loop(gpu, placement, mode, reset, step, dump):
    """``step`` gets the frames, reward, flags, info and any final frames."""
    envs, done = Envs(gpu, placement), np.zeros(3, bool)
    reset(envs.frames(), None, envs.info())
    for number in range(STEPS):
        if mode == "next_step":
            envs.restart(done)
        reward, done = envs.advance(~done if mode == "next_step" else True)
        frames, info, final = envs.frames(), envs.info(), None
        if mode != "next_step":
            envs.restart(done)
        if mode.startswith("same_step"):
            frames, final = envs.frames(), frames if mode.endswith("final") and done.any() else None
        flags, first = envs.flags(done), (envs.frames(), envs.flags(done), envs.info())
        with gpu.step(number):
            step(frames, reward, flags, info, final)
            if mode == "disabled":
                reset(*first)
        if number == DUMP_AT:
            dump()


MODES = ["disabled", "next_step", "same_step", "same_step with final"]


@pytest.mark.parametrize("placement", PLACEMENTS[:3], ids=" ".join)
@pytest.mark.parametrize("kind", ["grid with an overlay", "episodes", "the best"])
def test_states_that_are_drawn_later(gpu, tmp_path, kind, placement):
    def live(run, placement):
        options = {"num_envs": 3, "autoreset": "same_step", "render_later": np.fliplr}
        with Recorder(run, "t", **options, **VIDEOS[kind]) as recorder:

            def reset(frames, mask, info):
                recorder.reset(frames, mask, info=info)

            def step(frames, reward, done, info, final):
                recorder.step(frames, reward, done, info=info, final_frames=final)

            loop(gpu, placement, "same_step with final", reset, step, recorder.dump)

    compare(gpu, tmp_path, placement, live, ("later", kind))
    assert gpu.waits == []


@pytest.mark.parametrize(("kind", "placement"), cases(VIDEOS))
def test_a_plain_loop(gpu, tmp_path, kind, placement):
    film_a_loop(gpu, tmp_path, kind, placement, "disabled")


@placements
@pytest.mark.parametrize("mode", MODES[1:])
def test_a_plain_loop_whose_envs_reset_themselves(gpu, tmp_path, placement, mode):
    film_a_loop(gpu, tmp_path, "episodes", placement, mode)


def film_a_loop(gpu, tmp_path, kind, placement, mode):
    def live(run, placement):
        def step(frames, reward, done, info, final):
            recorder.step(frames, reward, done, info=info, final_frames=final)

        def reset(frames, mask, info):
            recorder.reset(frames, mask, info=info)

        options = {"autoreset": mode.split()[0], "lossless": True, **VIDEOS[kind]}
        with Recorder(run, "t", num_envs=3, **options) as recorder:
            loop(gpu, placement, mode, reset, step, recorder.dump)

    compare(gpu, tmp_path, placement, live, ("loop", kind, mode))
    assert gpu.waits == []


@placements
@pytest.mark.parametrize("mode", MODES)
def test_an_episode_writer(gpu, tmp_path, placement, mode):
    def live(run, placement):
        def step(frames, reward, done, info, final):
            writer.step(reward, frames, reward, done, info=info, final_observation=final)

        def reset(frames, mask, info):
            writer.reset(frames, mask, info=info)

        options = {"autoreset": mode.split()[0], "in_keys": [("info", "gap")], **FACTS}
        with EpisodeWriter(run, num_envs=3, **options) as writer:
            loop(gpu, placement, mode, reset, step, writer.dump)

    compare(gpu, tmp_path, placement, live, ("writer", None, mode))
    assert gpu.waits == []


class Placing(Transform):
    """Gives a recorder the entries on their devices, and the env all on the host again."""

    def __init__(self, devices):
        super().__init__()
        self.devices = devices

    def _call(self, td):
        if "gap" not in td:
            t, episode = td["who"][..., 2:], td["who"][..., 1:2]
            td.update({"won": (t == 4) & (episode % 2 == 0), "gap": 1 / (1 + t)})
        for key, value in list(td.items()):
            which = {"pixels": 0, "won": 2, "gap": 2, "who": 2}.get(key, 1)
            td[key] = value.to(self.devices[which])
        return td

    def _reset(self, td, reset_td):
        return self._call(reset_td)


RECORDERS = {
    **{kind: partial(VideoRecorder, tag="t", lossless=True, **VIDEOS[kind]) for kind in VIDEOS},
    "stored episodes": partial(EpisodeRecorder, **FACTS),
    "flight": partial(FlightRecorder, last=4, when=lambda td: td["next", "gap"] == 1 / 8),
    "rows": lambda run: TensorDictRecorder(run / "rows", skip=1),
}


@pytest.mark.filterwarnings("ignore:when.. was true")
@pytest.mark.parametrize(("kind", "placement"), cases(RECORDERS))
def test_a_transform(gpu, tmp_path, placement, kind):
    def live(run, placement):
        env = PaintedEnv(LENGTHS.tolist(), (3,))
        env = env.append_transform(Placing(list(map(gpu.device, placement))))
        env = env.append_transform(recorder := RECORDERS[kind](run))
        td = env.append_transform(Placing(HOST)).reset()
        for number in range(STEPS):
            with gpu.step(number):
                td = env.step_and_maybe_reset(td.set("action", torch.arange(3) % 2))[1]
            if number == DUMP_AT:
                recorder.dump()
        env.close()

    compare(gpu, tmp_path, placement, live, ("transform", kind))
    if kind == "flight":  # It waits only to save a fault.
        assert len({step for step, *_ in gpu.waits}) <= len(list(tmp_path.glob("run/data/*")))
    else:
        assert gpu.waits == []


class VectorEnv(gymnasium.vector.VectorEnv):
    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012
    num_envs, render_mode = 3, "rgb_array"
    single_action_space = single_observation_space = gymnasium.spaces.Discrete(2)
    action_space = observation_space = gymnasium.spaces.MultiDiscrete([2] * 3)

    def __init__(self, envs):
        self.simulator, self.done = envs, np.zeros(3, bool)

    def reset(self, **_):
        return np.zeros(3, int), self.simulator.info()

    def step(self, action):
        (envs := self.simulator).restart(self.done)
        reward, self.done = envs.advance(~self.done)
        return action, reward, envs.flags(self.done), envs.flags(~envs.t > 0), envs.info()

    def render(self):
        return self.simulator.frames()


def wrapped(gpu, run, placement, steps, **options):
    env = RecordVectorVideo(VectorEnv(Envs(gpu, placement)), run, lossless=True, **options)
    env.reset()
    for number in range(steps):
        with gpu.step(number):
            env.step(np.zeros(3, int))
    env.close()


@placements
@pytest.mark.parametrize("per_env", [False, True])
def test_a_vector_wrapper(gpu, tmp_path, placement, per_env):
    host, run = tmp_path / "host", tmp_path / "run"
    wrapped(gpu, host, HOST, STEPS, per_env=per_env)
    wrapped(gpu, run, placement, STEPS, per_env=per_env)
    assert results(run) == results(host) != []


def test_a_vector_wrapper_that_films_nothing_does_not_wait(gpu, run):
    wrapped(gpu, run, PLACEMENTS[0], steps=40)
    assert len(list_clips(run)) == 2  # Env 0's episodes 0 and 1; the next would be 8.
    assert [wait for wait in gpu.waits if wait[0] > 14] == []


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int32, torch.float16, torch.bfloat16])
def test_depth_in_any_dtype(gpu, run, dtype):
    def depth(t):
        return torch.full((2, 16, 16), 20 * t).to(gpu.device("cuda"), dtype)

    options = {"per_env": True, "skip": 2, "value_range": (0, 255), "lossless": True}
    with Recorder(run, "t", num_envs=2, **options) as recorder:
        recorder.reset(depth(0))
        for t in (1, 2, 3, 4):
            done = torch.tensor([False, t == 3]).cuda()
            recorder.step(depth(t), terminated=done)
            recorder.reset(depth(t), done)
    levels = [clip.read()[:, 0, 0, 0].tolist() for clip in list_clips(run)]
    assert levels == [[0, 40, 60], [0, 40, 80], [60, 80]]


def test_final_frames_of_depth(gpu, run):
    first, last = (torch.full((1, 16, 16), n).to(gpu.device("cuda"), torch.uint16) for n in (9, 70))
    options = {"per_env": True, "value_range": (0, 255), "lossless": True}
    with Recorder(run, "t", num_envs=1, autoreset="same_step", **options) as recorder:
        recorder.reset(first)
        recorder.step(first, terminated=torch.tensor([True]).cuda(), final_frames=last)
    assert list_clips(run)[0].read()[:, 0, 0, 0].tolist() == [9, 70]


def frames_on_the_host_and_flags_on_the_device(run, steps):
    envs, options = np.arange(2), {"per_env": True, "skip": 2, "autoreset": "same_step"}
    with Recorder(run, "t", num_envs=2, **options) as recorder:
        recorder.reset(paint(envs, 0, 0).numpy())
        for t in range(1, steps + 1):
            done, final = np.array([False, t == 3]), paint(envs, 0, t).numpy()
            frames = paint(envs, done * 1, t * ~done).numpy()
            recorder.step(frames, None, torch.from_numpy(done).cuda(), final_frames=final)
        recorder.dump()


def test_a_clip_that_a_dump_cuts_ends_on_its_last_frame(gpu, run):
    frames_on_the_host_and_flags_on_the_device(run, steps=3)
    assert sorted(read(clip.read()) for clip in list_clips(run)) == [
        [(env, 0, step) for step in (0, 2, 3)] for env in (0, 1)
    ]


def test_frames_on_the_host_stay_there(gpu, run, monkeypatch):
    def pin_memory(tensor):
        uploaded.append(tensor.ndim)
        return real(tensor)

    uploaded, real = [], torch.Tensor.pin_memory
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    frames_on_the_host_and_flags_on_the_device(run, steps=3)
    assert 4 not in uploaded


def test_a_list_of_scalars_on_the_device(gpu, run):
    def scalars(*values):
        return list(torch.tensor(values).to(gpu.device("cuda")))

    frames = paint(np.arange(2), 0, 0).cuda()
    with Recorder(run, "t", num_envs=2, per_env=True) as recorder:
        recorder.reset(frames)
        recorder.step(frames, [1.5, *scalars(2.5)], scalars(True, True))
    assert [(clip.episode_return, clip.complete) for clip in list_clips(run)] == [
        (1.5, True),
        (2.5, True),
    ]


def test_a_step_after_done_is_refused_as_on_the_host(gpu, run):
    frames, done = paint(np.arange(2), 0, 0).cuda(), torch.tensor([False, True]).cuda()
    recorder = Recorder(run, "t", num_envs=2, per_env=True)
    recorder.reset(frames)

    def go_on():
        for number in range(4):
            with gpu.step(number):
                recorder.step(frames, done.float(), done)

    with pytest.raises(RuntimeError, match=r"The envs \[1\] were done .* no reset"):
        go_on()
    assert gpu.waits == []
    recorder.reset(frames)
    for number in range(4):
        with gpu.step(number):
            recorder.step(frames, done.float(), done & (number == 3))
    recorder.step(frames)
    with pytest.raises(RuntimeError, match="no reset"):
        recorder.close()
    assert not leftovers(run)


@pytest.mark.parametrize("options", [{"skip": 1}, {"step_trigger": lambda step: False}])
def test_a_step_in_a_cuda_graph_is_refused(pretend, run, options):
    (recorder := Recorder(run, "t", **options)).reset(frame := paint(0, 0, 0).cuda())
    pretend.is_capturing = True
    with pytest.raises(RuntimeError, match="CUDA graph"):
        recorder.step(frame)
    pretend.is_capturing = False
    recorder.close()


def test_whole_numbers_in_info_on_a_device_without_doubles(pretend, run):
    number = torch.tensor([3, 4]).to("mps")
    with EpisodeWriter(run, num_envs=2, in_keys=[("info", "count")]) as writer:
        writer.reset(number)
        writer.step(number, number, number * 0.5, number > 0, info={"count": number})
    assert [episode["next", "info", "count"].item() for episode in EpisodeDataset(run)] == [3, 4]


def test_the_last_steps_must_fit_into_the_memory_that_is_free(pretend, run):
    env = PaintedEnv().append_transform(Placing(PLACEMENTS[0]))
    env.append_transform(FlightRecorder(run, last=10**12))
    with pytest.raises(ValueError, match="no room in memory"):
        env.rollout(2)


@pytest.mark.parametrize("placement", PLACEMENTS[:2], ids=" ".join)
@pytest.mark.parametrize("goes_on", [False, True], ids=["noticed at once", "noticed in a step"])
def test_the_last_steps_outlive_the_device(pretend, run, placement, goes_on):
    def fly():
        with FlightRecorder(run, last=5) as recorder:
            env = PaintedEnv(batch=(2,)).append_transform(Placing(placement))
            env = env.append_transform(recorder).append_transform(Placing(HOST))
            td = env.reset()
            for step in range(15):  # The host is ahead all the time.
                if step == 12:
                    pretend.doom()
                td = env.step(env.rand_action(td))["next"]
            pretend.die()
            env.step(env.rand_action(td)) if goes_on else pretend.check_alive()

    with pytest.raises(RuntimeError, match="device-side assert"):
        fly()
    first = 9  # The last row has the input of step 13, which was on the host.
    assert [read(clip.read()) for clip in list_clips(run)] == [
        [(env, 0, step) for step in range(first, 13)] for env in (0, 1)
    ]
    assert len(list(run.glob("data/*.pt"))) == 2
