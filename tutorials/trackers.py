"""Send videos to a tracker: straight from the recorder, and later from a run folder.

Only the line that makes the logger depends on the tracker.

    python tutorials/trackers.py [tensorboard|wandb|mlflow|trackio]
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

from torchrl.envs import GymEnv
from torchrl.record.loggers import MLFlowLogger, TensorboardLogger, WandbLogger
from torchrl.record.loggers.trackio import TrackioLogger

from torchrl_video import VideoRecorder, log_video, publish_clips

RUNS = Path("runs/trackers").absolute()
LOGGERS = {
    "tensorboard": lambda: TensorboardLogger("cartpole", log_dir=str(RUNS)),
    "wandb": lambda: WandbLogger("cartpole", offline=True, save_dir=RUNS, project="tutorial"),
    "mlflow": lambda: MLFlowLogger("cartpole", f"sqlite:///{RUNS}/mlflow.db"),
    "trackio": lambda: TrackioLogger("cartpole", project="tutorial"),
}


def main(tracker):
    RUNS.mkdir(parents=True, exist_ok=True)
    logger = LOGGERS[tracker]()

    # A recorder that delivers to the tracker, at the step of each dump.
    env = GymEnv("CartPole-v1", from_pixels=True)
    env = env.append_transform(VideoRecorder(logger, "eval", skip=1, caption="a random policy"))
    for step in (0, 1000, 2000):
        data = env.rollout(100)
        logger.log_scalar("return", data["next", "reward"].sum().item(), step=step)
        env.transform.dump(step=step)
    env.close()

    # Any tensor, file or clip.
    log_video(logger, "backwards", data["pixels"].flip(0), step=2000, fps=10)

    # Workers record into a folder, and the process that owns the tracker sends what is new.
    worker = GymEnv("CartPole-v1", from_pixels=True)
    worker = worker.append_transform(VideoRecorder(RUNS / "workers", "train", per_env=True))
    worker.rollout(100)
    worker.close()
    print(f"Published {len(publish_clips(RUNS / 'workers', logger))} new clip(s) to {tracker}.")
    logger.close()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "tensorboard")
