"""How well imagined states match those that a prompt stands for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import cosine_similarity

from torchrl_video.genrl.networks import Gaussian, kl

Score = Callable[[Tensor, Tensor], Tensor]


def _max_cosine(u: Tensor, v: Tensor) -> Tensor:
    longer = torch.maximum(u.square().sum(-1), v.square().sum(-1))
    return (u * v).sum(-1) / longer.clamp(min=1e-12)


def _cosine(u: Tensor, v: Tensor) -> Tensor:
    return cosine_similarity(u, v, dim=-1)


def _distance(u: Tensor, v: Tensor) -> Tensor:
    return torch.div(-vector_norm(u - v, dim=-1), u.shape[-1] ** 0.5)


def _kl(u: Tensor, v: Tensor) -> Tensor:
    """Each is a mean and then a standard deviation."""
    return -kl(Gaussian(*u.chunk(2, dim=-1)), Gaussian(*v.chunk(2, dim=-1)))


SCORES: dict[str, Score] = {
    "max_cosine": _max_cosine,
    "cosine": _cosine,
    "distance": _distance,
    "kl": _kl,
}


@torch.no_grad()
def shifted_in_time(imagined: Tensor, target: Tensor, score: Score, window: int) -> Tensor:
    """A ``(T, F)`` target for each of ``(B, T, F)``, which begins where it is matched best.

    Until then it stays at its first state.
    """
    length = imagined.shape[1]
    matches = [
        score(imagined[:, start : start + window], target[:window]).mean(1)
        for start in range(length - window + 1)
    ]
    begins = torch.stack(matches, dim=1).argmax(1, keepdim=True)
    return target[(torch.arange(length, device=begins.device) - begins).clamp(min=0)]
