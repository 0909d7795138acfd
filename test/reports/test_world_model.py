import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl import modules
from torchrl.data import Unbounded

from test.helpers import mean_error, needs, noise
from test.overlays.reading import find, painted
from torchrl_video import (
    Counter,
    CSVLogger,
    LoggerOutput,
    MetricsLogger,
    RSSMWorldModel,
    list_clips,
    log_video,
    open_loop_report,
    prediction_video,
    video_conditioned_report,
)
from torchrl_video.media.lettering import AMBER, BLUE, GREEN


def grey(levels):
    """``(B, T)`` levels as frames."""
    return levels[..., None, None, None].expand(*levels.shape, 3, 8, 8)


def counting(count=3, length=12):
    """Frame t of sequence b has the level 50 b + t * t, and action t is the step to the next."""
    t = torch.arange(length)
    levels = 50 * torch.arange(count)[:, None] + t * t
    actions = (2 * t + 1).expand(count, -1)[..., None]
    return TensorDict(observation=grey(levels.byte()), action=actions, batch_size=[count, length])


class Adder:
    """A perfect model of `counting`, which remembers what it was given."""

    def __init__(self, key="observation"):
        self.key = key

    def observe(self, data):
        self.observed = data
        return {"level": data[self.key][..., 0, 0, 0].float()}

    def imagine(self, state, actions):
        self.state, self.actions = state, actions
        return {"level": state["level"][:, None] + actions[..., 0].cumsum(1)}

    def decode(self, states):
        return grey(states["level"] / 255)


@pytest.mark.parametrize("channels", [1, 3, 9])
def test_without_annotations_it_is_the_formula(channels):
    truth = noise(2, 4, channels, 6, 5)
    model = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    video = prediction_video(truth, model, context=2, annotate=False)
    t, m = truth / 255, model.detach().clip(0, 1)
    assert torch.equal(video, torch.cat([t, m, (m - t + 1) / 2], 3))
    assert not video.requires_grad


def test_annotations_leave_the_frames_whole_and_mark_context_and_starts():
    truth, model = noise(2, 6, 3, 32, 32), noise(2, 6, 3, 32, 32, seed=1)
    is_first = torch.zeros(2, 6, dtype=torch.bool)
    is_first[1, 4] = True
    (video,) = prediction_video(truth, model, context=2, is_first=is_first)
    page = video[3].permute(1, 2, 0).numpy()
    error = prediction_video(truth, model, context=2, annotate=False)[..., 64:, :]
    places = [
        find(page, np.kron(frames[b, 3].permute(1, 2, 0), np.ones((3, 3, 1), np.uint8)))
        for frames in (truth, model, (error * 255).round().byte())
        for b in (0, 1)
    ]
    assert places == sorted(places)
    assert all(len(found) == 1 for found in places)
    ((top, left),) = places[2]
    assert [tuple(frame[:, top - 1, left].tolist()) for frame in video] == [BLUE] * 2 + [AMBER] * 4
    ((top, left),) = places[1]
    assert [painted(frame, GREEN)[top - 1, left] for frame in video] == is_first[1].tolist()
    assert video[0, :, top : top + 96, : places[0][0][1] - 4].max() > 200  # The row's label.


def test_results_go_straight_to_the_loggers(tmp_path):
    report = open_loop_report(Adder(), counting())
    csv = CSVLogger("run", tmp_path, video_format="mp4")
    logger = MetricsLogger(Counter(7), [LoggerOutput(csv)])
    logger.add(report)
    logger.write()
    log_video(csv, "direct", report["openl_observation"])
    for clip in list_clips(tmp_path / "run"):
        assert mean_error(clip.read(), report["openl_observation"][0]) < 3
    assert [clip.tag for clip in list_clips(tmp_path / "run")] == ["openl_observation", "direct"]
    assert (tmp_path / "run/scalars/openl_observation_repeat_mse_h4.csv").exists()


def as_dreamers(data):
    return {"observation": data["observation"], "action": data["action"] - 2}


