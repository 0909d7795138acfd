import copy
import io
import json

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import Bounded, Categorical, OneHot, Unbounded
from torchrl.envs import InitTracker
from torchrl.modules import ObsDecoder, ObsEncoder, RSSMPosterior, RSSMPrior

from test.envs import PaintedEnv
from test.helpers import ROOT, noise
from torchrl_video import (
    Counter,
    GenRLAgent,
    JSONLOutput,
    MetricsLogger,
    RSSMWorldModel,
    VideoRecorder,
    open_loop_report,
    write_video,
)

SPEC = Bounded(-2, 2, (2,))
IMAGE = (3, 12, 32)


class Encoder(nn.Linear):
    def forward(self, frames):
        return super().forward(frames.mean((-2, -1)))


class Decoder(nn.Linear):
    def forward(self, state, belief):
        return super().forward(state)[..., None, None].expand(*state.shape[:-1], *IMAGE)


def brightness(chunks):
    return chunks.mean((2, 3, 4)) - 0.5


def make_agent(spec=SPEC, encoder=brightness, seed=0, actions=2, **options):
    torch.manual_seed(seed)
    prior = RSSMPrior(spec, 32, 32, 3, 0.01, actions)
    parts = Encoder(3, 8), prior, RSSMPosterior(32, 3, 0.01, 32, 8), Decoder(3, 3)
    options = {"n_frames": 4, "horizon": 6, "hidden_size": 32} | options
    return GenRLAgent(RSSMWorldModel(*parts, key="pixels"), encoder, spec, **options)


def lamp(count=8, length=8, seed=0):
    """A lamp whose brightness follows the first action, which is also the reward."""
    generator = torch.Generator().manual_seed(seed)
    actions = 4 * torch.rand(count, 1, 2, generator=generator) - 2
    actions = (actions + torch.randn(count, length + 1, 2, generator=generator)).clamp(-2, 2)
    pixels = glow(0.5 + actions[..., 0] / 4)
    results = {"pixels": pixels[:, 1:], "reward": actions[:, 1:, :1]}
    entries = {"pixels": pixels[:, :-1], "action": actions[:, 1:], "next": results}
    return TensorDict(entries, [count, length])


def glow(levels):
    return torch.as_tensor(levels)[..., None, None, None] * torch.ones(IMAGE)


def weights(agent, prefix):
    found = [v.flatten() for k, v in agent.state_dict().items() if k.startswith(prefix)]
    return torch.cat(found)


def first_of(step):
    return step.select("pixels").set("is_init", torch.ones(*step.shape, 1, dtype=torch.bool))


def first_action(agent):
    return agent.policy(first_of(lamp(16)[:, 0]))["action"][:, 0]


@pytest.fixture(scope="module")
def trained():
    agent = make_agent(model_lr=5e-3, behavior_lr=5e-3, discount=0.8)
    for seed in range(120):
        agent.update_wm(lamp(16, seed=seed))
    return agent


@pytest.mark.long
def test_it_learns_each_prompt_in_turn_and_then_the_envs_reward(trained):
    agent = copy.deepcopy(trained)
    for level, sign in ((0.9, 1), (0.1, -1)):
        agent.prompt(glow([level] * 4))
        imagined = agent.report(lamp())["prompt"]
        assert imagined.mean().item() == pytest.approx(level, abs=0.15)
        for seed in range(40):
            agent.update_imag_behavior(lamp(4, seed=seed))
        assert (sign * first_action(agent)).min() > 0.3
    agent.prompt(None)
    agent.finetune_mode()
    connector = weights(agent, "connector")
    for seed in range(50):
        assert "reward_loss" in agent.update_wm(lamp(seed=seed))
        agent.update_imag_behavior(lamp(4, seed=seed))
    assert first_action(agent).min() > 0.3
    assert torch.equal(weights(agent, "connector"), connector)


def test_each_loss_trains_only_its_own_part():
    one, other = make_agent(), make_agent(encoder=lambda chunks: -(brightness(chunks) ** 3))
    for agent in (one, other):
        for seed in range(3):
            agent.update_wm(lamp(seed=seed))
    assert torch.equal(weights(one, "_model"), weights(other, "_model"))
    assert not torch.equal(weights(one, "connector"), weights(other, "connector"))

    before = {part: weights(one, part) for part in ("_model", "connector", "_behaviour")}
    assert one.update_imag_behavior(lamp()) == {}
    one.prompt(torch.ones(4))
    one.update_imag_behavior(lamp())
    assert [torch.equal(weights(one, part), old) for part, old in before.items()] == [
        True,
        True,
        False,
    ]
    assert all(parameter.grad is None for parameter in one.parameters())


@pytest.mark.parametrize("spec", [SPEC, Categorical(2)], ids=lambda s: type(s).__name__)
def test_the_actor_imitates_the_data_until_it_learns_from_a_reward(spec):
    agent = make_agent(spec, model_lr=1e-2)
    data = lamp().set("action", torch.ones(8, 8, *spec.shape, dtype=spec.dtype))
    for _ in range(30):
        agent.update_wm(data)
    chosen = agent.policy(first_of(data[:, 0]))["action"]
    assert (chosen - 1).abs().max() < 0.4
    agent.prompt(torch.ones(4))
    agent.update_imag_behavior(data)
    before = weights(agent, "_behaviour")
    assert "imitation_loss" not in agent.update_wm(data)
    assert torch.equal(weights(agent, "_behaviour"), before)


