"""A world model from TorchRL's RSSM, and two encoders of video."""

import math

import torch
from arm import SIDE
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate
from torchrl.modules import RSSMPosterior, RSSMPrior

from torchrl_video import RSSMWorldModel

KEYPOINTS, STATE, HIDDEN, EMBEDDING, CHUNK = 8, 4, 128, 64, 8
IMAGE = (3, SIDE, SIDE)


def mlp(inputs, outputs):
    layers = nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()
    return nn.Sequential(*layers, nn.Linear(HIDDEN, outputs))


class ImageEncoder(nn.Module):
    """Says where some learned colours are, by a spatial softmax.

    Arms that lie near each other then get states that do, which is what a score goes by.
    """

    def __init__(self):
        super().__init__()
        self.colours = nn.Linear(3, KEYPOINTS, bias=False)
        line = torch.linspace(-3, 3, SIDE)
        self.register_buffer("places", torch.cartesian_prod(line, line))

    def forward(self, frames):
        strengths = 20 * self.colours.weight @ frames.flatten(-2)
        return (strengths.softmax(-1) @ self.places).flatten(-2)


class ImageDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(STATE, math.prod(IMAGE))

    def forward(self, state, belief):
        return 0.2 + self.layers(state).unflatten(-1, IMAGE)


def make_world_model(action_spec):
    prior = RSSMPrior(action_spec, HIDDEN, HIDDEN, STATE, scale_lb=0.01, action_dim=2)
    posterior = RSSMPosterior(HIDDEN, STATE, 0.01, HIDDEN, 2 * KEYPOINTS)
    return RSSMWorldModel(ImageEncoder(), prior, posterior, ImageDecoder(), key="pixels")


class SmallEncoder(nn.Module):
    """The principal components of chunks of blurred frames. ``fit`` finds them."""

    def __init__(self, features=3 * (SIDE // 3) ** 2):
        super().__init__()
        self.register_buffer("centre", torch.zeros(CHUNK * features))
        self.register_buffer("components", torch.zeros(CHUNK * features, EMBEDDING))

    def features(self, frames):
        """``(N, C, H, W)`` to ``(N, F)``."""
        return avg_pool2d(frames, 3).flatten(1)

    def in_order(self, chunks):
        """Side by side, and not averaged, so that a clip differs from its reverse."""
        return self.features(chunks.flatten(0, 1)).reshape(len(chunks), -1)

    def fit(self, chunks):
        features = self.in_order(chunks)
        self.centre = features.mean(0)
        self.components = torch.pca_lowrank(features, EMBEDDING)[2]
        return self

    def forward(self, chunks):
        return (self.in_order(chunks) - self.centre) @ self.components


class PretrainedEncoder(SmallEncoder):
    """The same, of what DINOv2 sees in each frame. It needs ``pip install ".[genrl]"``."""

    def __init__(self, name="facebook/dinov2-small"):
        from transformers import AutoModel

        model = AutoModel.from_pretrained(name).eval()
        super().__init__(4 * model.config.hidden_size)
        self.model, self.seen = model, {}

    @torch.no_grad()
    def features(self, frames):
        """Training shows each frame many times, so the answers are kept."""
        names = [hash(frame.tobytes()) for frame in frames.cpu().numpy()]
        new = {name: place for place, name in enumerate(names) if name not in self.seen}
        if new:
            answers = [self.look(part) for part in frames[list(new.values())].split(64)]
            self.seen.update(zip(new, torch.cat(answers), strict=True))
        return torch.stack([self.seen[name] for name in names])

    def look(self, frames):
        """The patches in four quarters: the token for the whole image hardly says where."""
        mean, std = frames.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            ..., None, None
        ]
        pixels = (interpolate(frames, 56, mode="bilinear") - mean) / std
        patches = self.model(pixel_values=pixels).last_hidden_state[:, 1:]
        return avg_pool2d(patches.mT.unflatten(-1, (4, 4)), 2).flatten(1)
