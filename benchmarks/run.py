"""Speed and memory of torchtd's commands, beside their rivals: `run.py [NAME ...]`.

Rates are the extra steps of a long command over a short one, divided by its extra time, so
they include metrics and logging but not start-up or compiling.
Each is the median of three timings. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).parent
DEEP = "algo=qrc env=cartpole +preset=yardstick"
STREAM = "algo=qrc_lambda env=minatar env.game=breakout algo.epsilon=0.1 eval.episodes=0"
TIMINGS = 3


class Command(NamedTuple):
    seconds: float
    peak_bytes: int
    summary: dict


def timed(name, *words, **environment):
    """The seconds and peak bytes of `python -m torchtd.NAME`."""
    began, line = time.perf_counter(), [sys.executable, "-m", f"torchtd.{name}", *words]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(
        subprocess.Popen(line, env=os.environ | environment, **quiet).pid, 0
    )
    if status:
        raise SystemExit(f"failed: {' '.join(line)}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def command(name, words, **environment):
    with tempfile.TemporaryDirectory() as out:
        figures = timed(name, *words.split(), f"out={out}", **environment)
        return Command(*figures, json.loads(Path(out, "summary.json").read_text()))


def train(words, **environment):
    done = command("train", f"device=cpu diagnostics.pictures=false {words}", **environment)
    if "engine=compiled" in words and done.summary["engine"] != "compiled":
        raise SystemExit(f"did not compile: {words}")
    return done


def rate(words, runs, steps):
    """Steps per second over all runs, and a long command."""
    words += f" num_seeds={runs} engine=compiled"
    short = min(train(f"{words} steps=1").seconds for _ in range(3))  # The first may compile.
    longs = [train(f"{words} steps={steps}") for _ in range(TIMINGS)]
    return runs * steps / (median(x.seconds for x in longs) - short), longs[0]


def loop_seconds(words, steps):
    """The time of one run's step in the compiled loop alone, on one core."""
    return script("loop.py", steps, *words.split())[0]


def script(name, *arguments):
    output = subprocess.check_output([sys.executable, HERE / name, *map(str, arguments)])
    return [float(word) for word in output.split()]


def race(study, words, runs, steps, metric, has_learned, *rival_options):
    """Ours beside JAX. Both must have learned, by the final RMSVE or by their mean episode.
    The rivals play no greedy episodes, so ours do not either."""
    ours, long = rate(words, runs, steps)
    (setting,) = long.summary["settings"]
    figure = setting["final" if metric == "rmsve" else "average"][metric]["mean"]
    rivals = (script("jax_rivals.py", study, runs, steps, *rival_options) for _ in range(TIMINGS))
    theirs, their_figure = map(median, zip(*rivals, strict=True))
    print(
        f"{' '.join([study, *rival_options])}, {runs:,} runs: {ours:,.0f} steps/s, JAX "
        f"{theirs:,.0f}, {ours / theirs:.2f}×. {metric} {figure:.3g}, JAX {their_figure:.3g}",
        flush=True,
    )
    if not (has_learned(figure) and has_learned(their_figure)):
        raise SystemExit(f"{study}: one side did not learn")
    return ours


def race_deep(runs, steps, *options, words="", least=50):
    """Random play lasts 22 steps."""
    words = f"{DEEP} eval.episodes=0 {words}"
    return race("deep", words, runs, steps, "episode_length", lambda x: x > least, *options)


def race_stream(runs, steps, *options, words=""):
    """Random play scores 0.4."""
    words = f"{STREAM} {words}"
    race("stream", words, runs, steps, "episode_return", lambda x: x > 0.6, *options)


