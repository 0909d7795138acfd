"""What the reports need of a world model, and an adapter for TorchRL's."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, runtime_checkable

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.reports.sequences import Sequences


@runtime_checkable
class WorldModel(Protocol):
    """States are ``(B, T, ...)``: a tensor, a tensordict, or a dict or tuple of tensors."""

    def observe(self, data: Any) -> Any:
        """Return the state at each frame of ``data``, given the frames up to it."""

    def imagine(self, state: Any, actions: Tensor) -> Any:
        """Return the state after each of the ``(B, T, ...)`` actions, from a ``(B,)`` state."""

    def decode(self, states: Any) -> Tensor:
        """Return ``(B, T, C, H, W)`` frames in 0..1."""


@dataclass(frozen=True, eq=False)
class RSSMWorldModel:
    """A `WorldModel` of TorchRL's Dreamer modules, with states of ``"state"`` and ``"belief"``.

    Each module may be inside a ``TensorDictModule``.

    Args:
        encoder: Takes ``(B, T, C, H, W)`` floats in 0..1, as ``ObsEncoder`` does.
        prior: An ``RSSMPrior`` or ``RSSMPriorV3``.
        posterior: An ``RSSMPosterior`` or ``RSSMPosteriorV3``.
        decoder: Takes the state and the belief, as ``ObsDecoder`` does, and gives frames in 0..1.
        key: The images that `observe` reads. In a report, the report's key holds.
    """

    encoder: Callable[[Tensor], Tensor]
    prior: Any
    posterior: Any
    decoder: Callable[[Tensor, Tensor], Tensor]
    _: KW_ONLY
    key: NestedKey = "observation"

    def __post_init__(self) -> None:
        for name in ("encoder", "prior", "posterior", "decoder"):
            if isinstance(part := getattr(self, name), TensorDictModule):
                object.__setattr__(self, name, part.module)
            elif not callable(part):
                raise TypeError(f"{name} must be a module, got {part!r:.80}.")
        if not hasattr(self.prior, "rnn_hidden_dim"):
            raise TypeError(
                f"prior must be an RSSMPrior or an RSSMPriorV3, got {type(self.prior).__name__}. "
                "The order is encoder, prior, posterior, decoder."
            )

    def observe(self, data: Any) -> TensorDict:
        sequences, prior = Sequences(data, self.key), self.prior
        like = next(prior.parameters())
        embeddings = self.encoder(sequences.frames().to(like))
        actions = self._vectors(sequences.actions())
        goes_on = ~sequences.starts().to(like.device).unsqueeze(-1)
        size = getattr(prior, "state_dim", None) or prior.num_categoricals * prior.num_classes
        state, belief = (like.new_zeros(len(actions), n) for n in (size, prior.rnn_hidden_dim))
        steps = []
        for action, embedding, keep in zip(
            actions.unbind(1), embeddings.unbind(1), goes_on.unbind(1), strict=True
        ):
            *_, belief = prior(state * keep, belief * keep, action * keep)
            *_, state = self.posterior(belief, embedding)
            steps.append((state, belief))
        return _stack(steps)

    def imagine(self, state: Any, actions: Tensor) -> TensorDict:
        steps = [(state["state"], state["belief"])]
        for action in self._vectors(actions).unbind(1):
            steps.append(self.prior(*steps[-1], action)[-2:])
        return _stack(steps[1:])

    def decode(self, states: Any) -> Tensor:
        return self.decoder(states["state"], states["belief"])

    def _vectors(self, actions: Tensor) -> Tensor:
        vectors: Tensor = actions.reshape(*actions.shape[:2], -1).to(next(self.prior.parameters()))
        return vectors


def _stack(steps: list[tuple[Tensor, Tensor]]) -> TensorDict:
    state, belief = (torch.stack(values, dim=1) for values in zip(*steps, strict=True))
    return TensorDict(state=state, belief=belief, batch_size=state.shape[:2])
