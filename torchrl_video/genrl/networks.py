"""What the world model, the connector and the behaviour have in common."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

_BALANCE = 0.8
_MAX_GRADIENT = 100.0


class Gaussian(NamedTuple):
    mean: Tensor
    std: Tensor

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.std.detach())


def kl(p: Gaussian, q: Gaussian) -> Tensor:
    return kl_divergence(*(Normal(*each, validate_args=False) for each in (p, q))).sum(-1)


def balanced_kl(posterior: Gaussian, prior: Gaussian) -> Tensor:
    """The KL, with a gradient that pulls the prior to the posterior harder than the other way."""
    return torch.lerp(kl(posterior, prior.detach()), kl(posterior.detach(), prior), _BALANCE)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()
    return nn.Sequential(*layers, nn.Linear(hidden, outputs))


def over_time(steps: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """Each step's ``(B, ...)`` values become one ``(B, T, ...)`` tensor for each value."""
    return [torch.stack(values, dim=1) for values in zip(*steps, strict=True)]


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights.to(values).expand_as(values)
    return (values * weights).sum() / weights.sum().clamp(min=1e-8)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """No other parameter gets a gradient, and a loss that is not finite changes nothing."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    loss.backward(inputs=parameters)
    is_finite = nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT).isfinite()
    if is_finite:
        optimizer.step()
    optimizer.zero_grad()
    if not is_finite:
        raise FloatingPointError(
            "A gradient is not finite, so no step was taken. Look for NaN in the data and in "
            "what the encoder gives, or lower the learning rate."
        )