@pytest.mark.parametrize(
    ("key", "convert"),
    [
        ("observation", lambda data: data),
        ("observation", as_dreamers),
        ("observation", lambda data: {k: v.numpy() for k, v in as_dreamers(data).items()}),
        ("observation", lambda d: d.update(as_dreamers(d)).set("is_first", torch.zeros(3, 12))),
        (
            ("next", "pixels"),
            lambda d: d.update(as_dreamers(d)).rename_key_("observation", ("next", "pixels")),
        ),
    ],
    ids=["torchrl", "dict", "numpy", "is_first", "next"],
)
def test_each_action_drives_the_frame_that_it_led_to(key, convert):
    class Model(Adder):
        def observe(self, data):
            return super().observe({key: torch.as_tensor(data[key])})

    model = Model(key)
    report = open_loop_report(model, convert(counting()), key=key, nvid=2, context=4)
    assert model.observed[key].shape[:2] == (2, 4)
    assert model.state["level"].tolist() == [9, 59]
    name = "openl_observation" if key == "observation" else "openl_next_pixels"
    assert report[f"{name}_mse"] == 0
    repeat = {h: (((3 + h) ** 2 - 9) / 255) ** 2 for h in range(1, 9)}
    assert {label: value for label, value in report.items() if "repeat" in label} == pytest.approx(
        {f"{name}_repeat_mse": np.mean(list(repeat.values()))}
        | {f"{name}_repeat_mse_h{h}": repeat[h] for h in (1, 2, 4, 8)},
        rel=1e-4,
    )


