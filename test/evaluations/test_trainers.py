"""A summary says what the trainer itself says."""

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import GymEnv, ParallelEnv, SerialEnv

import torchrl_video
from test.envs import PaintedEnv
from test.helpers import needs, needs_torchrl
from test.loops.envs import Painted, makers
from torchrl_video import (
    Best,
    Mean,
    Recorder,
    RecordVectorVideo,
    RecordVideo,
    VideoRecorder,
    list_clips,
    list_episodes,
    summarize,
)

LENGTHS = [[3, 9, 2], [11, 4], [6]]


def numbers(row):
    return row["episodes"], pytest.approx(row["return_mean"]), pytest.approx(row["length_mean"])


def evaluate(env, steps, **options):
    from torchrl.collectors import Evaluator

    evaluator = Evaluator(env, env.rand_action, max_steps=10, **options)
    said = [evaluator.evaluate(step=step) for step in steps]
    evaluator.shutdown()
    return said


@needs_torchrl("0.15")
@pytest.mark.parametrize("keep", [None, Best(1)])
@pytest.mark.parametrize(("batch", "count"), [((), 3), ((3,), 3), ((3,), 6)])
def test_torchrls_evaluator(run, batch, count, keep):
    recorder = VideoRecorder(run, "eval", per_env=True, episodes=count, keep=keep)
    env = PaintedEnv([[3, 12, 2, 7], [11, 4], [6]], batch).append_transform(recorder)
    sampling = {"episode_sampling": "per_env"} if batch else {}
    said = evaluate(env, (100, 200, 300), num_trajectories=count, **sampling)
    rows = summarize(run)
    assert [row["step"] for row in rows] == [100, 200, 300]
    assert list(map(numbers, rows)) == [
        (count, own["eval/reward"], own["eval/episode_length"]) for own in said
    ]
    assert len(list_clips(run)) == 3 * (1 if keep else count)
    assert len(list_episodes(run)) == 3 * count


@needs_torchrl("0.15")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A VideoRecorder inside the workers")
@pytest.mark.parametrize("batched", [SerialEnv, ParallelEnv])
def test_workers_that_no_dump_reaches_are_pending(run, batched):
    def make():
        return PaintedEnv([3]).append_transform(VideoRecorder(run, "eval", per_env=True))

    evaluate(batched(2, make), [1000], num_trajectories=2)
    assert [row["step"] for row in summarize(run)] == [None]
    assert {episode.pending for episode in list_episodes(run)} == {True}


