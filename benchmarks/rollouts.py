"""What it costs to record a whole rollout, beside the jitted scan that has made it."""

import tempfile
import time
from functools import partial
from statistics import median

import numpy as np

from benchmarks.tables import print_table
from torchrl_video import Best, Recorder

STEPS, SIDE, HIDDEN = 128, 64, 64


def _draw(state):
    return np.zeros((16, 16, 3), np.uint8)


def _cartpoles(envs, has_policy, has_images):
    """The usual CartPole, which resets itself, under random actions or an untrained network."""
    import jax
    import jax.numpy as jnp

    sizes, key = [(4, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, 2)], jax.random.key(0)
    layers = [jax.random.normal(key, size) / size[0] ** 0.5 for size in sizes]

    def show(state):
        if not has_images:
            return state
        y, x = jnp.mgrid[0:SIDE, 0:SIDE]
        pole = SIDE / 2 + state[:, 0, None, None] * 12 + (SIDE - y) * state[:, 2, None, None]
        return (abs(x - pole) < 2)[..., None] * jnp.array([230, 160, 60], jnp.uint8)

    def step(state, key):
        choosing, resetting = jax.random.split(key)
        logits = jnp.zeros((envs, 2))
        if has_policy:
            logits = jnp.tanh(jnp.tanh(state @ layers[0]) @ layers[1]) @ layers[2] / 100
        force = 20.0 * jax.random.categorical(choosing, logits) - 10
        _, speed, angle, spin = state.T
        push = (force + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
        turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
        state += 0.02 * jnp.stack([speed, push - turn * jnp.cos(angle) / 22, spin, turn], 1)
        done = (abs(state[:, 0]) > 2.4) | (abs(state[:, 2]) > 0.21)
        fresh = jax.random.uniform(resetting, state.shape, minval=-0.05, maxval=0.05)
        state = jnp.where(done[:, None], fresh, state)
        return state, (show(state), jnp.ones(envs), done)

    @jax.jit
    def scan(state, seed):
        return jax.lax.scan(step, state, jax.random.split(jax.random.key(seed), STEPS))

    return jnp.zeros((envs, 4)), show, lambda *given: jax.block_until_ready(scan(*given))


def _loop(recorder, *rollout):
    for step in range(STEPS):
        recorder.step(*(each[step] for each in rollout))


def _seconds(function, *arguments):
    """On the clock, as the scan runs on other threads than this one."""
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def _row(name, envs, has_policy, repeats, **options):
    state, show, scan = _cartpoles(envs, has_policy, "render_later" not in options)
    options |= {"num_envs": envs, "autoreset": "same_step", "per_env": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        Recorder(f"{folder}/loop", "t", **options) as looped,
        Recorder(f"{folder}/whole", "t", **options) as whole,
    ):
        looped.reset(show(state))
        whole.reset(show(state))
        times = []
        for seed in range(1 + 4 * repeats):
            made, (state, rollout) = _seconds(scan, state, seed)
            ways = partial(_loop, looped), whole.extend
            times.append((made, *(_seconds(way, *rollout)[0] for way in ways)))
    made, loop, extend = np.array(times[1:]).T
    ratios = median(loop / made), median(extend / made), extend.sum() / made.sum()
    return name, f"{1e3 * median(made):.1f} ms", *(f"{ratio:.2f}" for ratio in ratios)


def compare(repeats):
    states = {"repeats": repeats, "keep": Best(2), "render_later": _draw}
    images = {"repeats": repeats, "env_indices": range(4)}
    rows = [
        _row("1,024 envs' states, Best(2), a 64x64 network", 1024, True, **states),
        _row("The same with random actions", 1024, False, **states),
        _row("16 envs' images, 1 in 50 episodes of 4", 16, True, episode_trigger=50, **images),
        _row("The same with every episode of the 4", 16, True, **images),
    ]
    print_table(("128 steps of CartPole", "The scan", "A loop, to it", "extend", "In all"), rows)
