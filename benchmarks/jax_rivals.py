"""The rivals: three studies by hand in JAX, each a jitted loop, vmapped over runs on all cores.

    jax_rivals.py baird|tiles|deep RUNS STEPS

Prints the steps per second, summed over runs and after compiling, and a figure of learning.
Two things favour JAX. Random numbers come from a cheap hash, and a CPU takes the runs in blocks of
the size that is fastest for each study.
"""

import os
import sys
import time
from functools import partial

CORES = len(os.sched_getaffinity(0))
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CORES}"

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import optax  # noqa: E402
from jax.lax import fori_loop, stop_gradient  # noqa: E402


def bits(seed, counter):
    """Sixteen random bits for each counter."""
    x = seed * jnp.uint32(0x9E3779B1) + jnp.asarray(counter).astype(jnp.uint32)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ (x >> 15)) * jnp.uint32(multiplier)
    return x >> 16


def baird(seed, steps):
    """Linear TDC. Gives the final RMSVE."""
    table = jnp.column_stack([jnp.diag(jnp.array([2.0] * 6 + [1])), jnp.array([1.0] * 6 + [2])])

    def update(step, carry):
        w, h, x = carry
        state = bits(seed, step) * 7 >> 16  # Under the behaviour policy all are equally likely.
        onward, rho = table[state], 7.0 * (state == 6)
        delta, estimate = jnp.sum(w * (0.99 * onward - x)), jnp.sum(h * x)
        w += 0.005 * rho * (delta * x - 0.99 * estimate * onward)
        return w, h + 0.05 * (rho * delta - estimate) * x, onward

    first = jnp.array([1.0] * 6 + [10, 1]), jnp.zeros(8), table[bits(seed, 2**31 - 1) * 7 >> 16]
    return jnp.sqrt(jnp.mean((table @ fori_loop(0, steps, update, first)[0]) ** 2))


def tiles(seed, steps):
    """Greedy Sarsa with 8 tilings on Mountain Car. Gives the mean length of an episode."""
    tiling = np.arange(8)

    def rows_of(x, v):
        across = ((x + 1.2) * (8 / 1.7) + tiling / 8).astype(jnp.int32)
        up = ((v + 0.07) * (8 / 0.14) + (3 * tiling % 8) / 8).astype(jnp.int32)
        return 81 * tiling + 9 * across + up

    def update(step, carry):
        w, x, v, rows, action, finished = carry
        v = jnp.clip(v + (action - 1) / 1000 - jnp.cos(3 * x) / 400, -0.07, 0.07)
        x = jnp.maximum(x + v, -1.2)
        goal = x >= 0.5
        v = jnp.where(goal | (x == -1.2), 0, v)
        x = jnp.where(goal, bits(seed, step) * (0.2 / 2**16) - 0.6, x)
        onward = rows_of(x, v)
        q = w.at[onward].get(mode="promise_in_bounds").sum(0)
        taken = w.at[rows, action]
        delta = jnp.where(goal, 0, q.max()) - 1 - taken.get(mode="promise_in_bounds").sum()
        w = taken.add(delta / 16, mode="promise_in_bounds", unique_indices=True)
        return w, x, v, onward, q.argmax(), finished + goal

    x, v = jnp.float32(-0.5), jnp.float32(0)
    first = jnp.zeros((8 * 81, 3)), x, v, rows_of(x, v), 1, 0
    return steps / jnp.maximum(fori_loop(0, steps, update, first)[-1], 1)


def pole(state, action):
    """CartPole's next state, and whether the episode is over."""
    _, velocity, theta, omega = state
    sin, cos = jnp.sin(theta), jnp.cos(theta)
    shared = (jnp.where(action, 10.0, -10.0) + omega * omega * sin / 20) / 1.1
    angular = 2 * (9.8 * sin - shared * cos) / (4 / 3 - cos * cos / 11)
    state += jnp.array([velocity, shared - angular * cos / 22, omega, angular]) / 50
    return state, (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > np.radians(12))


def deep(seed, steps, slots=10_000):
    """QRC on CartPole: 64-64, Adam, a batch of 32 every step. Gives the mean episode length."""
    sizes, optimizer = {"first": (4, 64), "second": (64, 64), "q": (64, 2)}, optax.adam(1e-3)
    net = {"h": jnp.zeros((64, 2))}
    for i, (name, size) in enumerate(sizes.items()):
        key, bound = jax.random.key(3 * seed + i), size[0] ** -0.5
        net[name] = jax.random.uniform(key, size, minval=-bound, maxval=bound), jnp.zeros(size[1])

    def forward(net, x):
        for name in ("first", "second"):
            x = jnp.maximum(x @ net[name][0] + net[name][1], 0)
        return x @ net["q"][0] + net["q"][1], x

    def surrogate(net, batch):
        before, after, (action, discount) = batch[:, :4], batch[:, 4:8], batch[:, 8:].T
        (q, hidden), onward = forward(net, before), discount * forward(net, after)[0].max(1)
        q, h = (
            jnp.where(action > 0, x[:, 1], x[:, 0]) for x in (q, stop_gradient(hidden) @ net["h"])
        )
        delta = stop_gradient(1 + onward - q)
        rows = stop_gradient(h) * onward - delta * q + (h - delta) ** 2 / 2
        return rows.mean() + jnp.sum(net["h"] ** 2) / 2

    def update(step, carry):
        net, moments, state, memory, ended = carry
        u = bits(seed, 64 * step + jnp.arange(38)) / 2**16
        action = jnp.where(u[32] < 0.1, u[33] < 0.5, forward(net, state)[0].argmax())
        reached, over = pole(state, action)
        row = jnp.hstack([state, reached, action, jnp.where(over, 0, 0.99)])
        memory = memory.at[step % slots].set(row)
        batch = memory[(u[:32] * jnp.minimum(step + 1, slots)).astype(jnp.int32)]
        change, moments = optimizer.update(jax.grad(surrogate)(net, batch), moments)
        state = jnp.where(over, (u[34:] - 0.5) / 10, reached)
        return optax.apply_updates(net, change), moments, state, memory, ended + over

    first = net, optimizer.init(net), jnp.zeros(4), jnp.zeros((slots, 10)), 0
    return steps / jnp.maximum(fori_loop(0, steps, update, first)[-1], 1)


if __name__ == "__main__":
    study, block = {"baird": (baird, 32), "tiles": (tiles, 16), "deep": (deep, 4)}[sys.argv[1]]
    runs, steps = map(int, sys.argv[2:4])
    if sys.argv[4:] == ["gpu"] and jax.default_backend() != "gpu":
        raise SystemExit("JAX finds no GPU: install its CUDA build.")
    seeds = np.arange(runs, dtype=np.uint32).reshape(np.gcd(runs, jax.device_count()), -1)
    block = block if jax.default_backend() == "cpu" else runs
    in_blocks = partial(jax.lax.map, lambda seed: study(seed, steps), batch_size=block)
    compiled = jax.pmap(in_blocks).lower(seeds).compile()
    began = time.perf_counter()
    figure = float(np.mean(compiled(seeds)))
    print(runs * steps / (time.perf_counter() - began), figure)
