"""A world model from TorchRL's modules, a small video encoder, and GenRL's connector."""

import torch
from puck import SIDE
from tensordict import TensorDict
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import avg_pool2d, mse_loss, normalize
from torchrl.data import Unbounded
from torchrl.modules import DreamerV3ImageDecoder, DreamerV3ImageEncoder, RSSMPosterior, RSSMPrior

from torchrl_video import RSSMWorldModel

STATE, HIDDEN, EMBEDDING, CHUNK = 4, 128, 16, 8
IMAGE = (3, SIDE, SIDE)


def make_prior(action_size):
    spec = Unbounded((action_size,))
    return RSSMPrior(spec, HIDDEN, HIDDEN, STATE, scale_lb=0.01, action_dim=action_size)


def balanced_kl(posterior, prior, balance=0.8):
    """Pulls the prior towards the posterior harder than the other way. Each is (mean, std)."""

    def kl(p, q):
        return kl_divergence(Normal(*p), Normal(*q)).sum(-1).mean()

    def detached(pair):
        return [part.detach() for part in pair]

    return balance * kl(detached(posterior), prior) + (1 - balance) * kl(posterior, detached(prior))


def over_time(steps):
    return [torch.stack(values, dim=1) for values in zip(*steps, strict=True)]


class Decoder(nn.Module):
    """Reads only the stochastic state, which is all that the connector shares."""

    def __init__(self):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(STATE, HIDDEN), nn.SiLU())
        self.image = DreamerV3ImageDecoder(HIDDEN, IMAGE, 8, (1, 2, 4), kernel_size=3, num_blocks=1)

    def forward(self, state, belief=None):
        return self.image(self.hidden(state))


class Dreamer(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = DreamerV3ImageEncoder(depth=8, mults=(1, 2, 4), kernel_size=3)
        self.prior = make_prior(2)
        self.posterior = RSSMPosterior(
            HIDDEN, STATE, 0.01, HIDDEN, self.encoder.output_features(IMAGE)
        )
        self.decoder = Decoder()

    def world_model(self):
        return RSSMWorldModel(self.encoder, self.prior, self.posterior, self.decoder)

    def filter(self, data):
        """The states, and the mean and std of the posterior and then of the prior."""
        embeddings = self.encoder(data["pixels"])
        state, belief, action = (torch.zeros(len(data), n) for n in (STATE, HIDDEN, 2))
        steps = []
        for embedding, taken in zip(embeddings.unbind(1), data["action"].unbind(1), strict=True):
            *prior, _, belief = self.prior(state, belief, action)
            *posterior, state = self.posterior(belief, embedding)
            steps.append((state, *posterior, *prior))
            action = taken
        return over_time(steps)

    def loss(self, data):
        states, *moments = self.filter(data)
        errors = self.decoder(states) - data["pixels"] / 255
        return errors.square().sum((2, 3, 4)).mean() + balanced_kl(moments[:2], moments[2:])


class VideoEncoder(nn.Module):
    """Turns a chunk of frames into a unit vector. It stands in for a pretrained encoder."""

    def __init__(self):
        super().__init__()
        size = CHUNK * 3 * (SIDE // 6) ** 2
        self.encode = nn.Sequential(nn.Linear(size, 256), nn.SiLU(), nn.Linear(256, EMBEDDING))
        self.decode = nn.Sequential(nn.Linear(EMBEDDING, 256), nn.SiLU(), nn.Linear(256, size))

    def shrink(self, chunks):
        small = avg_pool2d(chunks.flatten(1, 2), 6)
        return 4 * (small - small.mean((2, 3), keepdim=True)).flatten(1)

    def forward(self, chunks):
        return normalize(self.encode(self.shrink(chunks)), dim=-1)

    def loss(self, data):
        small = self.shrink(data["pixels"] / 255)
        embedding = normalize(self.encode(small), dim=-1)
        return mse_loss(self.decode(embedding * EMBEDDING**0.5), small)


class Connector(nn.Module):
    """A prior whose action is a video embedding. It has a belief of its own."""

    def __init__(self):
        super().__init__()
        self.prior = make_prior(EMBEDDING)

    def imagine(self, state, actions):
        steps = [(state["state"], torch.zeros(len(actions), HIDDEN))]
        for embedding in actions.unbind(1):
            steps.append(self.prior(*steps[-1], embedding * EMBEDDING**0.5)[2:])
        states, beliefs = over_time(steps[1:])
        return TensorDict(state=states, belief=beliefs, batch_size=actions.shape[:2])

    def loss(self, data):
        """Follow the world model's posterior from the last frame of the first chunk."""
        embeddings = data["clip_video"][:, 2 * CHUNK - 1 :: CHUNK]
        embeddings = normalize(embeddings + 0.03 * torch.randn_like(embeddings), dim=-1)
        actions = embeddings.repeat_interleave(CHUNK, dim=1) * EMBEDDING**0.5
        states = Normal(data["mean"], data["std"]).sample()[:, CHUNK - 1 : -1]
        belief, steps = torch.zeros(len(data), HIDDEN), []
        for state, action in zip(states.unbind(1), actions.unbind(1), strict=True):
            *prior, _, belief = self.prior(state, belief, action)
            steps.append(prior)
        return balanced_kl([data["mean"][:, CHUNK:], data["std"][:, CHUNK:]], over_time(steps))
