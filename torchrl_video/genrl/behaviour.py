"""An actor and a critic that learn from imagined steps."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchrl.objectives.value.functional import td_lambda_return_estimate

from torchrl_video.genrl.actor import Actor
from torchrl_video.genrl.networks import Gaussian, mlp, over_time, weighted_mean

_LAMBDA = 0.95
_ENTROPY = 3e-4
_SLOW_RATE, _RANGE_RATE = 0.02, 0.01


class Imagined(NamedTuple):
    """``(B, T, ...)``, after each action."""

    prior: Gaussian
    state: Tensor
    belief: Tensor


def lambda_returns(rewards: Tensor, values: Tensor, discounts: Tensor, lmbda: float) -> Tensor:
    """For ``(B, T)`` rewards, and the values and discounts of the states that they came with."""
    done = torch.zeros_like(rewards, dtype=torch.bool)[..., None]
    returns: Tensor = td_lambda_return_estimate(
        discounts[..., None], lmbda, values[..., None], rewards[..., None], done, rolling_gamma=True
    )
    return returns[..., 0]


class Behaviour(nn.Module):
    return_range: Tensor

    def __init__(self, inputs: int, hidden: int, spec: Any, horizon: int, discount: float) -> None:
        super().__init__()
        self.actor = Actor(inputs, hidden, spec)
        self.critic = mlp(inputs, hidden, 1)
        self.slow_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.register_buffer("return_range", torch.zeros(()))
        self.horizon, self._discount = horizon, discount

    def losses(
        self,
        prior: nn.Module,
        start: tuple[Tensor, Tensor],
        weights: Tensor,
        outcome: Callable[[Imagined], tuple[Tensor, Tensor]],
    ) -> dict[str, Tensor]:
        """Imagine from ``(B, ...)`` states and beliefs, each of which counts by its weight.

        ``outcome`` gives each step's reward, and the chance that the episode goes on.
        """
        imagined, entropy = self._imagine(prior, *start)
        after = torch.cat([imagined.state, imagined.belief], dim=-1)
        before = torch.cat([torch.cat(start, dim=-1)[:, None], after[:, :-1]], dim=1).detach()
        # A critic tells the reward for each step to come, so its size does not go by the discount.
        steps_to_come = 1 / (1 - self._discount)
        values = self.slow_critic(after)[..., 0] * steps_to_come
        rewards, goes_on = outcome(imagined)
        returns = lambda_returns(rewards, values, discounts := self._discount * goes_on, _LAMBDA)
        weights = torch.cat([weights[:, None], discounts[:, :-1].detach()], dim=1).cumprod(1)
        gain = returns / self._scale(returns.detach()) + _ENTROPY * entropy
        errors = self.critic(before)[..., 0] - returns.detach() / steps_to_come
        return {
            "actor_loss": -weighted_mean(gain, weights),
            "critic_loss": weighted_mean(errors.square(), weights),
            "imagined_reward": weighted_mean(rewards, weights),
            "entropy": weighted_mean(entropy, weights),
        }

    @torch.no_grad()
    def follow_critic(self) -> None:
        for slow, fast in zip(self.slow_critic.parameters(), self.critic.parameters(), strict=True):
            slow.lerp_(fast, _SLOW_RATE)

    def _imagine(self, prior: nn.Module, state: Tensor, belief: Tensor) -> tuple[Imagined, Tensor]:
        steps = []
        for _ in range(self.horizon):
            action, entropy = self.actor(torch.cat([state, belief], dim=-1).detach())
            mean, std, state, belief = prior(state, belief, action)
            steps.append((mean, std, state, belief, entropy))
        mean, std, state, belief, entropy = over_time(steps)
        return Imagined(Gaussian(mean, std), state, belief), entropy

    def _scale(self, returns: Tensor) -> Tensor:
        low, high = returns.quantile(returns.new_tensor([0.05, 0.95]))
        self.return_range.lerp_((high - low).nan_to_num(0, 0, 0), _RANGE_RATE)
        return self.return_range.clamp(min=1)