class Reach(Painted):
    """It passes through the goal in its second step, and every third episode stays there."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": self.t == 2 or (self.episode % 3 == 0 and self.t > 2)}


def test_a_hand_written_loop_that_breaks_on_success(run):
    class Wins(Painted):
        def step(self, action):
            return *super().step(action)[:4], {"success": self.t == 3 and self.episode % 4 != 0}

    env = RecordVideo(Wins([5]), run, keep=Best(2, by="success"))
    successes, returns = [], []
    for seed in range(8):
        env.reset(seed=seed)
        returns.append(0.0)
        for _ in range(5):
            _, reward, _, _, info = env.step(0)
            returns[-1] += reward
            if info["success"]:
                break
        successes.append(info["success"])
    assert [clip.success for clip in env.dump(step=50)] == [True, True]
    env.close()
    (row,) = summarize(run)
    assert (row["step"], row["episodes"], row["success_rate"]) == (50, 8, np.mean(successes))
    assert row["success_rate"] == 0.75
    assert (row["success_low"], row["success_high"]) == pytest.approx((0.40927, 0.92852), abs=1e-5)
    assert (row["return_mean"], row["return_std"]) == pytest.approx(
        (np.mean(returns), np.std(returns))
    )
    assert [episode.seed for episode in list_episodes(run)] == list(range(8))


def sb3_env(run, kind=Reach, **options):
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = DummyVecEnv([lambda make=make: Monitor(make()) for make in makers(LENGTHS, kind)])
    return torchrl_video.VecVideoRecorder(envs, run, 1, **options)


class Still:
    def predict(self, observations, **options):
        return np.zeros(len(observations), int), None


@needs("stable_baselines3")
@pytest.mark.parametrize("count", [2, 7])
def test_evaluate_policy(run, count):
    from stable_baselines3.common.evaluation import evaluate_policy

    env, said = sb3_env(run, per_env=True, episodes=count), []
    for step in (10, 20):
        said.append(evaluate_policy(Still(), env, count, return_episode_rewards=True))
        env.dump(step=step)
    env.close()
    rows = summarize(run)
    assert list(map(numbers, rows)) == [(count, np.mean(r), np.mean(n)) for r, n in said]
    assert [row["return_std"] for row in rows] == pytest.approx([np.std(r) for r, _ in said])
    assert sorted(clip.episode_return for clip in list_clips(run)) == sorted(
        said[0][0] + said[1][0]
    )


@needs("stable_baselines3")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_eval_callback(run, tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

    class Dump(BaseCallback):
        def _on_step(self):
            env.dump(step=self.num_timesteps)
            return True

    class Flat(gymnasium.wrappers.FlattenObservation):
        def __init__(self, *arguments):
            super().__init__(Reach(*arguments))

    env = sb3_env(run, Flat, per_env=True, episodes=8)
    callback = EvalCallback(env, None, Dump(), 8, eval_freq=10, log_path=tmp_path, verbose=0)
    A2C("MlpPolicy", Flat([5]), device="cpu").learn(30, callback)
    env.close()
    said, rows = np.load(tmp_path / "evaluations.npz"), summarize(run)
    assert [row["step"] for row in rows] == said["timesteps"].tolist() == [10, 20, 30]
    assert [row["success_rate"] for row in rows] == said["successes"].mean(1).tolist()
    assert 0 < rows[0]["success_rate"] < 1
    assert [row["return_mean"] for row in rows] == pytest.approx(said["results"].mean(1))
    assert [row["length_mean"] for row in rows] == pytest.approx(said["ep_lengths"].mean(1))


@needs("stable_baselines3")
def test_a_training_clip_has_num_timesteps_and_the_seed(run):
    env = sb3_env(run, video_length=2)
    env.record_video_trigger = lambda step: step == 4
    env.seed(40)
    env.reset()
    for _ in range(12):
        env.step(np.zeros(3, int))
    env.close()
    assert [clip.step for clip in list_clips(run)] == [3 * 6]
    episodes = [episode for episode in list_episodes(run) if episode.episode == 0]
    assert [(e.step, e.seed) for e in episodes] == [(9, 40), (18, 42), (33, 41)]


@needs("stable_baselines3")
@needs("ale_py")
@needs("cv2")
@pytest.mark.slow
def test_an_atari_game_is_one_episode_with_its_monitors_numbers(run):
    import ale_py
    from stable_baselines3.common.env_util import make_atari_env

    gymnasium.register_envs(ale_py)
    games = make_atari_env("SpaceInvadersNoFrameskip-v4", seed=0)
    env = torchrl_video.VecVideoRecorder(games, run, 1, per_env=True, skip=20)
    env.reset()
    rng, lives, info = np.random.default_rng(0), 0, {}
    while "episode" not in info:
        _, _, (done,), (info,) = env.step(rng.integers(6, size=1))
        lives += done
    env.close()
    (clip,) = list_clips(run)
    assert lives == 3
    assert (clip.episode_return, clip.episode_length) == (
        info["episode"]["r"],
        info["episode"]["l"],
    )
    assert clip.rewards().sum() < clip.episode_return / 4  # Those are clipped.
    assert summarize(run)[0]["return_mean"] == info["episode"]["r"]


class EpisodicLifeEnv(gymnasium.Wrapper):
    """A life lasts for three steps. Like its namesake, it resets only when the game is over."""

    was_real_done = True

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        return observation, np.sign(reward), terminated or info["t"] % 3 == 0, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.was_real_done else (self.env.step(0)[0], {})


def with_lives(index=0):
    return EpisodicLifeEnv(gymnasium.wrappers.RecordEpisodeStatistics(Painted([8], index)))


@pytest.mark.parametrize("mode", [False, True, "NextStep", "SameStep"])
def test_gymnasiums_wrappers_go_by_the_reports_of_whole_games(run, mode):
    if is_single := isinstance(mode, bool):
        monitors = [(env := RecordVideo(with_lives(), run, 1, per_env=mode)).env.env]
    else:
        envs = gymnasium.vector.SyncVectorEnv([with_lives], autoreset_mode=mode)
        env = RecordVectorVideo(envs, run, episode_trigger=1, per_env=True)
        monitors = [envs.envs[0].env]
    env.reset()
    while len(monitors[0].return_queue) < 2:
        if any(env.step(np.zeros(1, int))[2:4]) and is_single:
            env.reset()
    env.close()
    for found in (list_clips(run), list_episodes(run)):
        assert [(e.episode_return, e.episode_length) for e in found] == [
            (earned, 8) for earned in monitors[0].return_queue
        ]


@pytest.mark.parametrize("per_env", [False, True])
def test_an_env_that_resets_itself_inside_the_wrapper(run, per_env):
    env = RecordVideo(gymnasium.wrappers.Autoreset(Painted([3, 4])), run, 1, per_env=per_env)
    env.reset()
    for _ in range(3 + 1 + 4 + 1 + 3):
        env.step(0)
    env.close()
    assert [(c.episode_length, c.num_frames, c.complete) for c in list_clips(run)] == [
        (length, length + 1, True) for length in (3, 4, 3)
    ]


def test_the_mean_over_agents_is_what_torchrls_scripts_report(run):
    reward = ("agents", "reward")
    options = {"reward_key": Mean(reward), "info_keys": {"each": (Mean(reward), "sum")}}
    env = PaintedEnv([4], (2,), agents=3).append_transform(VideoRecorder(run, "t", **options))
    data = env.rollout(4)
    env.close()
    said = data["next"][reward].sum(1).mean((1, 2)).tolist()
    episodes = list_episodes(run)
    assert [episode.episode_return for episode in episodes] == pytest.approx(said)
    assert [episode.info["each"] for episode in episodes] == pytest.approx(said)


@pytest.mark.parametrize(
    "reward", [np.array([1.0, 2, 6]), {"a": 1, "b": 2.0, "c": torch.tensor(6)}]
)
@pytest.mark.parametrize(("key", "expected"), [("reward", 9), (Mean("reward"), 3)])
def test_several_rewards_in_a_plain_loop(run, reward, key, expected):
    with Recorder(run, "t", reward_key=key) as recorder:
        recorder.reset(frame := np.zeros((8, 8, 3), np.uint8), info={"seed": 7})
        recorder.step(frame, reward, True)
    assert [(e.episode_return, e.seed) for e in list_episodes(run)] == [(expected, 7)]


@pytest.mark.parametrize("count", [None, 2])
def test_the_seed_of_torchrls_set_seed(run, count):
    def make():
        return GymEnv("CartPole-v1", from_pixels=True)

    env = make() if count is None else SerialEnv(count, make)
    env = env.append_transform(VideoRecorder(run, "t", per_env=True, env_indices=[0]))
    for seed in (None, 5, None, 5):
        if seed is not None:
            env.set_seed(seed)
        env.rollout(3)
    env.close()
    assert [clip.seed for clip in list_clips(run)] == [None, 5, None, 5]
