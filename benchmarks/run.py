"""Speed and memory of torchtd's commands, beside their rivals: `run.py [NAME ...]`.

Rates are the extra steps of a long command over a short one, divided by its extra time, so
they include metrics and logging but not start-up or compiling. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Command(NamedTuple):
    seconds: float
    peak_bytes: int
    final: dict


def command(name, words):
    """The seconds and peak bytes of `python -m torchtd.NAME`, and its summary."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        line = [sys.executable, "-m", f"torchtd.{name}", *words.split(), f"out={out}"]
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise SystemExit(f"failed: {words}")
        return seconds, usage.ru_maxrss * 1024, json.loads(Path(out, "summary.json").read_text())


def train(words):
    seconds, peak_bytes, summary = command("train", words)
    if "engine=compiled" in words and summary["engine"] != "compiled":
        raise SystemExit(f"did not compile: {words}")
    final = {name: x["mean"] for name, x in summary["settings"][0]["final"].items()}
    return Command(seconds, peak_bytes, final)


def rate(words, runs, steps):
    """Steps per second over all runs, and the long command."""
    words += f" num_seeds={runs} engine=compiled"
    train(f"{words} steps=1")  # Fills the cache of compiled code.
    short, long = train(f"{words} steps=1"), train(f"{words} steps={steps}")
    return runs * steps / (long.seconds - short.seconds), long


def script(name, *arguments):
    output = subprocess.check_output([sys.executable, HERE / name, *map(str, arguments)])
    return [float(word) for word in output.split()]


def start():
    print(f"algo=tdc env=baird, whole command: {train('algo=tdc env=baird').seconds:.1f} s")


def baird():
    ours, long = rate("algo=tdc env=baird", 1024, 500_000)
    theirs, error = script("jax_baird.py", 1024, 500_000)
    print(
        f"Baird, 1,024 runs: {ours / 1e6:.1f} M steps/s, JAX {theirs / 1e6:.1f} M, "
        f"{ours / theirs:.2f}×. RMSVE {long.final['rmsve']:.2f}, JAX {error:.2f}"
    )


def tiles():
    ours, _ = rate("algo=sarsa env=mountain_car eval.episodes=0", 128, 100_000)
    print(f"Mountain Car, tiles, 128 runs: {ours / 1e6:.1f} M steps/s")


def deep():
    ours, _ = rate("algo=qrc env=cartpole +preset=yardstick eval.episodes=0", 32, 8000)
    print(f"CartPole, QRC, 32 runs: {ours / 1e3:.1f} k steps/s")


def gym():
    words = "algo=dqn env=gym env.id=CartPole-v1 algo.n=1 algo.learning_starts=0 eval.episodes=0"
    (ours, _), (theirs,) = rate(words, 1, 40_000), script("sb3_cartpole.py")
    print(f"Gymnasium, one DQN: {ours:.0f} updates/s, SB3 {theirs:.0f}, {ours / theirs:.1f}×")


def large_mdp():
    words = "algo=tdc env=random_mdp env.states=5000 env.num_features=500 steps=200000"
    train(words)
    usual, once = train(words), train(f"{words} eval_every=200000")
    print(
        f"5,000 states, 500 features: {usual.peak_bytes / 1e9:.2f} GB, {usual.seconds:.1f} s, "
        f"and {once.seconds:.1f} s if evaluated only at the ends"
    )


def replay():
    words = "algo=dqn env=gym env.id=MinAtar/Breakout-v1 steps=10 eval.episodes=0 engine=eager"
    small, large = (train(f"{words} algo.replay={slots}") for slots in (1000, 1_001_000))
    used, observations = large.peak_bytes - small.peak_bytes, 400 * 1e6
    print(f"Replay of a million frames, with its scalars: {used / observations:.2f}× the frames")


def logs():
    for shape in ("1000000x10", "2000x5000", "500000x10+5000000"):
        with tempfile.TemporaryDirectory() as folder:
            script("make_log.py", shape, file := Path(folder, "log.parquet"))
            seconds, peak, _ = command("evaluate", f"data={file} gamma=0.99")
        print(f"Evaluating {shape} steps: {seconds:.1f} s, {peak / 1e9:.2f} GB")


BENCHMARKS = {f.__name__: f for f in (start, baird, tiles, deep, gym, large_mdp, replay, logs)}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
