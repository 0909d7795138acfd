"""Train PPO on CartPole, and film the best and worst of each evaluation.

The training envs never render. The evaluation env renders only the frames that are kept.

    python tutorials/ppo_eval.py [--short] [--log-dir runs]
"""

import argparse
import os

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import ExplorationType, GymEnv, SerialEnv, set_exploration_type
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from torchrl_video import Best, CSVLogger, PixelRenderTransform, VideoRecorder, Worst

BATCH = 1024


def make_env(**options):
    return GymEnv("CartPole-v1", categorical_action_encoding=True, **options)


def make_eval_env(logger):
    env = make_env(render_mode="rgb_array").append_transform(PixelRenderTransform(on_demand=True))
    env.append_transform(VideoRecorder(logger, "eval/best", fps=25, keep=Best(1)))
    return env.append_transform(VideoRecorder(logger, "eval/worst", fps=25, keep=Worst(1)))


def evaluate(env, actor, logger, step):
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        returns = [env.rollout(500, actor)["next", "reward"].sum().item() for _ in range(3)]
    env.transform.dump(step=step)  # Ends both contests, and files the winners under this step.
    logger.log_scalar("eval/return", sum(returns) / len(returns), step)
    print(f"step {step:6d}: returns {returns}")


def make_agent():
    logits = TensorDictModule(MLP(4, 2, num_cells=[64, 64]), ["observation"], ["logits"])
    actor = ProbabilisticActor(
        logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    return actor, ValueOperator(MLP(4, 1, num_cells=[64, 64]), ["observation"])


def main(log_dir, batches):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The networks are tiny.
    logger = CSVLogger("ppo", log_dir, video_format="mp4")
    eval_env, envs = make_eval_env(logger), SerialEnv(8, make_env)
    eval_env.set_seed(0)
    envs.set_seed(1)

    actor, critic = make_agent()
    advantage = GAE(gamma=0.98, lmbda=0.9, value_network=critic)
    objective = ClipPPOLoss(actor, critic, normalize_advantage=True, entropy_bonus=False)
    optimizer = torch.optim.Adam(objective.parameters(), lr=1e-3)
    collector = Collector(
        envs,
        actor,
        frames_per_batch=BATCH,
        total_frames=batches * BATCH,
        auto_register_policy_transforms=True,
    )

    evaluate(eval_env, actor, logger, step=0)
    for number, batch in enumerate(collector, start=1):
        with torch.no_grad():
            data = advantage(batch).reshape(-1)
        for _ in range(10):
            for rows in torch.randperm(BATCH).split(256):
                losses = objective(data[rows])
                optimizer.zero_grad()
                (losses["loss_objective"] + losses["loss_critic"]).backward()
                optimizer.step()
        if number % 10 == 0:
            evaluate(eval_env, actor, logger, step=number * BATCH)
    collector.shutdown()
    eval_env.close()
    print(f"The videos are in {logger.experiment.log_dir}/videos/eval")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a quarter of the time")
    parser.add_argument("--log-dir", default="runs")
    arguments = parser.parse_args()
    main(arguments.log_dir, batches=10 if arguments.short else 40)
