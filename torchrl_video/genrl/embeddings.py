"""The embedding of a prompt."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchrl_video._warnings import warn
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.reports.eval_mode import eval_mode
from torchrl_video.reports.rollouts import embed_chunks
from torchrl_video.reports.sequences import unit_frames
from torchrl_video.runs.clip import Clip
from torchrl_video.video import read_video

Encoder = Callable[[Tensor], Tensor]


def embed_prompt(
    prompt: Any, encoder: Encoder | None, n_frames: int, shape: list[int] | None, like: Tensor
) -> Tensor:
    """``shape`` is that of the frames in training. Until it is known, a video stays frames."""
    values = _read(prompt)
    if values.ndim <= 2 and len(values.squeeze().shape) == 1:
        embedding = values.detach().flatten()
    elif encoder is None:
        raise ValueError("An agent without an encoder takes only an embedding as its prompt.")
    else:
        chunk = _last_chunk(values, n_frames, shape).to(like)
        if shape is None:
            return chunk[0].detach().clone()
        with eval_mode(encoder):
            embedding = embed_chunks(chunk, n_frames, encoder)[0, 0]
    if not (embedding.isfinite().all() and embedding.any()):
        raise ValueError("The prompt's embedding must be finite, and not all zero.")
    return embedding.to(like, copy=True)


def _read(prompt: Any) -> Tensor:
    if isinstance(prompt, Clip):
        if prompt.num_frames < (prompt.episode_length or 0):
            warn(
                f"The prompt has {prompt.num_frames} frames of {prompt.episode_length} steps, so "
                "it shows a faster movement than it was. Record prompts with skip=1."
            )
        return prompt.read()
    if isinstance(prompt, str) and not os.path.splitext(prompt)[1][1:].isalnum():
        raise ValueError(
            f"{prompt!r} names no video file. For a text, pass its embedding, from an encoder "
            "that is aligned with the one for videos."
        )
    if isinstance(prompt, str | os.PathLike):
        return read_video(prompt)
    return as_tensor(prompt, "The prompt")


def _last_chunk(video: Tensor, n_frames: int, shape: list[int] | None) -> Tensor:
    if video.ndim != 4 or len(video) < n_frames:
        raise ValueError(
            f"A prompt is a vector, or a video of at least n_frames={n_frames} frames, as "
            f"(T, C, H, W) or (T, H, W, C). This one has shape {tuple(video.shape)}."
        )
    frames = unit_frames(video[None, -n_frames:], "The prompt")[0]
    if shape is not None and shape[0] != frames.shape[1]:
        if {shape[0], frames.shape[1]} != {1, 3}:
            raise ValueError(
                f"The prompt has {frames.shape[1]} channels, and the agent's frames have "
                f"{shape[0]}. Pass frames like those that it trains on."
            )
        frames = frames.mean(1, keepdim=True).expand(-1, shape[0], -1, -1)  # A file is always RGB.
    if shape is not None and shape[1:] != list(frames.shape[2:]):
        frames = interpolate(frames, shape[1:], mode="bilinear", antialias=True)
    return torch.unsqueeze(frames, 0)
