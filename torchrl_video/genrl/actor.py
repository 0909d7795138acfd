"""The actor, and the policy that runs it in a real env."""

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torchrl.data import Bounded, Categorical, OneHot
from torchrl.envs import ExplorationType, exploration_type
from torchrl.modules import OneHotCategorical, TanhNormal

from torchrl_video._warnings import warn
from torchrl_video.genrl.networks import mlp
from torchrl_video.reports.eval_mode import not_training
from torchrl_video.reports.sequences import unit_frames
from torchrl_video.reports.world_model import RSSMWorldModel

MEMORY = "genrl_memory"
_LEAST_STD = 0.1
_LARGEST_MEAN = 2.5  # Before the tanh. Far beyond that, an action would lose its gradient.


class Actor(nn.Module):
    """Its actions are vectors, as the world model takes them, and have gradients.

    Attributes:
        frame_shape: That of the frames which the world model has learnt from, as ``[C, H, W]``.
    """

    low: Tensor
    high: Tensor
    frame_shape: list[int] | None = None

    def __init__(self, inputs: int, hidden: int, spec: Any) -> None:
        super().__init__()
        self.is_discrete = type(spec) in (Categorical, OneHot)
        if not (self.is_discrete or (isinstance(spec, Bounded) and spec.ndim)):
            raise TypeError(
                "action_spec must be a Bounded vector, a Categorical or a OneHot, such as "
                f"env.action_spec. Got a {type(spec).__name__}."
            )
        self.size = int(spec.space.n if self.is_discrete else spec.shape[-1])
        self._is_index, self._dtype = type(spec) is Categorical, spec.dtype
        for name in () if self.is_discrete else ("low", "high"):
            bound = getattr(spec.space, name).reshape(-1, self.size)[0].float()
            if not bound.isfinite().all():
                raise ValueError(f"action_spec must have finite bounds, and its {name} is {bound}.")
            self.register_buffer(name, bound.clone())
        self.network = mlp(inputs, hidden, self.size * (1 if self.is_discrete else 2))

    def forward(self, features: Tensor, is_random: bool = True) -> tuple[Tensor, Tensor]:
        """An action, and the entropy of its choice, or an estimate of that."""
        outputs = self.network(features)
        if self.is_discrete:
            choice = OneHotCategorical(logits=outputs)
            action = choice.rsample() if is_random else one_hot(outputs.argmax(-1), self.size)
            return action.to(outputs), choice.entropy()
        mean, raw = outputs.chunk(2, dim=-1)
        std = _LEAST_STD + (1 - _LEAST_STD) * raw.sigmoid()
        choice = TanhNormal(mean, std, upscale=_LARGEST_MEAN, tanh_loc=True)
        unit = choice.rsample() if is_random else choice.deterministic_sample
        return torch.lerp(self.low, self.high, (unit + 1) / 2), -choice.log_prob(unit)

    def imitation_errors(self, features: Tensor, actions: Tensor) -> Tensor:
        if self.is_discrete:
            return torch.sum(-actions * self.network(features).log_softmax(-1), dim=-1)
        return torch.mean((2 * (self(features)[0] - actions) / (self.high - self.low)) ** 2, dim=-1)

    def check_frames(self, shape: tuple[int, ...], what: str) -> None:
        """Their channels may be first or last."""
        if (own := self.frame_shape) is not None and list(shape) not in (own, [*own[1:], own[0]]):
            raise ValueError(
                f"{what} frames of shape {tuple(shape)}, and the agent has learnt from "
                f"{tuple(own)}. Give the env the transforms that the training data had, such as "
                "Resize."
            )

    def for_env(self, action: Tensor) -> Tensor:
        chosen = action.argmax(-1) if self._is_index else action
        return (chosen.round() if self.is_discrete else chosen).to(self._dtype)


class _Acting(nn.Module):
    """Its memory is the last state, belief and action."""

    def __init__(self, model: RSSMWorldModel, actor: Actor) -> None:
        super().__init__()
        self._model, self.actor = model, actor
        self.parts = nn.ModuleList([model.encoder, model.prior, model.posterior])  # type: ignore[list-item]

    def forward(
        self, image: Tensor, memory: Tensor | None, is_init: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        model, batch, like = self._model, image.shape[:-3], next(self.actor.parameters())
        frames = unit_frames(image.reshape(-1, 1, *image.shape[-3:]), "The policy's image")
        sizes = [model.prior.state_dim, model.prior.rnn_hidden_dim, self.actor.size]
        known = like.new_zeros(len(frames), sum(sizes))
        if memory is not None:
            known = memory.reshape_as(known).to(like)
        if is_init is not None:
            known = known * ~is_init.reshape(-1, 1).to(like.device)
        is_random = exploration_type() == ExplorationType.RANDOM
        *_, belief = model.prior(*known.split(sizes, dim=-1))
        mean, _, sample = model.posterior(belief, model.encoder(frames.to(like))[:, 0])
        features = torch.cat([sample if is_random else mean, belief], dim=-1)
        action = self.actor(features, is_random)[0].reshape(*batch, -1)
        memory = torch.cat([features.reshape(*batch, -1), action], dim=-1)
        return self.actor.for_env(action).to(image.device), memory.to(image.device)


class Policy(TensorDictModule):
    def __init__(self, model: RSSMWorldModel, actor: Actor) -> None:
        key = model.key[1:] if model.key[0] == "next" else model.key
        in_keys, out_keys = [key, MEMORY, "is_init"], ["action", MEMORY]
        super().__init__(_Acting(model, actor), in_keys, out_keys)

    def train(self, mode: bool = True) -> "Policy":
        """Its modules are the agent's. It always runs them in eval mode."""
        return self

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if (image := tensordict.get(key := self.in_keys[0], None)) is None:
            raise KeyError(f"The policy sees no {key!r}. Name the images in the world model's key.")
        self.module.actor.check_frames(image.shape[-3:], "The policy sees")
        if tensordict.get("is_init", None) is None:
            warn(
                "The policy cannot tell when an episode begins, so it may remember the last one. "
                "Append an InitTracker to the env."
            )
        with not_training(self.module):
            return super().forward(tensordict)
