"""The agent: a world model, a connector and a behaviour, with what trains them."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from tensordict.nn import TensorDictModule
from tensordict.utils import NestedKey
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from torchrl_video._checks import positive_number, whole_number
from torchrl_video.genrl.actor import Policy
from torchrl_video.genrl.behaviour import Behaviour, Imagined
from torchrl_video.genrl.connector import Connector
from torchrl_video.genrl.embeddings import Encoder, embed_prompt
from torchrl_video.genrl.model import Model, Observed
from torchrl_video.genrl.networks import Gaussian, descend, weighted_mean
from torchrl_video.genrl.scores import SCORES, shifted_in_time
from torchrl_video.reports import rollouts
from torchrl_video.reports.eval_mode import eval_mode, not_training, seeded
from torchrl_video.reports.sequences import Sequences
from torchrl_video.reports.world_model import RSSMWorldModel

VERSION = 1
_PROGRESS = ("_seed", "_updates", "_prompt", "_frame_shape", "_is_finetuning", "_imitates")


class GenRLAgent(nn.Module):
    """Learns in imagination to do what a prompt shows, with no reward from the env.

    Args:
        world_model: Of an ``RSSMPrior`` and an ``RSSMPosterior``. Its ``key`` names the images.
        encoder: Turns ``(B, n_frames, C, H, W)`` floats in 0..1 into ``(B, D)``. It is not trained.
            It may be ``None`` if the data has ``"clip_video"``, and prompts are embeddings.
        score: How an imagined state is compared with the prompt's: ``"max_cosine"``, ``"cosine"``,
            ``"distance"`` or ``"kl"``.
        align: Shift the prompt in time to where it matches the imagined steps best.
        aligner: As for `Connector`.
        imitate: Until the actor first learns from a reward, `update_wm` teaches it the actions in
            the data. An actor that starts out jittering on the spot seldom finds a movement.
        horizon: The number of imagined steps.
        kl_weight: What the KL counts for, beside the sum of the squared errors of a frame.
        model_lr: The learning rate of the world model and the connector.
        behavior_lr: That of the actor and the critic.

    Attributes:
        connector: It is made by the first `update_wm`, which tells how wide the embeddings are.
    """

    def __init__(
        self,
        world_model: RSSMWorldModel,
        encoder: Encoder | None,
        action_spec: Any,
        *,
        n_frames: int = 8,
        score: str = "max_cosine",
        align: bool = True,
        aligner: bool = True,
        imitate: bool = True,
        horizon: int = 16,
        discount: float = 0.99,
        hidden_size: int = 200,
        kl_weight: float = 1.0,
        model_lr: float = 3e-4,
        behavior_lr: float = 1e-4,
    ) -> None:
        super().__init__()
        if not (encoder is None or callable(encoder)):
            raise TypeError(f"encoder must be a function of frames, got {type(encoder).__name__}.")
        if score not in SCORES:
            raise ValueError(f"score must be one of {', '.join(SCORES)}, got {score!r}.")
        if positive_number("discount", discount) >= 1:
            raise ValueError(f"discount must be less than 1, got {discount!r}.")
        self._n_frames = whole_number("n_frames", n_frames, 1)
        horizon = whole_number("horizon", horizon, self._n_frames if align else 1)
        hidden = whole_number("hidden_size", hidden_size, 1)
        self._encoder, self._score, self._aligns = encoder, score, align
        self._model = model = Model(world_model, hidden)
        self._behaviour = Behaviour(model.features, hidden, action_spec, horizon, discount)
        if model.rssm._action_size != (size := self._behaviour.actor.size):
            raise ValueError(
                f"The prior must take the {size} values or choices of action_spec. "
                f"Build it with action_dim={size}."
            )
        self.to(self._like.device)
        self.connector: Connector | None = None
        self._new_connector = partial(
            Connector, model.state_size, hidden_size=hidden, aligner=aligner
        )
        self._kl_weight = positive_number("kl_weight", kl_weight)
        self._model_lr = positive_number("model_lr", model_lr)
        behavior_lr = positive_number("behavior_lr", behavior_lr)
        self._optimizers = {
            "model": torch.optim.Adam(model.parameters(), self._model_lr),
            "imitation": torch.optim.Adam(self._behaviour.actor.parameters(), self._model_lr),
            "actor": torch.optim.Adam(self._behaviour.actor.parameters(), behavior_lr),
            "critic": torch.optim.Adam(self._behaviour.critic.parameters(), behavior_lr),
        }
        self._seed, self._updates = int(torch.randint(1 << 62, ())), 0
        self._prompt: Tensor | None = None
        self._is_finetuning, self._imitates = False, imitate

    @property
    def policy(self) -> TensorDictModule:
        """For ``env.rollout`` or a collector. It shares its weights with the agent."""
        return Policy(self._model.rssm, self._behaviour.actor)

    def prompt(self, video_or_embedding: Any) -> None:
        """Say what to learn: by a `Clip`, a file, frames or an embedding. ``None`` withdraws it.

        Of a video, the last ``n_frames`` frames count.
        """
        embedding = None
        if video_or_embedding is not None:
            embedding = embed_prompt(
                video_or_embedding, self._encoder, self._n_frames, self._frame_shape, self._like
            )
            if self.connector is not None:
                self.connector._check(embedding, "The prompt")
        self._prompt = embedding

    def finetune_mode(self) -> None:
        """Stop training the connector, and have the world model learn the env's reward too.

        Without a prompt, the actor then learns to get that reward.
        """
        self._is_finetuning = True

    def update_wm(self, data: Any) -> dict[str, float]:
        """Train the world model, and then the connector, on one batch of ``(B, T)`` sequences."""
        sequences = self._sequences(data, self._model.rssm.key)
        sequences = sequences.with_rewards() if self._is_finetuning else sequences
        embeddings = None if self._is_finetuning else self._embeddings(sequences)
        with self._update():
            seen = self._model.observe(sequences)
            losses = self._model.losses(sequences, seen)
            if self._is_finetuning:
                losses |= self._model.reward_losses(sequences, seen)
            self._descend("model", losses | {"kl": self._kl_weight * losses["kl"]})
            self._frame_shape = list(sequences.frame_shape)
            if embeddings is not None:
                losses |= self._update_connector(embeddings, sequences, seen)
            if self._imitates:
                losses |= self._imitate(sequences, seen)
        if self._prompt is not None and self._prompt.ndim > 1:  # It has waited for the shape.
            self.prompt(self._prompt)
        return _numbers(losses)

    def update_imag_behavior(self, data: Any) -> dict[str, float]:
        """Train the actor and the critic on steps that are imagined from each frame of a batch.

        If there is no reward, from a prompt or from `finetune_mode`, it does nothing.
        """
        if self._prompt is None and not self._is_finetuning:
            return {}
        sequences = self._sequences(data, self._model.rssm.key)
        with self._update():
            with not_training(self._model):
                seen = self._model.observe(sequences)
                target = None if self._prompt is None else self._target(self._prompt)
            counts = seen.is_real & ~sequences.terminals().to(seen.is_real)
            start = seen.state.flatten(0, 1), seen.belief.flatten(0, 1)
            losses = self._behaviour.losses(
                self._model.rssm.prior, start, counts.flatten(), partial(self._outcome, target)
            )
            for name in ("actor", "critic"):
                descend(self._optimizers[name], losses[f"{name}_loss"])
            self._behaviour.follow_critic()
            self._imitates = False
        return _numbers(losses)

    def report(self, data: Any, key: NestedKey | None = None, nvid: int = 8) -> dict[str, Any]:
        """Both world-model reports, and under ``"prompt"`` what the connector makes of that.

        Args:
            key: The images. By default they are those of the world model.
        """
        model = self._model.rssm
        options: dict[str, Any] = {"key": model.key if key is None else key, "nvid": nvid}
        sequences = self._sequences(data, options["key"])
        with eval_mode(self):
            report = rollouts.open_loop_report(model, data, **options)
            if (connector := self.connector) is None:
                return report
            options |= {"n_frames": self._n_frames, "encoder": self._encoder_for(sequences)}
            report |= rollouts.video_conditioned_report(model, connector, data, **options)
            if self._prompt is not None:
                states = {"state": self._target(self._prompt).mean[None], "belief": None}
                report["prompt"] = model.decode(states).clamp(0, 1)
        return report

    def get_extra_state(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "embedding_size": None if self.connector is None else self.connector._width,
            "optimizers": {name: each.state_dict() for name, each in self._optimizers.items()},
            **{name[1:]: getattr(self, name) for name in _PROGRESS},
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state["version"] > VERSION:
            raise RuntimeError("A later release saved this agent. Upgrade torchrl_video.")
        self.connector = None
        self._optimizers.pop("connector", None)
        if state["embedding_size"] is not None:
            with seeded(0, self._like.device):
                self._make_connector(state["embedding_size"])
        for name, saved in copy.deepcopy(state["optimizers"]).items():
            self._optimizers[name].load_state_dict(saved)
        for name in _PROGRESS:
            setattr(self, name, state[name[1:]])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """torch would load whatever fits before it complains, and the optimizers too."""
        for name, ours in self.named_parameters(prefix[:-1]):
            is_compared = not (is_lazy(ours) or name.startswith(f"{prefix}connector."))
            if is_compared and name in state and state[name].shape != ours.shape:
                raise ValueError(
                    f"The saved {name} has shape {tuple(state[name].shape)}, and this agent's has "
                    f"{tuple(ours.shape)}. Build the agent as the saved one was built."
                )
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def _frame_shape(self) -> list[int] | None:
        """The actor keeps it, so that a policy which was taken earlier knows it too."""
        return self._behaviour.actor.frame_shape

    @_frame_shape.setter
    def _frame_shape(self, shape: list[int] | None) -> None:
        self._behaviour.actor.frame_shape = shape

    def _sequences(self, data: Any, key: NestedKey) -> Sequences:
        sequences = Sequences(data, key)
        self._behaviour.actor.check_frames(sequences.frame_shape, "The data has")
        return sequences

    @property
    def _like(self) -> Tensor:
        return next(self._model.parts["prior"].parameters())

    @contextmanager
    def _update(self) -> Iterator[None]:
        """Each update has random numbers of its own, so that a resumed agent draws the same."""
        with seeded(self._seed + self._updates, self._like.device), torch.enable_grad():
            yield
        self._updates += 1

    def _descend(self, name: str, losses: dict[str, Tensor]) -> None:
        descend(self._optimizers[name], torch.stack(list(losses.values())).sum())

    def _encoder_for(self, sequences: Sequences) -> Encoder | None:
        """Stored embeddings come first."""
        if self._encoder is None or sequences.has("clip_video"):
            return None
        return self._encode

    def _encode(self, chunks: Tensor) -> Tensor:
        assert self._encoder is not None
        return self._encoder(chunks.to(self._like))

    def _embeddings(self, sequences: Sequences) -> Tensor:
        with eval_mode(self._encoder):
            found = rollouts.embeddings_of(sequences, self._n_frames, self._encoder_for(sequences))
        if self.connector is not None:
            self.connector._check(found, "The embeddings")
        return found.detach().to(self._like)

    def _make_connector(self, width: int) -> Connector:
        self.connector = connector = self._new_connector(width).to(self._like)
        self._optimizers["connector"] = torch.optim.Adam(connector.parameters(), self._model_lr)
        return connector

    def _trained_connector(self) -> Connector:
        if self.connector is None:
            raise RuntimeError("There is no connector yet. Call update_wm before finetune_mode.")
        return self.connector

    def _update_connector(
        self, embeddings: Tensor, sequences: Sequences, seen: Observed
    ) -> dict[str, Tensor]:
        connector = self.connector or self._make_connector(embeddings.shape[-1])
        starts = sequences.starts().to(seen.is_real)
        losses = connector._losses(embeddings, seen.state, seen.posterior, starts, seen.is_real)
        self._descend("connector", losses)
        return losses

    def _imitate(self, sequences: Sequences, seen: Observed) -> dict[str, Tensor]:
        features = torch.cat([seen.state, seen.belief], dim=-1).detach()[:, :-1]
        actions = sequences.leading_to_frames(self._model.rssm._vectors(sequences.actions()))
        is_taken = seen.is_real & ~sequences.starts().to(seen.is_real)
        errors = self._behaviour.actor.imitation_errors(features, actions[:, 1:])
        losses = {"imitation_loss": weighted_mean(errors, is_taken[:, 1:])}
        self._descend("imitation", losses)
        return losses

    def _target(self, prompt: Tensor) -> Gaussian:
        return self._trained_connector()._target(prompt.to(self._like), self._behaviour.horizon)

    def _outcome(self, target: Gaussian | None, imagined: Imagined) -> tuple[Tensor, Tensor]:
        if target is None:
            return self._model.outcome(imagined.state, imagined.belief)
        if self._score == "kl":
            ours, wanted = torch.cat(imagined.prior, dim=-1), torch.cat(target, dim=-1)
        else:
            ours, wanted = map(self._model.appearance, (imagined.state, target.mean))
        score = SCORES[self._score]
        if self._aligns:
            wanted = shifted_in_time(ours, wanted, score, self._n_frames)
        return score(ours, wanted), ours.new_ones(ours.shape[:2])


def _numbers(values: dict[str, Tensor]) -> dict[str, float]:
    return dict(zip(values, torch.stack(list(values.values())).tolist(), strict=True))
