"""Record an expert's episodes, load them into a replay buffer, and clone it from pixels.

python tutorials/behaviour_cloning.py [--short] [--directory runs/cloning]
"""

import argparse

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import Categorical, Composite, ReplayBuffer, Unbounded
from torchrl.envs import EnvBase, StepCounter

from torchrl_video import EpisodeDataset, EpisodeRecorder

CELLS, CELL_PIXELS = 8, 4
SIDE = CELLS * CELL_PIXELS
MOVES = torch.tensor([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Reach(EnvBase):
    """Walk the red square onto the green one."""

    def __init__(self):
        super().__init__()
        self.observation_spec = Composite(
            pixels=Unbounded((SIDE, SIDE, 3), dtype=torch.uint8),
            offset=Unbounded((2,), dtype=torch.long),
        )
        self.action_spec = Categorical(len(MOVES))

    def _set_seed(self, seed):
        torch.manual_seed(seed)

    def _observe(self):
        cells = torch.zeros(CELLS, CELLS, 3, dtype=torch.uint8)
        cells[(*self.agent, 0)] = cells[(*self.goal, 1)] = 255
        pixels = cells.repeat_interleave(CELL_PIXELS, 0).repeat_interleave(CELL_PIXELS, 1)
        return TensorDict(pixels=pixels, offset=self.goal - self.agent)

    def _reset(self, td):
        places = torch.randperm(CELLS**2)[:2]
        self.agent, self.goal = torch.stack([places // CELLS, places % CELLS], dim=1)
        return self._observe()

    def _step(self, td):
        self.agent = (self.agent + MOVES[td["action"]]).clamp(0, CELLS - 1)
        arrived = (self.agent == self.goal).all().reshape(1)
        return self._observe().update({"reward": arrived.float(), "done": arrived})


def expert(td):
    return td.set("action", (MOVES @ td["offset"]).argmax())


def make_network():
    def to_planes(pixels):
        return pixels.movedim(-1, -3).reshape(-1, 3, SIDE, SIDE) / 255

    layers = nn.Sequential(
        nn.Conv2d(3, 8, CELL_PIXELS, stride=CELL_PIXELS),
        nn.Flatten(),
        nn.Linear(8 * CELLS**2, 64),
        nn.ReLU(),
        nn.Linear(64, len(MOVES)),
    )
    return layers, lambda pixels: layers(to_planes(pixels))


def success_rate(logits, episodes=50):
    env = Reach().append_transform(StepCounter(2 * CELLS))
    policy = TensorDictModule(lambda pixels: logits(pixels).argmax(), ["pixels"], ["action"])
    with torch.no_grad():
        return (
            sum(env.rollout(99, policy)["next", "reward"].sum() for _ in range(episodes)) / episodes
        )


def main(directory, steps, updates):
    torch.manual_seed(0)
    torch.set_num_threads(1)

    # The student will see only pixels, so the expert's own input is not stored.
    env = Reach().append_transform(EpisodeRecorder(directory, in_keys=["pixels"]))
    env.rollout(steps, expert, break_when_any_done=False)
    env.close()

    dataset = EpisodeDataset(directory).filter(lambda episode: episode.episode_return > 0)
    buffer = ReplayBuffer(storage=dataset.storage(), batch_size=256)
    video = dataset.write_video(0, f"{directory}/expert.gif", fps=4)
    print(f"{len(dataset)} episodes, {len(buffer)} steps. The first is in {video}")

    layers, logits = make_network()
    optimizer = torch.optim.Adam(layers.parameters(), lr=3e-3)
    print(f"Success before training: {success_rate(logits):.0%}")
    for _ in range(updates):
        batch = buffer.sample()  # Decodes only these steps.
        for _ in range(10):
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits(batch["pixels"]), batch["action"]).backward()
            optimizer.step()
    print(f"Success after training: {success_rate(logits):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="record and train less")
    parser.add_argument("--directory", default="runs/cloning")
    arguments = parser.parse_args()
    main(arguments.directory, *((1500, 15) if arguments.short else (6000, 100)))