@pytest.mark.slow
def test_terminal_starts_weigh_nothing(trained):
    results = []
    for seed in (1, 2):
        agent, data = copy.deepcopy(trained), torch.cat([lamp(2), lamp(2, seed=seed)])
        data["terminated"] = (torch.arange(4) >= 2)[:, None].expand(4, 8)
        agent.prompt(torch.ones(4))
        results.append(agent.update_imag_behavior(data))
    assert results[0] == pytest.approx(results[1])


@pytest.mark.parametrize("score", ["max_cosine", "cosine", "distance", "kl"])
def test_a_state_dict_resumes_exactly(score):
    def go_on(agent):
        return [(agent.update_wm(lamp()), agent.update_imag_behavior(lamp())) for _ in range(2)]

    options = {"score": score, "align": score != "cosine", "aligner": score != "distance"}
    agent, resumed = make_agent(**options), make_agent(seed=1, **options)
    agent.prompt(glow([0.9] * 4))
    go_on(agent)
    torch.save(agent.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    state = torch.get_rng_state()
    assert go_on(resumed) == go_on(agent)
    assert torch.equal(torch.get_rng_state(), state)


def test_torchrls_lazy_modules_resume_and_decode_alike_outside_the_agent():
    def build():
        prior, decoder = RSSMPrior(SPEC, 16, 16, 3), ObsDecoder(2)
        model = RSSMWorldModel(ObsEncoder(2), prior, RSSMPosterior(16, 3), decoder, key="pixels")
        return model, GenRLAgent(model, brightness, SPEC, n_frames=4, horizon=4, hidden_size=8)

    (model, agent), (_, resumed) = build(), build()
    data = lamp(2).set("pixels", noise(2, 8, 3, 64, 64))
    agent.update_wm(data)
    resumed.load_state_dict(agent.state_dict())
    for each in (agent, resumed):
        each.prompt(data["pixels"][0])
    assert resumed.update_imag_behavior(data) == agent.update_imag_behavior(data)
    mse = open_loop_report(model, data, key="pixels")["openl_pixels_mse"]
    assert mse == agent.report(data)["openl_pixels_mse"]


def test_finetuning_learns_from_an_episodes_last_step():
    def losses(reward, terminated):
        (agent := make_agent()).finetune_mode()
        data = lamp().set(("next", "done"), (torch.arange(8) == 3).expand(8, 8))
        data["next", "terminated"] = data["next", "done"] & terminated
        data["next", "reward"] = reward * data["next", "done"].float()
        return agent.update_wm(data) | agent.report(data)

    plain = losses(0, False)
    assert losses(10, False)["reward_loss"] > plain["reward_loss"] + 5
    assert losses(0, True)["termination_loss"] != plain["termination_loss"]


@pytest.mark.parametrize("key", ["mask", ("collector", "mask")])
def test_padding_is_not_trained_on(key):
    data = lamp().set(key, (torch.arange(8) < 6).expand(8, 8))
    other = data.clone()
    other["pixels"][:, 6:] = 0
    assert make_agent().update_wm(data) == pytest.approx(make_agent().update_wm(other))


def test_a_prompt_may_come_before_the_first_update():
    def embed(chunks):
        return chunks[..., ::4, ::8].flatten(1)

    early, late = make_agent(encoder=embed), make_agent(encoder=embed)
    early.prompt(video := noise(4, 3, 48, 128))
    early.update_wm(lamp()), late.update_wm(lamp())
    late.prompt(video)
    assert early.update_imag_behavior(lamp()) == late.update_imag_behavior(lamp())


def test_a_policy_acts_in_eval_mode_and_on_the_current_frame():
    encoder = nn.Sequential(Encoder(3, 8), nn.Dropout(0.5))
    parts = (
        encoder,
        RSSMPrior(SPEC, 8, 8, 3, 0.01, 2),
        RSSMPosterior(8, 3, 0.01, 8, 8),
        Decoder(3, 3),
    )
    policy = GenRLAgent(RSSMWorldModel(*parts, key=("next", "pixels")), None, SPEC).policy.eval()
    assert torch.equal(*(policy(first_of(lamp()[:, 0]))["action"] for _ in range(2)))
    assert encoder.training


def test_the_first_version_of_its_state_dict_opens():
    agent = make_agent()
    agent.load_state_dict(torch.load(ROOT / "test/fixtures/v2/genrl.pt", weights_only=True))
    assert agent.report(lamp())["prompt"].mean().item() == pytest.approx(0.9, abs=0.15)
    assert agent.update_imag_behavior(lamp())["imagined_reward"] < 1


def test_every_kind_of_prompt(trained, run):
    agent, video = copy.deepcopy(trained), (255 * glow([0.0, 0, 0.2, 0.4, 0.6, 0.8])).byte()
    recorder = VideoRecorder(run, "t", skip=1, resize=2, lossless=True)
    recorder(TensorDict(pixels=video, batch_size=[6]))
    file, vector = write_video("a.mp4", video, lossless=True), brightness(video[None, 2:] / 255)
    seen = []
    for prompt in (video, video.movedim(1, -1).numpy(), file, *recorder.dump(), vector, vector[0]):
        agent.prompt(prompt)
        seen.append(agent.report(lamp())["prompt"])
    assert all(torch.allclose(other, seen[0], atol=1e-4) for other in seen)
    agent.prompt(video.flip(0))
    assert not torch.allclose(agent.report(lamp())["prompt"], seen[0], atol=1e-2)


def test_a_clip_that_skips_steps_is_warned_of(run):
    env = PaintedEnv([12]).append_transform(recorder := VideoRecorder(run, "t"))
    env.rollout(12)
    (clip,) = recorder.dump()
    with pytest.warns(match="skip=1"):
        make_agent().prompt(clip)


def test_stored_embeddings_and_the_metrics_logger(tmp_path):
    data = lamp()
    chunks = torch.stack([brightness(chunk) for chunk in data["pixels"].split(4, 1)], 1)
    stored = data.copy().set("clip_video", chunks.repeat_interleave(4, 1))
    stored["clip_video"][:, ::2] = 0
    agent = make_agent(encoder=None)
    metrics = agent.update_wm(stored)
    assert metrics == make_agent().update_wm(data)
    logger = MetricsLogger(Counter(), [JSONLOutput(tmp_path)])
    logger.add(metrics | agent.report(stored))
    logger.write()
    logged = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert {"connector_kl", "aligner_loss", "openl_pixels_mse", "video_clip_pred_mse"} < set(logged)


@pytest.mark.parametrize("spec", [SPEC, Categorical(2), OneHot(2)], ids=lambda s: type(s).__name__)
def test_kinds_of_action(spec):
    agent, data = make_agent(spec), lamp().set("action", spec.rand((8, 8)))
    agent.update_wm(data)
    agent.prompt(torch.ones(4))
    before = weights(agent, "_behaviour.actor")
    agent.update_imag_behavior(data)
    assert not torch.equal(weights(agent, "_behaviour.actor"), before)
    assert spec.is_in(agent.policy(first_of(data[0, 0]))["action"])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_policy_remembers_within_an_episode_and_no_further(batch):
    env = PaintedEnv([3, 5], batch).append_transform(InitTracker())
    policy = make_agent(env.action_spec, actions=env.action_spec.space.n).policy
    data = env.rollout(7, policy, break_when_any_done=False).reshape(-1, 7)[0]
    with pytest.warns(match="InitTracker"):
        afresh = policy(data.select("pixels"))["genrl_memory"]
    is_same = torch.isclose(afresh, data["genrl_memory"], atol=1e-5).all(-1)
    assert is_same.tolist() == [True, False, False, True, False, False, True]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_on_cuda_with_data_on_the_host():
    agent = make_agent().cuda()
    agent.update_wm(lamp())
    agent.prompt(glow([0.9] * 4))
    assert agent.update_imag_behavior(lamp())
    assert agent.report(lamp())["prompt"].is_cuda
    assert first_action(agent).is_cpu


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda agent: agent.update_wm(lamp(length=7)), "do not divide.*length of 8"),
        (lambda agent: agent.update_wm(lamp().reshape(-1)), r"\(B, T, C, H, W\)"),
        (lambda agent: agent.update_wm(lamp().set("clip_video", torch.ones(8, 8, 5))), "4 wide"),
        (
            lambda agent: agent.update_wm(lamp().set("action", torch.ones(8, 8, 2) * torch.nan)),
            "NaN",
        ),
        (lambda agent: agent.prompt(noise(3, *IMAGE)), "at least n_frames=4"),
        (lambda agent: agent.prompt(torch.ones(512)), "must be 4 wide.*not 512"),
        (lambda agent: agent.prompt(torch.zeros(4)), "not all zero"),
        (lambda agent: agent.prompt("turn the lamp on"), "pass its embedding"),
        (lambda agent: make_agent(score="nearest"), "max_cosine, cosine, distance, kl"),
        (lambda agent: make_agent(horizon=3), "horizon.*at least 4"),
        (lambda agent: make_agent(Unbounded((2,))), "Bounded"),
        (lambda agent: make_agent(actions=3), "action_dim=2"),
        (lambda agent: make_agent(Categorical(2), actions=None), "action_dim=2"),
        (lambda agent: agent.load_state_dict(make_agent(hidden_size=8).state_dict()), "saved"),
        (lambda agent: agent.policy(TensorDict(observation=torch.ones(3))), "no 'pixels'"),
    ],
)
def test_mistakes_are_named_and_change_nothing(trained, mistake, message):
    agent = copy.deepcopy(trained)
    with pytest.raises(Exception, match=message):
        mistake(agent)
    assert torch.equal(weights(agent, "_model"), weights(trained, "_model"))
    assert agent.update_imag_behavior(lamp()) == {}
