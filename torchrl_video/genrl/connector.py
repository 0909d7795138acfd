"""Turns the embedding of a video into states of a world model."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize
from torchrl.data import Unbounded
from torchrl.modules import RSSMPrior

from torchrl_video._checks import whole_number
from torchrl_video.genrl.networks import Gaussian, balanced_kl, mlp, over_time, weighted_mean

_NOISE_FOR_ALIGNER, _NOISE_WITHOUT_ALIGNER = 0.5, 0.1


class Connector(nn.Module):
    """A prior whose action is the embedding of a chunk of video. It has a belief of its own.

    Args:
        state_size: That of the world model's stochastic state, which is all that they share.
        aligner: Learn to restore an embedding from a noisy one, and pass prompts through that.
            It is what lets the embedding of a text stand in for that of a video.
    """

    def __init__(
        self, state_size: int, embedding_size: int, *, hidden_size: int = 200, aligner: bool = True
    ) -> None:
        super().__init__()
        self._width = width = whole_number("embedding_size", embedding_size, 1)
        hidden = whole_number("hidden_size", hidden_size, 1)
        states = whole_number("state_size", state_size, 1)
        self._prior = RSSMPrior(Unbounded((width,)), hidden, hidden, states, 0.01, width)
        self._first_belief = nn.Sequential(mlp(width, hidden, hidden), nn.Tanh())
        self._aligner = mlp(width, hidden, width) if aligner else None

    def imagine(self, state: Any, actions: Tensor) -> TensorDict:
        """The most likely state for each of ``(B, T, D)`` embeddings, with its ``"std"``.

        Args:
            state: Has the ``"state"`` before the first step. With ``None`` there is no context.
        """
        drive = self._scaled(actions)
        last = self._nowhere(drive) if state is None else state["state"]
        belief, steps = self._first_belief(drive[:, 0]), []
        for embedding in drive.unbind(1):
            last, std, _, belief = self._prior(last, belief, embedding)
            steps.append((last, std, belief))
        entries = zip(("state", "std", "belief"), over_time(steps), strict=True)
        return TensorDict(dict(entries), batch_size=drive.shape[:2])

    def _losses(
        self, embeddings: Tensor, states: Tensor, posterior: Gaussian, starts: Tensor, real: Tensor
    ) -> dict[str, Tensor]:
        """``embeddings`` has one for each chunk, and the others a value for each frame."""
        clean, losses = normalize(embeddings, dim=-1), {}
        chunk = states.shape[1] // clean.shape[1]
        real = real.unflatten(1, (-1, chunk)).all(-1).repeat_interleave(chunk, dim=1)
        if self._aligner is None:
            shown = _noisy(clean, _NOISE_WITHOUT_ALIGNER)
        else:
            shown, restored = clean, self._aligned(_noisy(clean, _NOISE_FOR_ALIGNER))
            errors = 1 - cosine_similarity(restored, clean, dim=-1)
            losses["aligner_loss"] = weighted_mean(errors, real[:, chunk - 1 :: chunk])
        drive = self._scaled(shown).repeat_interleave(chunk, dim=1)
        prior = self._follow(drive, states.detach(), starts, chunk)
        return losses | {
            "connector_kl": weighted_mean(balanced_kl(posterior.detach(), prior), real)
        }

    def _follow(self, drive: Tensor, states: Tensor, starts: Tensor, chunk: int) -> Gaussian:
        """What it expects of each state, given the true one before."""
        before = torch.cat([self._nowhere(drive)[:, None], states[:, :-1]], 1) * ~starts[..., None]
        # Half of the sequences take up each chunk afresh, as `imagine` does from a context.
        is_fresh = starts.clone()
        is_fresh[:, 0] = is_fresh[1::2, ::chunk] = True
        first = self._first_belief(drive)
        belief, steps = first[:, 0], []
        for step in range(drive.shape[1]):
            belief = torch.where(is_fresh[:, step, None], first[:, step], belief)
            mean, std, _, belief = self._prior(before[:, step], belief, drive[:, step])
            steps.append((mean, std))
        return Gaussian(*over_time(steps))

    def _target(self, prompt: Tensor, length: int) -> Gaussian:
        """What a prompt's embedding stands for. The first state has no context, and is left out."""
        self._check(prompt, "The prompt")
        aligned = self._aligned(normalize(prompt, dim=-1))
        imagined = self.imagine(None, aligned.expand(1, length + 1, -1))[0, 1:]
        return Gaussian(imagined["state"], imagined["std"])

    def _check(self, embeddings: Tensor, what: str) -> None:
        if embeddings.shape[-1] != self._width:
            raise ValueError(
                f"{what} must be {self._width} wide, as the connector's embeddings are, and not "
                f"{embeddings.shape[-1]}. Use the encoder that it is trained with."
            )

    def _aligned(self, unit: Tensor) -> Tensor:
        return unit if self._aligner is None else unit + self._aligner(self._scaled(unit))

    def _scaled(self, embeddings: Tensor) -> Tensor:
        self._check(embeddings, "The embeddings")
        like = next(self.parameters())
        return torch.mul(normalize(embeddings.to(like), dim=-1), self._width**0.5)

    def _nowhere(self, drive: Tensor) -> Tensor:
        return drive.new_zeros(len(drive), self._prior.state_dim)


def _noisy(unit: Tensor, share: float) -> Tensor:
    return normalize(torch.lerp(unit, normalize(torch.randn_like(unit), dim=-1), share), dim=-1)
