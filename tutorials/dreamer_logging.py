"""The logging of a DreamerV2 script: scalars, images and videos under one live step.

python tutorials/dreamer_logging.py && tensorboard --logdir runs/dreamer
"""

import os

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

from torchrl.envs import GymEnv

import torchrl_video as common  # In DreamerV2, this is `import common`.

LOGDIR = "runs/dreamer"
ACTION_REPEAT = 2


def main():
    step = common.Counter()
    outputs = [
        common.TerminalOutput(),
        common.JSONLOutput(LOGDIR),
        common.TensorBoardOutput(LOGDIR),
    ]
    logger = common.MetricsLogger(step, outputs, multiplier=ACTION_REPEAT)

    env = GymEnv("CartPole-v1", from_pixels=True, frame_skip=ACTION_REPEAT)
    for _ in range(3):
        episode = env.rollout(100)
        step.increment(len(episode))
        logger.add({"return": episode["next", "reward"].sum(), "length": len(episode)}, "train")
        logger.image("train_last_frame", episode["next", "pixels"][-1])
        logger.video("train_policy", episode["pixels"])
        logger.write(fps=True)

    # A recorder can feed the same logger. Its clips are stamped with the live step.
    env = env.append_transform(common.VideoRecorder(logger, "eval_policy", skip=1, resize=0.5))
    env.rollout(100)
    env.close()


if __name__ == "__main__":
    main()
