"""What the reports need of a world model, and an adapter for TorchRL's."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, runtime_checkable

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from tensordict.utils import NestedKey
from torch import Tensor
from torch.nn.parameter import is_lazy

from torchrl_video.reports.sequences import Sequences

Outputs = tuple[Tensor, ...]


@runtime_checkable
class WorldModel(Protocol):
    """States are ``(B, T, ...)``: a tensor, a tensordict, or a dict or tuple of tensors."""

    def observe(self, data: Any) -> Any:
        """Return the state at each frame of ``data``, given the frames up to it."""

    def imagine(self, state: Any, actions: Tensor) -> Any:
        """Return the state after each of the ``(B, T, ...)`` actions, from a ``(B,)`` state."""

    def decode(self, states: Any) -> Tensor:
        """Return ``(B, T, C, H, W)`` frames in 0..1."""


@dataclass(eq=False)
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
            part = getattr(self, name)
            if isinstance(part, TensorDictSequential) or not callable(part):
                raise TypeError(
                    f"{name} must be one module or function of tensors, got a "
                    f"{type(part).__name__}. Of a TensorDictSequential, pass the network inside."
                )
            if isinstance(part, TensorDictModule):
                setattr(self, name, part.module)
        if not hasattr(self.prior, "rnn_hidden_dim"):
            raise TypeError(
                f"prior must be an RSSMPrior or an RSSMPriorV3, got {type(self.prior).__name__}. "
                "The order is encoder, prior, posterior, decoder."
            )

    def observe(self, data: Any) -> TensorDict:
        steps = self._filter(Sequences(data, self.key))
        return _stack([(posterior[-1], prior[-1]) for prior, posterior in steps])

    def imagine(self, state: Any, actions: Tensor) -> TensorDict:
        steps = [(state["state"], state["belief"])]
        for action in self._vectors(actions).unbind(1):
            steps.append(self.prior(*steps[-1], action)[-2:])
        return _stack(steps[1:])

    def decode(self, states: Any) -> Tensor:
        return self.decoder(states["state"], states["belief"])

    def _filter(self, sequences: Sequences) -> Iterator[tuple[Outputs, Outputs]]:
        """All that the prior and the posterior give at each frame."""
        like = next(self.prior.parameters())
        embeddings = self.encoder(sequences.frames().to(like))
        actions = sequences.leading_to_frames(self._vectors(sequences.actions()))
        goes_on = ~sequences.starts().to(like.device).unsqueeze(-1)
        sizes = (self._state_size, self.prior.rnn_hidden_dim)
        state, belief = (like.new_zeros(len(actions), size) for size in sizes)
        for action, embedding, keep in zip(
            actions.unbind(1), embeddings.unbind(1), goes_on.unbind(1), strict=True
        ):
            prior = self.prior(state * keep, belief * keep, action * keep)
            posterior = self.posterior(belief := prior[-1], embedding)
            state = posterior[-1]
            yield prior, posterior

    @property
    def _state_size(self) -> int:
        prior = self.prior
        return int(getattr(prior, "state_dim", None) or prior.num_categoricals * prior.num_classes)

    @property
    def _action_size(self) -> int | None:
        projector, shape = self.prior.action_state_projector, self.prior.action_shape
        if projector is not None and not is_lazy(weight := projector[0].weight):
            return int(weight.shape[1]) - self._state_size
        return shape[-1] if shape else None

    def _vectors(self, actions: Tensor) -> Tensor:
        vectors, size = actions.reshape(*actions.shape[:2], -1), self._action_size
        if size not in (None, vectors.shape[-1]):
            if actions.is_floating_point() or vectors.shape[-1] != 1:
                raise ValueError(
                    f"The prior takes actions of {size} values, and these have "
                    f"{vectors.shape[-1]}. Pass them as the model was trained on them."
                )
            vectors = torch.nn.functional.one_hot(vectors[..., 0].long(), size)
        like: Tensor = next(self.prior.parameters())
        return vectors.to(like)


def _stack(steps: list[tuple[Tensor, Tensor]]) -> TensorDict:
    state, belief = (torch.stack(values, dim=1) for values in zip(*steps, strict=True))
    return TensorDict(state=state, belief=belief, batch_size=state.shape[:2])
