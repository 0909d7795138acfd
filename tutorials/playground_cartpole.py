"""Scans a MuJoCo Playground env under jit, and films the best episode of the whole rollout.

Needs: pip install . playground
"""

import jax
from mujoco_playground import registry, wrapper

from torchrl_video import Best, MujocoView, Recorder

ENVS, STEPS = 64, 100
task = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
env = wrapper.wrap_for_brax_training(task, episode_length=50)


def step(state, key):
    state = env.step(state, jax.random.uniform(key, (ENVS, env.action_size), minval=-1))
    truncated = state.info["truncation"] > 0
    return state, (state.data.qpos, state.reward, (state.done > 0) & ~truncated, truncated)


view = MujocoView(task.mj_model, camera="fixed", size=(180, 240))
options = {"num_envs": ENVS, "autoreset": "same_step", "per_env": True, "fps": 1 / task.dt}
with Recorder("runs/playground", "train", keep=Best(1), render_later=view, **options) as recorder:
    state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), ENVS))
    recorder.reset(state.data.qpos)
    state, rollout = jax.lax.scan(step, state, jax.random.split(jax.random.key(1), STEPS))
    recorder.extend(*rollout)
