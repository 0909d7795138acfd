"""Scores, alignment and returns, against values that are worked out in the comments."""

import math

import pytest
import torch

from torchrl_video.genrl.behaviour import lambda_returns
from torchrl_video.genrl.networks import Gaussian, balanced_kl
from torchrl_video.genrl.scores import SCORES, shifted_in_time


@pytest.mark.parametrize(
    ("score", "u", "v", "wanted"),
    [
        ("max_cosine", [3, 4], [6, 8], 0.5),  # 50 / 10^2
        ("max_cosine", [6, 8], [0, -5], -0.4),  # -40 / 10^2
        ("max_cosine", [0, 0], [0, 0], 0),
        ("cosine", [3, 4], [6, 8], 1),
        ("cosine", [6, 8], [0, -5], -0.8),
        ("distance", [1, 9], [0, 2], -5),  # The root of (1 + 49) / 2.
        ("distance", [1, 9], [1, 9], 0),
        ("kl", [1, 1], [0, 2], 0.25 - math.log(2)),  # log(2 / 1) + (1 + 1) / (2 * 4) - 1 / 2
    ],
)
def test_scores(score, u, v, wanted):
    u = torch.tensor(u).float().requires_grad_()
    (found := SCORES[score](u, torch.tensor(v).float())).backward()
    assert found.item() == pytest.approx(wanted)
    assert u.grad.isfinite().all()


def test_the_target_waits_at_its_first_state_until_the_best_window():
    target = torch.tensor([10.0, 20, 30, 40, 50])[:, None]
    imagined = torch.tensor([[10.0, 20, 0, 0, 0], [0, 10, 11, 19, 0], [20, 10, 0, 10, 20]])
    shifted = shifted_in_time(imagined[..., None], target, SCORES["distance"], window=2)
    assert shifted[..., 0].tolist() == [
        [10, 20, 30, 40, 50],
        [10, 10, 10, 20, 30],
        [10, 10, 10, 10, 20],
    ]


def test_lambda_returns():
    # From the end: 3 + 0.5 * 30 = 18; 2 + 0.5 * (0.25 * 20 + 0.75 * 18) = 11.25;
    # 1 + 0.5 * (0.25 * 10 + 0.75 * 11.25) = 6.46875.
    rewards, values = torch.tensor([[1.0, 2, 3]]), torch.tensor([[10.0, 20, 30]])
    discounts = torch.full((1, 3), 0.5)
    assert lambda_returns(rewards, values, discounts, 0.75).tolist() == [[6.46875, 11.25, 18]]
    # If the second state is terminal: 2; 1 + 0.5 * (0.25 * 10 + 0.75 * 2) = 3.
    discounts[0, 1] = 0
    assert lambda_returns(rewards, values, discounts, 0.75).tolist() == [[3, 2, 18]]


def test_the_balanced_kl_pulls_the_prior_four_times_as_hard():
    means = torch.tensor([[2.0], [0.0]], requires_grad=True)
    (loss := balanced_kl(*(Gaussian(mean, torch.ones(1)) for mean in means))).backward()
    assert loss.item() == pytest.approx(2)  # 2^2 / 2, whose slopes are 2 and -2.
    assert means.grad.flatten().tolist() == pytest.approx([0.4, -1.6])
