"""Log the videos that a generator samples while it trains, as FastVideo's trainer does.

The generator here is a few numbers that learn to move a blob across the frame.

    python tutorials/sample_videos.py
"""

from types import SimpleNamespace

import torch

from torchrl_video import LogRLSamplesCallback, Tracker, list_clips

RUN = "runs/samples"
PROMPTS = {"a blob moves right": (0.6, 0.0), "a blob moves down": (0.0, 0.6)}


def generate(velocities):
    """``(B, 3, T, H, W)`` videos in 0..1, with grad."""
    time, y, x = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in (16, 64, 64)), indexing="ij")
    vx, vy = velocities.T[..., None, None, None]
    blob = torch.exp(-((x - vx * time) ** 2 + (y - vy * time) ** 2) / 0.1)
    return torch.stack([blob, 0.6 * blob, 0.2 * blob], dim=1)


def main():
    callback = LogRLSamplesCallback(every_steps=20, max_videos=2, fps=8)
    method = SimpleNamespace(tracker=Tracker(RUN))  # Any logger goes here in place of a folder.

    wanted = generate(torch.tensor(list(PROMPTS.values())))
    velocities = torch.zeros(len(PROMPTS), 2, requires_grad=True)
    optimizer = torch.optim.Adam([velocities], lr=0.02)
    for iteration in range(41):
        videos = generate(velocities)
        optimizer.zero_grad()
        (videos - wanted).square().mean().backward()
        outputs = {"sample_videos": videos, "sample_prompts": list(PROMPTS)}
        callback.on_before_optimizer_step(method, iteration, outputs)
        optimizer.step()

    for clip in list_clips(RUN):
        print(f"{clip.path}  {clip.caption}")


if __name__ == "__main__":
    main()
