"""`Recorder` and `EpisodeWriter` in a loop of the user's own."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from test.envs import HEIGHT, PaintedEnv, paint, read, read_tiles, steps
from test.helpers import TensorLogger, start_script, wait_until
from test.loops.envs import MODES, Painted, episodes, expected, run_single, run_vector, vector
from torchrl_video import EpisodeDataset, EpisodeWriter, RecordEpisodes, Recorder, list_clips


def frames(step, count=None):
    return paint(0 if count is None else torch.arange(count), 0, step).numpy()


def test_cameras_that_are_flipped_views_of_reused_memory(run):
    buffer = frames(0)[::-1].copy()
    with Recorder(run, "t", per_env=True, skip=2) as recorder:
        recorder.reset({"front": buffer[::-1], "wrist": {"rgb": buffer[::-1]}})
        for step in range(1, 4):
            buffer[:] = frames(step)[::-1]
            recorder.step({"front": buffer[::-1], "wrist": {"rgb": buffer[::-1]}}, 1)
        buffer[:] = 0
    clips = {clip.tag: steps(clip.read()) for clip in list_clips(run)}
    assert clips == {"t/front": [0, 2, 3], "t/wrist/rgb": [0, 2, 3]}


def test_a_function_is_called_only_for_the_frames_that_are_kept(run):
    calls = []

    def render(indices):
        calls.append((step, indices))
        return frames(step, 3)[indices]

    recorder = Recorder(run, "t", num_envs=3, per_env=True, env_indices=[2, 0], skip=3)
    step = 0
    recorder.reset(render)
    for step in range(1, 5):
        recorder.step(render, terminated=[step == 4, False, False])
    recorder.dump()  # The env may have been reset by now, so this renders nothing.
    assert calls == [(0, [2, 0]), (3, [2, 0]), (4, [0])]
    assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 3, 4], [0, 3]]


@pytest.mark.parametrize("mode", MODES)
def test_a_grid_shows_every_step(mode):
    env, logger = vector([[2], [5]], mode), TensorLogger()
    recorder = Recorder(logger, "t", num_envs=2, autoreset=mode)
    recorder.reset(shown := env.reset()[0])
    shown = [shown]
    for _ in range(4):
        observation, *signals, _ = env.step([0, 0])
        recorder.step(observation, *signals)
        shown.append(observation)
        if mode == "disabled" and (done := signals[1] | signals[2]).any():
            recorder.reset(env.reset(options={"reset_mask": done})[0], done)
    recorder.dump()
    shown = torch.tensor(np.array(shown)).movedim(-1, 2)
    assert read_tiles(logger.videos[0]) == [read(shown[:, 0]), read(shown[:, 1])]


def test_a_plain_video_has_the_last_frame_of_one_episode_and_the_first_of_the_next(run):
    with Recorder(run, "t", num_envs=1, autoreset="same_step") as recorder:
        recorder.reset(paint([0], 0, 0))
        recorder.step(paint([0], 1, 0), None, torch.tensor([True]), final_frames=paint([0], 0, 1))
        recorder.step(paint([0], 1, 1), None, torch.tensor([False]))
    assert read(list_clips(run)[0].read()) == [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1)]


def test_an_env_that_lacks_a_camera_is_refused(run):
    recorder = Recorder(run, "t", num_envs=2, in_keys=["front"])
    with pytest.raises(KeyError, match=r"'front'.*'wrist'"):
        recorder.reset([{"front": frames(0)}, {"wrist": frames(0)}])


def test_an_overlay_shows_what_is_in_info():
    def record(value):
        with Recorder(logger := TensorLogger(), "t", overlay=["return", "value"]) as recorder:
            recorder.reset(frames(0), info={"value": value})
            for step in (1, 2):
                recorder.step(frames(step), 1.0, info={"value": value})
        return logger.videos[0]

    assert record(1.0).shape[2] > HEIGHT
    assert torch.equal(record(1.0), record(np.float32(1)))
    assert not torch.equal(record(1.0), record(2.0))


def test_several_loggers_get_the_step_of_the_next_dump(tmp_path):
    logger = TensorLogger()
    recorder = Recorder([logger, tmp_path / "a", tmp_path / "b"], "t", per_env=True)
    recorder.reset(frames(0))
    recorder.step(frames(1), 1.0, True)
    wait_until(lambda: list_clips(tmp_path / "a"))
    recorder.dump(step=70)
    found = [(c.step, steps(c.read())) for name in "ab" for c in list_clips(tmp_path / name)]
    assert [*found, (logger.calls[0].step, steps(logger.videos[0]))] == [(70, [0, 1])] * 3


@pytest.mark.slow
def test_a_kill_loses_no_frame(run):
    script = """
        import sys, time, numpy
        from torchrl_video import Recorder

        recorder, frame = Recorder(sys.argv[1], "t", per_env=True), numpy.zeros((16, 16, 3), "u1")
        recorder.reset(frame)
        for _ in range(30):
            recorder.step(frame)
        print(flush=True)
        time.sleep(100)
    """
    with start_script(script, run) as process:
        process.stdout.readline()
        process.kill()
    wait_until(lambda: list_clips(run))
    assert len(list_clips(run)[0].read()) == 31


def test_bad_calls_name_their_cause_and_lose_nothing(run):
    recorder = Recorder(run, "t", num_envs=2, per_env=True)
    with pytest.raises(RuntimeError, match="before any reset"):
        recorder.step(frames(0, 2))
    with pytest.raises(ValueError, match=r"\(3, 12, 32, 3\), but num_envs is 2"):
        recorder.reset(frames(0, 3))
    recorder.reset(frames(0, 2))
    for wrong in (frames(1), {"pixels": frames(1, 3)}):
        with pytest.raises(ValueError, match="frames has shape"):
            recorder.step(wrong)
    with pytest.raises(ValueError, match=r"reward has shape \(3,\)"):
        recorder.step(frames(1, 2), np.zeros(3))
    with pytest.raises(ValueError, match="same_step"):
        recorder.step(frames(1, 2), final_frames=frames(1, 2))
    recorder.step(frames(1, 2), [0.25, 0.75], [False, True])
    with pytest.raises(RuntimeError, match=r"envs \[1\] were done.*autoreset"):
        recorder.step(frames(2, 2))
    recorder.close()
    assert episodes(run) == {(1, 0): expected(1, 0, 1)}
    with pytest.raises(ValueError, match="For a batch, pass num_envs"):
        (single := Recorder(run, "t")).reset(frames(0)), single.step(frames(1), np.zeros(2))
    with pytest.raises(ValueError, match="'next_step'"):
        Recorder(run, "t", autoreset=True)


class Sampling(gymnasium.Env):
    observation_space = spaces.Dict(
        box=spaces.Box(-1, 1, (2,), np.float64),
        mission=spaces.Text(8),
        inner=spaces.Dict(count=spaces.Discrete(5), cells=spaces.MultiDiscrete([3, 4])),
        pair=spaces.Tuple([spaces.Text(3), spaces.Text(3)]),
    )
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,)), spaces.Text(4)])

    def __init__(self):
        self.seen, self.actions = [], []

    def reset(self, *, seed=None, options=None):
        self.seen.append(self.observation_space.sample())
        return self.seen[-1], {}

    def step(self, action):
        self.actions.append(action)
        return self.reset()[0], 1, len(self.actions) == 3, False, {}


@pytest.mark.parametrize("mode", [None, *MODES])
def test_every_kind_of_space_is_stored_as_it_was(run, mode):
    inner = Sampling()
    if mode is not None:
        env = gymnasium.vector.SyncVectorEnv([lambda: inner, Sampling], autoreset_mode=MODES[mode])
    env = RecordEpisodes(inner if mode is None else env, run, env_indices=[0])
    env.reset()
    for _ in range(3):
        env.step(env.action_space.sample())
    env.close()
    (episode,) = EpisodeDataset(run)
    for half, seen in ((episode, inner.seen[:3]), (episode["next"], inner.seen[1:4])):
        assert half["box"].tolist() == [each["box"].tolist() for each in seen]
        assert list(half["mission"]) == [each["mission"] for each in seen]
        assert list(half["pair", "1"]) == [each["pair"][1] for each in seen]
        assert half["inner", "count"].tolist() == [each["inner"]["count"] for each in seen]
        assert half["inner", "cells"].tolist() == [each["inner"]["cells"].tolist() for each in seen]
    assert episode["action", "1"].tolist() == [action[1].tolist() for action in inner.actions]
    assert list(episode["action", "2"]) == [action[2] for action in inner.actions]


def test_a_space_without_a_fixed_shape_is_refused(run):
    env = Sampling()
    env.action_space = spaces.Dict(a=spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(TypeError, match="action space has a Sequence"):
        RecordEpisodes(env, run)


def test_info_is_stored_where_it_is_named(run):
    run_single(RecordEpisodes(Painted([3]), run, in_keys=["observation", ("info", "t")]), 3)
    run_vector(RecordEpisodes(vector([[3]], "same_step"), run, in_keys=[("info", "t")]), 3)
    assert [e["next", "info", "t"].tolist() for e in EpisodeDataset(run)] == [[1, 2, 3]] * 2


def test_an_env_without_an_info_entry_does_not_blank_that_of_the_others(run):
    with EpisodeWriter(run, num_envs=2, in_keys=[("info", "s")]) as writer:
        writer.reset(np.zeros(2))
        for info, done in (([{"s": 1}, {"s": 1}], [0, 0]), ([{"s": 5}, {}], [1, 1])):
            writer.step([0, 0], np.zeros(2), [0, 0], done, info=info)
    assert [e["next", "info", "s"].tolist() for e in EpisodeDataset(run)] == [[1, 5], [1, 0]]


@pytest.mark.parametrize("action", [np.array([300, -1]), [0.5, 1.25]])
def test_a_value_outside_its_space_is_stored_as_it_is(run, action):
    (env := Painted([1])).action_space = spaces.Box(0, 255, (2,), np.uint8)
    env = RecordEpisodes(env, run)
    env.reset(), env.step(action), env.close()
    assert EpisodeDataset(run)[0]["action"].tolist() == [list(action)]


def test_extend_joins_no_episodes_that_only_share_an_id(run):
    data = PaintedEnv().rollout(3)
    data["collector", "traj_ids"] = torch.zeros(3)
    with EpisodeWriter(run) as writer:
        writer.extend(data), writer.extend(data)
    assert [len(episode) for episode in EpisodeDataset(run)] == [3, 3]


def test_info_adds_to_what_is_stored_and_may_turn_from_int_to_float(run):
    run_single(RecordEpisodes(gymnasium.make("FrozenLake-v1"), run, in_keys=[("info", "prob")]), 1)
    (episode,) = EpisodeDataset(run)
    assert (episode["observation"].item(), episode["info", "prob"].item()) == (0, 1)
    assert episode["next", "info", "prob"].item() == pytest.approx(1 / 3)


def test_swapped_arguments_are_refused(run):
    (writer := EpisodeWriter(run)).reset(np.zeros(4))
    with pytest.raises(ValueError, match="action first"):
        writer.step(np.ones(4), 1, 1.0, True)


def test_a_lost_last_observation_is_marked_and_never_the_next_episodes(run):
    with EpisodeWriter(run, num_envs=2, autoreset="same_step") as writer:
        writer.reset(np.zeros((2, 1)))
        writer.step([0, 1], np.ones((2, 1)), [1, 1], [True, False])
    episode, _ = EpisodeDataset(run)
    assert episode["next", "observation"].isnan().all()
    assert not episode["next", "has_observation"].any()


@pytest.mark.prompt
@pytest.mark.parametrize("env_ids", [torch.arange(4), [3, 1], np.array([0])], ids=str)
def test_indices_are_not_taken_for_a_mask(run, env_ids):
    frames = np.zeros((4, 16, 16, 3), np.uint8)
    with Recorder(run, "t", num_envs=4, per_env=True) as recorder:
        recorder.reset(frames)
        recorder.step(frames)
        with pytest.raises(ValueError, match="not their indices"):
            recorder.reset(frames, env_ids)
        recorder.reset(frames, torch.tensor([0, 1, 1, 0]))
    assert [clip.episode_length for clip in list_clips(run)] == [1] * 4


@pytest.mark.parametrize("most", [3, 12, 14])
def test_max_frames_where_a_step_gives_several(run, most):
    with Recorder(run, "t", num_envs=4, make_grid=False, max_frames=most) as recorder:
        recorder.reset(frames := np.zeros((4, 16, 16, 3), np.uint8))
        for _ in range(9):
            recorder.step(frames)
    assert [len(clip.read()) for clip in list_clips(run)] == [most]