def baird():
    for runs in (256, 1024, 16_384):
        race("baird", "algo=tdc env=baird", runs, 2**30 // runs, "rmsve", lambda x: x < 2.5)


def tiles():
    words = "algo=sarsa env=mountain_car eval.episodes=0"
    race("tiles", words, 128, 1_000_000, "episode_length", lambda length: length < 140)


def deep():
    race_deep(32, 12_000)


def sizes():
    for runs, steps, width, depth, batch in (
        (100, 10_000, 32, 2, 32),
        (8, 8000, 128, 3, 16),
        (4, 3000, 256, 2, 128),
        (2, 3000, 512, 2, 32),
    ):
        words = f"net.hidden=[{','.join([str(width)] * depth)}] algo.batch_size={batch}"
        options = f"width={width}", f"depth={depth}", f"batch_size={batch}"
        race_deep(runs, steps, *options, words=words, least=25)


def stream():
    race_stream(2, 30_000)


def parallel():
    words = "algo=pqn env=minatar env.game=breakout algo.epsilon=0.1 eval.episodes=0"
    race("parallel", words, 2, 100 * 4096, "episode_return", lambda x: x > 1)


def one_run():
    ours = race_deep(1, 150_000)
    (theirs,) = script("sb3_cartpole.py")
    print(f"  Stable-Baselines3's DQN: {theirs:,.0f} steps/s, {ours / theirs:.0f}×")
    ours, long = rate("algo=tdc env=baird", 1, 50_000_000)
    theirs, error = script("numpy_baird.py")
    if not max(error, long.summary["settings"][0]["final"]["rmsve"]["mean"]) < 5:  # From 5.3.
        raise SystemExit("baird, one run: one side did not learn")
    print(f"baird, one run: {ours:,.0f} steps/s, NumPy {theirs:,.0f}, {ours / theirs:.0f}×")


def large_table():
    one, *others = (
        loop_seconds(f"algo={algo} env=acrobot num_seeds=16", 20_000)
        for algo in ("q_learning", "retrace_q", "mc_control")
    )
    print(
        f"98,304 tile weights: {1e6 * one:.2f} µs a step. "
        f"Traces take {others[0] / one:.0f}× that, and Monte Carlo {others[1] / one:.0f}×"
    )


def sweep():
    seconds = loop_seconds("algo=td env=random_walk_1000 updates=expected", 500)
    print(f"An expected sweep over 1,000 states: {1e3 * seconds:.2f} ms")


def evaluation():
    played, unplayed = (rate(f"{DEEP} {x}", 32, 12_000)[0] for x in ("", "eval.episodes=0"))
    print(f"Greedy evaluation: {1 - played / unplayed:.0%} of the deep study")


def diagnostics():
    for words in (
        "algo=tdc env=baird",
        "algo=tdc env=baird num_seeds=1024 steps=100000",
        "algo=sarsa env=mountain_car num_seeds=128",
        "algo=qrc env=cartpole",
    ):
        for _ in range(2):  # The first may compile.
            with tempfile.TemporaryDirectory() as out:
                whole, own, pictures = script("diagnostics_share.py", *words.split(), f"out={out}")
        print(f"{words}: {own / whole:.1%} of {whole:.0f} s. Pictures take {pictures:.1f} s")


def gpu():
    import torch

    if not torch.cuda.is_available():
        print("No GPU: skipped.")
        return
    print(torch.cuda.get_device_name())
    race_deep(4096, 15_000, "gpu", words="device=cuda")
    race_stream(30, 30_000, "gpu", words="device=cuda")


def own_loop():
    subprocess.run([sys.executable, HERE / "own_loop.py"], check=True)


def start():
    def seconds(words, cache):
        with tempfile.TemporaryDirectory() as out:
            line = [sys.executable, HERE / "first_step.py", *words.split(), f"out={out}"]
            began, environment = time.perf_counter(), os.environ | {"TORCHTD_CACHE": cache}
            subprocess.run(line, env=environment, check=True, capture_output=True)
            return time.perf_counter() - began

    for words in ("algo=tdc env=baird", "algo=sarsa env=mountain_car", DEEP):
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (
                seconds(f"{words} num_seeds=32 engine=compiled", cache) for _ in range(4)
            )
        print(f"{words}: first step at {min(warm):.1f} s, {cold - min(warm):.0f} s more to compile")


def scale():
    """Time and memory by runs and by steps, and what metrics, checkpoints and a report cost."""
    words = "algo=tdc env=baird engine=compiled"
    for runs, steps in ((1000, 1000), (10_000, 1000), (100_000, 1000), (100_000, 10_000)):
        train(f"{words} num_seeds={runs} steps=1")
        seconds, peak, _ = train(f"{words} num_seeds={runs} steps={steps}")
        print(f"{runs:,} runs of {steps:,} steps: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    words += " num_seeds=1000 steps=100000"
    for more in (
        "eval_every=100000",
        "eval_every=100",
        "eval_every=100 metrics=[rmsve]",
        "checkpoint_seconds=0",
    ):
        print(f"1,000 runs of 100,000 steps, {more}: {train(f'{words} {more}').seconds:.1f} s")
    with tempfile.TemporaryDirectory() as out:
        grid = f"optim.lr=[{','.join(str(i / 1e4) for i in range(1, 101))}]"
        timed("train", grid, "num_seeds=1000", "engine=compiled", f"out={out}")
        seconds, peak = timed("report", out, f"out={out}/report")
    print(f"A report on 100 settings of 1,000 seeds: {seconds:.1f} s, {peak / 1e9:.2f} GB")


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
    words = "algo=dqn env=minatar steps=10 eval.episodes=0 engine=eager"
    small, large = (train(f"{words} algo.replay={slots}") for slots in (1000, 1_001_000))
    used, observations = large.peak_bytes - small.peak_bytes, 400 * 1e6
    print(f"Replay of a million frames, with its scalars: {used / observations:.2f}× the frames")


def logs():
    for shape in ("1000000x10", "2000x5000", "500000x10+5000000"):
        with tempfile.TemporaryDirectory() as folder:
            script("make_log.py", shape, file := Path(folder, "log.parquet"))
            seconds, peak, _ = command("evaluate", f"data={file} gamma=0.99")
        print(f"Evaluating {shape} steps: {seconds:.1f} s, {peak / 1e9:.2f} GB")


RACES = deep, one_run, sizes, stream, parallel, tiles, baird, large_table, sweep, evaluation, gym
OTHERS = diagnostics, own_loop, start, scale, large_mdp, replay, logs, gpu
BENCHMARKS = {f.__name__: f for f in (*RACES, *OTHERS)}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
