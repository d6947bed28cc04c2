"""The rivals: five studies by hand in JAX, each a jitted loop, vmapped over runs on all cores.

    jax_rivals.py baird|tiles|deep|stream|parallel RUNS STEPS [gpu] [KEY=NUMBER ...]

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
from jax.lax import fori_loop, scan, stop_gradient  # noqa: E402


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


def deep(seed, steps, width=64, depth=2, batch_size=32, slots=10_000):
    """QRC on CartPole, with Adam and one batch every step. Gives the mean episode length."""
    trunk = {f"layer {i}": (width if i else 4, width) for i in range(depth)}
    sizes, optimizer = trunk | {"q": (width, 2)}, optax.adam(1e-3)
    net = {"h": jnp.zeros((width, 2))}
    for i, (name, size) in enumerate(sizes.items()):
        key, bound = jax.random.key(len(sizes) * seed + i), size[0] ** -0.5
        net[name] = jax.random.uniform(key, size, minval=-bound, maxval=bound), jnp.zeros(size[1])

    def forward(net, x):
        for name in trunk:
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
        u = bits(seed, 1024 * step + jnp.arange(batch_size + 6)) / 2**16
        action = jnp.where(u[0] < 0.1, u[1] < 0.5, forward(net, state)[0].argmax())
        reached, over = pole(state, action)
        row = jnp.hstack([state, reached, action, jnp.where(over, 0, 0.99)])
        memory = memory.at[step % slots].set(row)
        batch = memory[(u[6:] * jnp.minimum(step + 1, slots)).astype(jnp.int32)]
        change, moments = optimizer.update(jax.grad(surrogate)(net, batch), moments)
        state = jnp.where(over, (u[2:6] - 0.5) / 10, reached)
        return optax.apply_updates(net, change), moments, state, memory, ended + over

    first = net, optimizer.init(net), jnp.zeros(4), jnp.zeros((slots, 10)), 0
    return steps / jnp.maximum(fori_loop(0, steps, update, first)[-1], 1)


WALL = np.isin(np.arange(10), (1, 2, 3))[:, None] * np.ones((10, 10), np.float32)


def serve(side):
    """Breakout at its start, after docs/minatar_rules.md. The ball comes from the left if `side`
    is 0, and else from the right."""
    ball = {"row": 3, "column": 9 * side, "down": 1, "right": 1 - 2 * side, "ploughing": False}
    return ball | {"trail": 30 + 9 * side, "paddle": 4, "bricks": WALL}


def play(game, action):
    """The next state, the reward, and whether the ball was missed."""
    paddle = jnp.clip(game["paddle"] + jnp.array([0, -1, 1])[action], 0, 9)
    column = jnp.clip(game["column"] + game["right"], 0, 9)
    right = jnp.where(column == game["column"], -game["right"], game["right"])
    row = game["row"] + game["down"]
    brick = game["bricks"][row.clip(0), column] > 0
    breaks = brick & ~game["ploughing"]
    square = (row == 9) & (paddle == game["column"])
    glancing = (row == 9) & ~square & (paddle == column)
    returns = (row < 0) | breaks | square | glancing
    bricks = game["bricks"].at[row.clip(0), column].add(-1.0 * breaks)
    after = {
        "row": jnp.where(returns, game["row"], row),
        "column": column,
        "down": jnp.where(returns, -game["down"], game["down"]),
        "right": jnp.where(glancing, -right, right),
        "ploughing": brick,
        "trail": 10 * game["row"] + game["column"],
        "paddle": paddle,
        "bricks": jnp.where((row == 9) & ~bricks.any(), WALL, bricks),
    }
    return after, 1.0 * breaks, (row == 9) & ~returns


def frame(game):
    cells = 90 + game["paddle"], 10 * game["row"] + game["column"], game["trail"]
    dots = (np.arange(100).reshape(10, 10) == cell for cell in cells)
    return jnp.stack([*dots, game["bricks"]], -1)


def network(key):
    """16 filters and 128 units, for `outputs`."""
    sizes = [(36, 16), (1024, 128), (128, 3)]
    draws = (jax.random.uniform(jax.random.fold_in(key, n), (n, m)) for n, m in sizes)
    return [((2 * w - 1) * len(w) ** -0.5, jnp.zeros(w.shape[1])) for w in draws]


def outputs(net, x):
    x = jnp.concatenate([x[i : i + 8, j : j + 8] for i, j in np.ndindex(3, 3)], -1)
    for w, b in net[:-1]:
        x = jax.nn.leaky_relu(jax.nn.standardize((x @ w + b).ravel(), epsilon=1e-5))
    return x @ net[-1][0] + net[-1][1]


def stream(seed, steps):
    """QRC(λ) on Breakout: two conv nets with layer norm, traces and SGD. Gives the mean return."""

    def update(step, carry):
        nets, (trace_q, trace_h, z), game, held, x, moments, (paid, ended) = carry
        u = bits(seed, 4 * step + jnp.arange(4))
        q, pull_back = jax.vjp(partial(outputs, x=x), nets["q"])
        action = jnp.where(u[0] < 0.1 * 2**16, 3 * u[1] >> 16, q.argmax()).astype(jnp.int32)
        held = jnp.where(u[2] < 0.1 * 2**16, held, action)
        game, reward, over = play(game, held)
        game = jax.tree.map(partial(jnp.where, over), serve((u[3] & 1).astype(jnp.int32)), game)
        seen = frame(game)
        moments += (jnp.stack([seen, seen]) - moments) / (step + 2)  # A cell is its own square.
        onward = (seen - moments[0]) * jax.lax.rsqrt(moments[1] - moments[0] ** 2 + 1e-8)

        (slope_q,) = pull_back(jax.nn.one_hot(action, 3))
        h, slope_h = jax.value_and_grad(lambda net: outputs(net, x)[action])(nets["h"])
        ahead, slope_ahead = jax.value_and_grad(
            lambda net: jnp.where(over, 0, 0.99) * outputs(net, onward).max()
        )(nets["q"])
        delta, z = reward + ahead - q[action], z + h
        trace_q, trace_h = jax.tree.map(jnp.add, (trace_q, trace_h), (slope_q, slope_h))
        nets = {
            "q": jax.tree.map(
                lambda w, e, now, later: w + 1e-4 * (delta * e + (z - h) * now - z * later),
                *(nets["q"], trace_q, slope_q, slope_ahead),
            ),
            "h": jax.tree.map(
                lambda w, e, now: w + 1e-5 * (delta * e - h * now - w), nets["h"], trace_h, slope_h
            ),
        }
        decay = jnp.where(over | (action != q.argmax()), 0, 0.99 * 0.8)
        traces = jax.tree.map(lambda e: decay * e, (trace_q, trace_h, z))
        return nets, traces, game, held, onward, moments, (paid + reward, ended + over)

    nets = {name: network(jax.random.key(2 * seed + i)) for i, name in enumerate("qh")}
    traces = *jax.tree.map(jnp.zeros_like, (nets["q"], nets["h"])), 0.0
    blank = jnp.zeros((10, 10, 4))
    first = nets, traces, serve(0), 0, blank, jnp.stack([blank, blank + 1]), (0.0, 0)
    paid, ended = fori_loop(0, steps, update, first, unroll=2)[-1]
    return paid / ended


def parallel(seed, steps, envs=128, length=32, epochs=2, minibatches=32):
    """PQN on Breakout, with ε = 0.1. Gives the mean return."""
    optimizer = optax.chain(optax.clip_by_global_norm(10), optax.radam(5e-4))
    values, rows = jax.vmap(outputs, (None, 0)), envs * length

    def move(game, held, q, u):
        action = jnp.where(u[0] < 0.1 * 2**16, 3 * u[1] >> 16, q.argmax()).astype(jnp.int32)
        held = jnp.where(u[2] < 0.1 * 2**16, held, action)
        game, reward, over = play(game, held)
        game = jax.tree.map(partial(jnp.where, over), serve((u[3] & 1).astype(jnp.int32)), game)
        return game, held, action, reward, over

    def cycle(number, carry):
        net, moments, world, paid, ended = carry

        def collect(world, step):
            q = values(net, x := jax.vmap(frame)(world[0]))
            u = bits(seed, (4 * envs * step + jnp.arange(4 * envs)).reshape(envs, 4))
            game, held, *outcome = jax.vmap(move)(*world, q, u)
            return (game, held), (x, q.max(1), *outcome)

        def earlier(following, step):
            best, reward, over = step
            target = reward + jnp.where(over, 0, 0.99 * following)
            return best + 0.65 * (target - best), target

        def error(net, some):
            q = jnp.take_along_axis(values(net, x[some]), action[some, None], 1)[:, 0]
            return optax.l2_loss(q, targets[some]).mean()

        def learn(carry, some):
            change, moments = optimizer.update(jax.grad(error)(carry[0], some), carry[1])
            return (optax.apply_updates(carry[0], change), moments), None

        world, (x, best, action, reward, over) = scan(
            collect, world, number * length + jnp.arange(length)
        )
        last = values(net, jax.vmap(frame)(world[0])).max(1)
        targets = scan(earlier, last, (best, reward, over), reverse=True)[1].ravel()
        x, action = x.reshape(rows, 10, 10, 4), action.ravel()
        keys = bits(~seed, epochs * rows * number + jnp.arange(epochs * rows)).reshape(epochs, rows)
        net, moments = scan(
            learn, (net, moments), keys.argsort().reshape(epochs * minibatches, -1)
        )[0]
        return net, moments, world, paid + reward.sum(), ended + over.sum()

    net, sides = network(jax.random.key(seed)), jnp.arange(envs) % 2
    first = net, optimizer.init(net), (jax.vmap(serve)(sides), 0 * sides), 0.0, 0
    paid, ended = fori_loop(0, steps // rows, cycle, first)[-2:]
    return paid / ended


STUDIES = {
    "baird": (baird, 32),
    "tiles": (tiles, 16),
    "deep": (deep, 4),
    "stream": (stream, 1),
    "parallel": (parallel, 1),
}

if __name__ == "__main__":
    (study, block), (runs, steps) = STUDIES[sys.argv[1]], map(int, sys.argv[2:4])
    sizes = {key: int(x) for key, _, x in (word.partition("=") for word in sys.argv[4:]) if x}
    if "gpu" in sys.argv and jax.default_backend() != "gpu":
        raise SystemExit("JAX finds no GPU: install its CUDA build.")
    seeds = np.arange(runs, dtype=np.uint32).reshape(np.gcd(runs, jax.device_count()), -1)
    block = block if jax.default_backend() == "cpu" else runs
    in_blocks = partial(jax.lax.map, lambda seed: study(seed, steps, **sizes), batch_size=block)
    compiled = jax.pmap(in_blocks).lower(seeds).compile()
    began = time.perf_counter()
    figure = float(np.mean(compiled(seeds)))
    print(runs * steps / (time.perf_counter() - began), figure)
