"""Records a batch of gymnax's MinAtar Breakout, whose frames are JAX arrays.

Needs: pip install . gymnax
"""

import gymnax
import jax

from torchrl_video import Recorder

ENVS, STEPS, RUN = 8, 60, "runs/jax"
# The observation has a plane each for the paddle, the ball, its trail and the bricks.
COLOURS = jax.numpy.array([[90, 160, 255], [255, 255, 255], [110, 110, 110], [240, 120, 60]])

env, params = gymnax.make("Breakout-MinAtar")


@jax.jit
def draw(observations):
    return (observations @ COLOURS).clip(0, 255).astype("uint8")


@jax.jit
def step(key, states):
    action_key, step_key = jax.random.split(key)
    actions = jax.random.randint(action_key, (ENVS,), 0, env.num_actions)
    keys = jax.random.split(step_key, ENVS)
    return jax.vmap(env.step, (0, 0, 0, None))(keys, states, actions, params)


if __name__ == "__main__":
    first_key, *keys = jax.random.split(jax.random.key(0), STEPS + 1)
    observations, states = jax.vmap(env.reset, (0, None))(jax.random.split(first_key, ENVS), params)
    options = {"num_envs": ENVS, "autoreset": "same_step", "per_env": True, "resize": 16, "fps": 8}
    with Recorder(RUN, "random", env_indices=[0, 1], **options) as recorder:
        recorder.reset(draw(observations))
        for key in keys:
            observations, states, rewards, terminated, truncated, info = step(key, states)
            final = draw(info["final_observation"])
            recorder.step(draw(observations), rewards, terminated, truncated, final_frames=final)
    print(f"To watch the clips: torchrl-video gallery {RUN}")
