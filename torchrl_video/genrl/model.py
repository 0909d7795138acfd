"""The world model as the agent trains and uses it."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, linear

from torchrl_video.genrl.networks import Gaussian, balanced_kl, mlp, over_time, weighted_mean
from torchrl_video.reports.sequences import Sequences
from torchrl_video.reports.world_model import RSSMWorldModel


class Observed(NamedTuple):
    """``(B, T, ...)``. A frame is real unless it only fills a sequence up."""

    prior: Gaussian
    posterior: Gaussian
    state: Tensor
    belief: Tensor
    is_real: Tensor


class _StateDecoder(nn.Module):
    """Shows a decoder no belief, since the connector has none of the world model's."""

    def __init__(self, decoder: nn.Module, belief_size: int) -> None:
        super().__init__()
        self.decoder, self._belief_size = decoder, belief_size

    def forward(self, state: Tensor, belief: Tensor | None = None) -> Any:
        return self.decoder(state, state.new_zeros(*state.shape[:-1], self._belief_size))


class Model(nn.Module):
    def __init__(self, given: Any, hidden: int) -> None:
        super().__init__()
        names = ("encoder", "prior", "posterior", "decoder")
        parts = {name: getattr(given, name, None) for name in names}
        is_trainable = all(isinstance(part, nn.Module) for part in parts.values())
        if not (isinstance(given, RSSMWorldModel) and is_trainable):
            raise TypeError(
                "world_model must be an RSSMWorldModel whose four parts are all nn.Modules."
            )
        if hasattr(given.prior, "num_categoricals"):
            raise TypeError("The agent needs Gaussian states: use RSSMPrior and RSSMPosterior.")
        self.parts = nn.ModuleDict(parts)  # type: ignore[arg-type]
        self.state_size, belief_size = given.prior.state_dim, given.prior.rnn_hidden_dim
        self.features = self.state_size + belief_size
        self.rssm = replace(given, decoder=_StateDecoder(self.parts["decoder"], belief_size))
        self.reward_head = mlp(self.features, hidden, 2)

    def observe(self, sequences: Sequences) -> Observed:
        steps = (prior + posterior for prior, posterior in self.rssm._filter(sequences))
        *prior, _, belief, mean, std, state = over_time(steps)
        is_real = ~sequences.padding().to(state.device)
        return Observed(Gaussian(*prior), Gaussian(mean, std), state, belief, is_real)

    def losses(self, sequences: Sequences, seen: Observed) -> dict[str, Tensor]:
        decoded, frames = self.rssm.decoder(seen.state, seen.belief), sequences.frames()
        if decoded.shape != frames.shape:
            raise ValueError(
                f"The decoder gives {tuple(decoded.shape)}, and the frames are "
                f"{tuple(frames.shape)}. Resize the frames, or use a decoder of their size."
            )
        if (first := self._first_layer()) is not None:  # Others may show the decoder a belief.
            first.weight.data[:, self.state_size :] = 0
        errors = (decoded - frames.to(decoded)).square().sum((2, 3, 4))
        return {
            "image_loss": weighted_mean(errors, seen.is_real),
            "kl": weighted_mean(balanced_kl(seen.posterior, seen.prior), seen.is_real),
        }

    def reward_losses(self, sequences: Sequences, seen: Observed) -> dict[str, Tensor]:
        reward, goes_on = self.outcome(seen.state, seen.belief)
        errors = (reward - sequences.rewards().to(reward)).square()
        surprise = binary_cross_entropy(
            goes_on, (~sequences.terminals()).to(reward), reduction="none"
        )
        return {
            "reward_loss": weighted_mean(errors, seen.is_real),
            "termination_loss": weighted_mean(surprise, seen.is_real),
        }

    def outcome(self, state: Tensor, belief: Tensor) -> tuple[Tensor, Tensor]:
        """The env's reward, and the chance that its episode goes on."""
        reward, logit = self.reward_head(torch.cat([state, belief], dim=-1)).unbind(-1)
        return reward, logit.sigmoid()

    def appearance(self, state: Tensor) -> Tensor:
        """What the decoder's first linear layer makes of a state."""
        if (first := self._first_layer()) is None:
            raise TypeError(
                "States are scored after the decoder's first layer, which must be an nn.Linear "
                "that takes the state, or the state and then the belief. Or use score='kl'."
            )
        return linear(state, first.weight[:, : self.state_size], first.bias)

    def _first_layer(self) -> nn.Linear | None:
        for layer in self.parts["decoder"].modules():
            if isinstance(layer, nn.Linear):
                return layer if layer.weight.shape[1] in (self.state_size, self.features) else None
        return None
