"""The rival: linear TDC on Baird's counterexample, written by hand in JAX for all cores.

Prints the steps per second, summed over runs and after compiling, and the final RMSVE.
"""

import os
import sys
import time

CORES = len(os.sched_getaffinity(0))
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CORES}"

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

FEATURES = jnp.column_stack([jnp.diag(jnp.array([2.0] * 6 + [1])), jnp.array([1.0] * 6 + [2])])


def next_state(seed, step):
    """Under the behaviour policy all seven are equally likely. A cheap hash favours JAX."""
    x = seed * jnp.uint32(0x9E3779B1) + step
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ (x >> 15)) * jnp.uint32(multiplier)
    return ((x >> 16) * 7) >> 16


def run(seed, steps):
    def update(step, carry):
        w, h, x = carry
        state = next_state(seed, step.astype(jnp.uint32))
        onward, rho = FEATURES[state], 7.0 * (state == 6)
        delta, estimate = jnp.sum(w * (0.99 * onward - x)), jnp.sum(h * x)
        w += 0.005 * rho * (delta * x - 0.99 * estimate * onward)
        return w, h + 0.05 * (rho * delta - estimate) * x, onward

    first = jnp.array([1.0] * 6 + [10, 1]), jnp.zeros(8), FEATURES[next_state(seed, 2**31 - 1)]
    w = jax.lax.fori_loop(0, steps, update, first)[0]
    return jnp.sqrt(jnp.mean((FEATURES @ w) ** 2))


if __name__ == "__main__":
    runs, steps = map(int, sys.argv[1:])
    seeds = jnp.arange(runs, dtype=jnp.uint32).reshape(CORES, -1)
    study = jax.pmap(jax.vmap(lambda seed: run(seed, steps)))
    study(seeds).block_until_ready()
    began = time.perf_counter()
    error = float(study(seeds).mean())
    print(runs * steps / (time.perf_counter() - began), error)