@pytest.mark.parametrize("key", ["is_init", ("next", "done"), ("collector", "traj_ids")])
def test_frames_of_another_episode_are_marked_and_not_scored(key):
    data, t = counting(count=1), torch.arange(12)[None]
    data["observation"] = data["observation"] * grey(t < 8)
    flags = {"is_init": t == 8, ("next", "done"): t == 7, ("collector", "traj_ids"): t // 8}
    data[key] = flags[key]
    report = open_loop_report(Adder(), data)
    assert report["openl_observation_mse"] == 0
    assert np.isnan(report["openl_observation_mse_h4"])
    outlined = [painted(frame, GREEN).sum() > 300 for frame in report["openl_observation"][0]]
    assert outlined == (t[0] == 8).tolist()


def test_padding_is_not_scored_and_a_frame_stack_is_shown():
    class Stacker(Adder):
        def decode(self, states):
            return super().decode(states)[:, :, [0] * 4]

    data = counting()
    data["collector", "mask"] = mask = (torch.arange(12) < 9).expand(3, -1)
    data["observation"] = (data["observation"] * grey(mask))[:, :, [0] * 4]
    report = open_loop_report(Stacker(), data)
    assert (report["openl_observation_mse"], report["openl_observation"].shape[2]) == (0, 3)


GLOBAL_NORM = nn.BatchNorm1d(1)


def test_modules_are_found_where_torch_does_not_register_them():
    class Config:
        def __getattr__(self, name):
            raise KeyError(name)

    class Model(Adder, nn.Module):
        def __init__(self):
            nn.Module.__init__(self)
            self.key, self.config, self.parts = "observation", Config(), {"drop": nn.Dropout()}

        def decode(self, states):
            self.modes = (GLOBAL_NORM.training, self.parts["drop"].training)
            return super().decode(states)

    open_loop_report(model := Model(), counting())
    assert model.modes == (False, False)
    assert GLOBAL_NORM.training


def test_the_adapter_takes_index_actions():
    encoder, _, posterior, decoder = rssm_v1()
    prior = modules.RSSMPrior(Unbounded((3,)), 16, 16, 4, action_dim=3)
    model, indices = (
        RSSMWorldModel(encoder, prior, posterior, decoder),
        torch.arange(16).view(2, 8) % 3,
    )
    first, second = (
        open_loop_report(model, pixel_data().set("action", actions), key="pixels")[
            "openl_pixels_mse"
        ]
        for actions in (indices, nn.functional.one_hot(indices))
    )
    assert first == second
    with pytest.raises(ValueError, match="actions of 3 values, and these have 1"):
        open_loop_report(model, pixel_data(), key="pixels")


def chunked():
    levels = torch.arange(32).expand(10, -1)
    embeddings = torch.stack([levels, -levels], -1).float()
    return {"observation": grey(levels.byte()), "clip_video": embeddings, "name": "walker"}


def test_stored_embeddings_come_from_the_last_frame_of_each_chunk():
    model, connector = Adder(), Adder()
    report = video_conditioned_report(model, connector, chunked())
    assert model.observed["observation"].shape[:2] == (8, 8)
    assert connector.state["level"].tolist() == [7] * 8
    assert connector.actions.tolist() == [[[n, -n] for n in (15, 23, 31) for _ in range(8)]] * 8
    assert report["video_clip_pred"].shape[:3] == (1, 32, 3)
    assert report["video_clip_pred_mse_h1"] == pytest.approx((14 / 255) ** 2)


def test_an_encoder_gets_each_future_chunk():
    def encoder(chunk):
        return (chunk[:, :, 0, 0, 0] * 255).round()

    connector = Adder()
    video_conditioned_report(Adder(), connector, chunked(), nvid=1, n_frames=4, encoder=encoder)
    chunks = torch.arange(4.0, 32).view(7, 4)
    assert torch.equal(connector.actions[0], chunks.repeat_interleave(4, 0))


def rssm_v1():
    prior = modules.RSSMPrior(Unbounded((1,)), 16, 16, 4, action_dim=1)
    posterior = modules.RSSMPosterior(16, 4, rnn_hidden_dim=16, obs_embed_dim=64)
    return (
        modules.ObsEncoder(2, in_channels=3),
        prior,
        posterior,
        modules.ObsDecoder(2, latent_dim=20),
    )


def rssm_v3():
    sizes = {"hidden_dim": 16, "rnn_hidden_dim": 16, "num_categoricals": 2, "num_classes": 4}
    return (
        modules.DreamerV3ImageEncoder(depth=1),
        modules.RSSMPriorV3(action_dim=1, **sizes),
        modules.RSSMPosteriorV3(obs_embed_dim=64, **sizes),
        modules.DreamerV3ImageDecoder(24, depth=1),
    )


def pixel_data():
    actions = torch.arange(16.0).view(2, 8, 1) / 16
    return TensorDict(pixels=noise(2, 8, 64, 64, 3), action=actions, batch_size=[2, 8])


@pytest.mark.parametrize(
    "make", [rssm_v1, pytest.param(rssm_v3, marks=needs("torchrl.modules:DreamerV3ImageEncoder"))]
)
def test_the_adapter_agrees_with_torchrls_rollout(make):
    encoder, prior, posterior, decoder = make()
    moments = [("next", name) for name in (("a", "b") if make is rssm_v1 else ("a",))]
    state, belief, latents = (("next", name) for name in ("state", "belief", "encoded_latents"))
    prior = TensorDictModule(prior, ["state", "belief", "action"], [*moments, state, belief])
    posterior = TensorDictModule(posterior, [belief, latents], [*moments, state])
    model = RSSMWorldModel(encoder, prior, posterior, decoder, key=("next", "pixels"))
    data = pixel_data().rename_key_("pixels", ("next", "pixels"))
    torch.manual_seed(0)
    ours = model.observe(data)
    data[latents] = encoder(data["next", "pixels"].movedim(-1, 2) / 255)
    data.update(torch.zeros_like(ours))
    rollout = modules.RSSMRollout if make is rssm_v1 else modules.RSSMRolloutV3
    torch.manual_seed(0)
    theirs = rollout(prior, posterior)(data)["next"]
    for name in ("state", "belief"):
        torch.testing.assert_close(ours[name], theirs[name])
    future = model.imagine(ours[:, 3], data["action"][:, 4:])
    torch.testing.assert_close(future["belief"][:, 0], ours["belief"][:, 4])
    assert model.decode(future).shape == (2, 4, 3, 64, 64)


def test_the_adapter_forgets_at_an_episode_start():
    data = pixel_data().set("is_init", (torch.arange(8) == 5).expand(2, 8))
    beliefs = RSSMWorldModel(*rssm_v1(), key="pixels").observe(data)["belief"]
    assert [torch.equal(beliefs[:, t], beliefs[:, 0]) for t in (4, 5)] == [False, True]


@pytest.mark.parametrize("fails", [False, True])
def test_training_does_not_notice_a_report(fails):
    encoder, prior, posterior, decoder = rssm_v1()
    norm, seen = nn.BatchNorm1d(8), []
    prior.rnn.eval()

    def embed(frames):
        seen.append((torch.is_grad_enabled(), norm.training, prior.training))
        random.random(), np.random.rand()
        return norm(frames[:, :, 0, 0, :2].flatten(1))[:, : 2 if fails else 1]

    def state():
        modes = [module.training for root in (prior, norm) for module in root.modules()]
        numpy_state = np.random.get_state()
        rngs = torch.get_rng_state().tolist(), random.getstate(), numpy_state[1].tolist()
        return modes, rngs, numpy_state[2], norm.running_mean.tolist()

    model, data, before = RSSMWorldModel(encoder, prior, posterior, decoder), pixel_data(), state()
    try:
        video_conditioned_report(model, model, data, key="pixels", n_frames=4, encoder=embed)
    except ValueError:
        assert fails
    else:
        assert not fails
    open_loop_report(model, data, key="pixels")
    assert seen == [(False, False, False)]
    assert state() == before
    assert set(data.keys()) == {"pixels", "action"}


class Shrinker(Adder):
    def decode(self, states):
        return super().decode(states)[..., :4]


FRAMES = noise(2, 4, 3, 8, 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prediction_video(FRAMES, FRAMES[:, 1:], context=1), r"\(2, 3, 3, 8, 8\).*truth"),
        (lambda: prediction_video(FRAMES[0], FRAMES[0], context=1), "sequences of images"),
        (lambda: prediction_video(FRAMES / 255 - 0.5, FRAMES, context=1), "normalisation"),
        (lambda: prediction_video(FRAMES, FRAMES, context=4), "leaves no future"),
        (lambda: prediction_video(FRAMES, FRAMES, context=0), "at least 1"),
        (lambda: prediction_video(FRAMES, FRAMES, context=1, is_first=[[1]]), "each frame"),
        (lambda: open_loop_report(Adder(), counting(length=5)), "context=5 leaves no future"),
        (lambda: open_loop_report(Adder(), counting(), key="pixels"), "Its keys are: 'action'"),
        (lambda: open_loop_report(Adder(), chunked()), "no 'action'"),
        (lambda: open_loop_report(Shrinker(), counting()), r"decode.*\(3, 5, 3, 8, 4\)"),
        (lambda: open_loop_report(nn.Identity(), counting()), "RSSMWorldModel"),
        (lambda: open_loop_report(Adder(), chunked() | {"action": FRAMES}), "begin with"),
        (lambda: video_conditioned_report(Adder(), Adder(), counting()), "do not divide.*of 16"),
        (lambda: video_conditioned_report(Adder(), Adder(), counting(1, 8)), "n_frames=8 leaves"),
        (lambda: video_conditioned_report(Adder(), Adder(), counting(1, 16)), "or pass encoder"),
        (
            lambda: video_conditioned_report(Adder(), Adder(), chunked(), encoder=torch.sum),
            "one vector for each",
        ),
        (lambda: RSSMWorldModel(*reversed(rssm_v1())), "The order is"),
    ],
)
def test_clear_errors(call, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        call()


def test_a_layer_that_overrides_train_is_put_back_by_it():
    from torchrl_video.reports.eval_mode import eval_mode

    class Merging(torch.nn.Module):
        is_merged = False

        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    model = torch.nn.Sequential(Merging(), Merging().eval())
    with eval_mode(model):
        assert [layer.is_merged for layer in model] == [True, True]
    assert [(layer.training, layer.is_merged) for layer in model] == [(True, False), (False, True)]
