"""Tries 1,024 random controllers at once in MJX, and films the two that balance a pole best.

Needs: pip install . mujoco-mjx
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from torchrl_video import Best, MujocoView, Recorder

ENVS, STEPS, RUN = 1024, 150, "runs/mjx"
XML = """
<mujoco>
  <option timestep="0.02"><flag contact="disable"/></option>
  <worldbody>
    <light pos="0 -2 3" dir="0 0.5 -1"/>
    <camera name="side" pos="0 -3 0.4" xyaxes="1 0 0 0 0 1"/>
    <geom type="box" size="3 0.02 0.02" rgba="0.6 0.6 0.6 1"/>
    <body>
      <joint name="slide" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.1 0.08" mass="1" rgba="0.3 0.6 1 1"/>
      <body>
        <joint axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 1" size="0.04" mass="0.1" rgba="1 0.6 0.2 1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="slide" gear="10" ctrlrange="-1 1"/></actuator>
</mujoco>
"""

model = mujoco.MjModel.from_xml_string(XML)
on_device = mjx.put_model(model)


@jax.jit
@jax.vmap
def step(data, gains):
    push = gains @ jnp.concatenate([data.qpos, data.qvel])
    data = mjx.step(on_device, data.replace(ctrl=push[None]))
    return data, jnp.cos(data.qpos[1]) - 0.2 * data.qpos[0] ** 2


if __name__ == "__main__":
    start = mjx.make_data(model).replace(qpos=jnp.array([0.0, 0.3]))
    data = jax.vmap(lambda _: start)(jnp.arange(ENVS))
    gains = jax.random.normal(jax.random.key(0), (ENVS, 4)) * jnp.array([0.3, 4, 0.3, 1])
    view = MujocoView(model, camera="side", size=(180, 320))
    options = {"num_envs": ENVS, "per_env": True, "fps": 50, "overlay": True}
    with Recorder(RUN, "search", keep=Best(2), render_later=view, **options) as recorder:
        recorder.reset(data.qpos)
        for number in range(1, STEPS + 1):
            data, rewards = step(data, gains)
            recorder.step(data.qpos, rewards, truncated=np.full(ENVS, number == STEPS))
        for clip in recorder.dump(step=ENVS * STEPS):
            print(f"Env {clip.env_index} earned {clip.episode_return:.1f}: {clip.path}")
