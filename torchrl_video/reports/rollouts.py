"""Dreamer's open-loop report, and GenRL's video-conditioned one."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video._checks import whole_number
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.reports.eval_mode import eval_mode
from torchrl_video.reports.prediction import check_context, prediction_video
from torchrl_video.reports.sequences import Sequences, select, unit_frames
from torchrl_video.reports.world_model import RSSMWorldModel, WorldModel

Report = dict[str, Any]


def open_loop_report(
    model: WorldModel,
    data: Any,
    *,
    key: NestedKey = "observation",
    nvid: int = 8,
    context: int = 5,
) -> Report:
    """Show the model ``context`` frames, and let it predict the rest from the real actions.

    Args:
        data: A ``(B, T)`` tensordict or a dict, with the images and ``"action"``.
        nvid: How many of the first sequences to use.

    Returns:
        The video under ``openl_<key>``, and floats under that name plus ``_mse``, and plus
        ``_repeat_mse`` for repeating the last context frame. Each is over the whole future, and
        with ``_h1``, ``_h2``, ``_h4``, ... for that many frames ahead.
    """
    sequences = Sequences(data, key).head(whole_number("nvid", nvid, 1))
    context = check_context(context, sequences.shape[1])
    actions = sequences.leading_to_frames(sequences.actions())[:, context:]
    with eval_mode(model):
        return _report(f"openl_{'_'.join(sequences.key)}", model, model, sequences, actions)


def video_conditioned_report(
    model: WorldModel,
    connector: Any,
    data: Any,
    *,
    key: NestedKey = "observation",
    nvid: int = 8,
    n_frames: int = 8,
    encoder: Callable[[Tensor], Tensor] | None = None,
) -> Report:
    """Show the model one chunk of ``n_frames``, and let a connector imagine the other chunks.

    The connector is driven by each chunk's video embedding, in place of actions. So it is told
    the true future: this shows how well it follows a video, and is no forecast.

    Args:
        connector: Has the ``imagine`` of a `WorldModel`, and gives states that ``model`` decodes.
        encoder: Turns ``(B, n_frames, C, H, W)`` floats in 0..1 into ``(B, D)``. Without it, a
            chunk's embedding is ``data["clip_video"]`` at its last frame.

    Returns:
        The video under ``video_clip_pred``, and floats named as in `open_loop_report`.
    """
    sequences = Sequences(data, key).head(whole_number("nvid", nvid, 1))
    n_frames = check_context(n_frames, sequences.shape[1], "n_frames")
    with eval_mode(model, connector, encoder):
        future = embeddings_of(sequences, n_frames, encoder, skipped=1)
        drive = future.repeat_interleave(n_frames, dim=1)
        return _report("video_clip_pred", model, connector, sequences, drive)


def embeddings_of(
    sequences: Sequences,
    n_frames: int,
    encoder: Callable[[Tensor], Tensor] | None,
    skipped: int = 0,
) -> Tensor:
    """``(B, chunks, D)``, less the first ``skipped`` chunks."""
    if (length := sequences.shape[1]) % n_frames:
        raise ValueError(
            f"Sequences of {length} frames do not divide into chunks of n_frames={n_frames}. "
            f"Use a length of {max(2, length // n_frames) * n_frames}, or another n_frames."
        )
    if encoder is None:
        stored = sequences.steps("clip_video", "Store the embeddings there, or pass encoder.")
        return stored[:, (skipped + 1) * n_frames - 1 :: n_frames]
    return embed_chunks(sequences.frames()[:, skipped * n_frames :], n_frames, encoder)


def embed_chunks(frames: Tensor, n_frames: int, encoder: Callable[[Tensor], Tensor]) -> Tensor:
    chunks = frames.split(n_frames, dim=1)
    embeddings = [as_tensor(encoder(chunk), "What encoder returns") for chunk in chunks]
    if embeddings[0].ndim != 2 or len(embeddings[0]) != len(chunks[0]):
        raise ValueError(
            f"encoder turned chunks of shape {tuple(chunks[0].shape)} into "
            f"{tuple(embeddings[0].shape)}. It must give one vector for each: (B, D)."
        )
    return torch.stack(embeddings, dim=1)


def _report(
    name: str, model: WorldModel, dreamer: Any, sequences: Sequences, drive: Tensor
) -> Report:
    """``dreamer`` imagines the last frames, one for each step of ``drive``."""
    if not (hasattr(model, "observe") and hasattr(model, "decode") and hasattr(dreamer, "imagine")):
        raise TypeError(
            "A model needs the methods observe, imagine and decode, and a connector needs imagine. "
            "For TorchRL's own modules, use RSSMWorldModel."
        )
    if isinstance(model, RSSMWorldModel):
        model = copy.copy(model)
        model.key = sequences.key
    truth, starts = sequences.frames(), sequences.starts()
    count, context = len(truth), truth.shape[1] - drive.shape[1]
    states = model.observe(sequences.head(length=context).data)
    seen = _decode(model, states, truth[:, :context], "observe")
    future = dreamer.imagine(select(states, (slice(None), -1), (count, context)), drive)
    predicted = _decode(model, future, truth[:, context:], "imagine")
    frames = torch.cat([seen, predicted], dim=1)
    # Nothing in the context says how another episode begins.
    fair = (starts | sequences.padding().to(starts))[:, context:].cumsum(dim=1) == 0
    return {
        name: prediction_video(truth, frames, context=context, is_first=starts),
        **_errors(f"{name}_mse", predicted - truth[:, context:], fair),
        **_errors(f"{name}_repeat_mse", truth[:, context - 1, None] - truth[:, context:], fair),
    }


def _decode(model: WorldModel, states: Any, truth: Tensor, source: str) -> Tensor:
    what = f"What decode makes of the states from {source}"
    frames = unit_frames(model.decode(states), what, clip=True).to(truth)
    if frames.shape != truth.shape:
        raise ValueError(
            f"{what} has shape {tuple(frames.shape)}, and the true frames have "
            f"{tuple(truth.shape)}. Give one state for each step, batch first, and decode it to "
            "the images under key."
        )
    return frames


def _errors(name: str, differences: Tensor, fair: Tensor) -> dict[str, float]:
    """Mean squared errors: over all fair frames, then at doubling horizons and the last one."""
    squares, fair = differences.square().mean(dim=(2, 3, 4)).cpu(), fair.cpu()
    length = fair.shape[1]
    horizons = sorted({*(2**power for power in range(length.bit_length())), length})
    errors = {name: squares[fair]}
    errors |= {f"{name}_h{h}": squares[:, h - 1][fair[:, h - 1]] for h in horizons}
    return {label: values.mean().item() for label, values in errors.items()}
