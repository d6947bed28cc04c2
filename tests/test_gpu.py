"""The GPU path. Tests marked `cuda` skip without a GPU; the rest check what a CPU can."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from recorded_weights import CASES, suited

import torchtd
from torchtd.config.composing import compose_training
from torchtd.config.files import options
from torchtd.config.grid import grid
from torchtd.defaults import machine
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.engine.gpu import Gpu
from torchtd.engine.native import cuda, loop
from torchtd.experiment.population import Population
from torchtd.meters.base import Point
from torchtd.meters.control import GreedyTask
from torchtd.trees import Write, leaves

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
STUDIES = [
    "algo=tdc env=baird",
    "algo=sarsa env=mountain_car eval.max_steps=20",
    "algo=qrc env=cartpole algo.learning_starts=5 eval.max_steps=20",
]
_BRIEF = "eval.max_steps=20 eval.episodes=2 eval.final_episodes=2"
WHOLE_JOBS = [
    f"algo=dqn env=minatar env.game=freeway algo.replay=40 algo.learning_starts=5 {_BRIEF}",
    f"algo=stream_q env=minatar env.game=seaquest {_BRIEF}",
    f"algo=pqn env=minatar env.game=asterix num_envs=2 algo.rollout=3 algo.minibatches=2 {_BRIEF}",
    f"algo=qrc env=gym env.id=CartPole-v1 algo.learning_starts=5 {_BRIEF}",
    f"algo=retrace_q env=acrobot {_BRIEF}",
]


def resolved(words):
    return resolve(compose_training(words.split()))


@pytest.mark.parametrize(
    "words",
    [
        *(f"algo={algo} {suited(algo)}" for algo in options("algo")),
        *STUDIES,
        "algo=htd env=collision algo.lam=0.5 optim=adam",
        "algo=etd env=baird updates=expected algo.lam=0.5",
    ],
)
def test_a_step_stays_on_its_device_and_reads_no_value(words):
    """Meta tensors have no values to read, and do not mix with the CPU's."""
    runs = Population(grid(resolved(words) | {"device": "meta"}))
    state, context = runs.first_run()
    new = runs.program.advance(state, context, runs.program.noise(context["seed"], state["step"]))
    tensors = [x.values if isinstance(x, Write) else x for x in leaves(new) + leaves(context)]
    assert {x.device.type for x in tensors} == {"meta"}


def test_the_step_that_a_gpu_replays_is_the_eager_one(population, monkeypatch, tmp_path):
    """It goes through the same check and cache as on a GPU."""
    monkeypatch.setenv("TORCHTD_CACHE", str(tmp_path))
    monkeypatch.setattr(cuda, "capture", lambda work: work)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    monkeypatch.setattr(loop, "CompiledLoop", cuda.CapturedLoop)
    words = "algo=dqn env=cartpole net.hidden=[4] algo.learning_starts=2 algo.replay=9 num_seeds=2"
    eager, replayed = (population(f"{words} episodes=2") for _ in range(2))
    eager.start(Engine(), None)
    replayed.start(Engine(compiled=True, block=2, required=True), None)
    for each in (eager, replayed):
        assert each.advance(1, 200)
    torch.testing.assert_close(replayed.runs.read(), eager.runs.read())
    assert len(list(tmp_path.glob("*/verdict.json"))) == 1


def test_a_program_on_another_device_has_a_twin_on_the_cpu(population):
    words = f"{STUDIES[-1]} net.hidden=[4]"
    twin = Population(grid(resolved(words) | {"device": "meta"})).program.on_cpu()
    native = population(words)
    state, context = native.first_run()
    noise = native.program.noise(context["seed"], state["step"])
    torch.testing.assert_close(*(x.advance(state, context, noise) for x in (twin, native.program)))


def test_greedy_episodes_on_another_device_have_a_twin_on_the_cpu(population):
    words = f"{STUDIES[-1]} net.hidden=[4]"
    elsewhere, native = Population(grid(resolved(words) | {"device": "meta"})), population(words)
    returns = []
    for each in (elsewhere, native):
        meter = GreedyTask(native.assembly, native.settings, native.seeds)
        meter.program = GreedyTask(each.assembly, each.settings, each.seeds).program.on_cpu()
        native.start(Engine(), None)
        returns.append(meter(native.weights(), native.runs, Point())["eval_return"])
    assert returns[0] == returns[1] > 1


def start_cuda(*_):
    pytest.fail("CUDA was started")


@pytest.mark.long
def test_compiling_for_the_cpu_does_not_start_cuda(population, monkeypatch, tmp_path):
    from torch._inductor import codecache, select_algorithm
    from torch.utils._triton import has_triton

    # Inductor asks about the GPU only once in a process.
    codecache.CacheBase.get_system.cache_clear()
    has_triton.cache_clear()
    monkeypatch.setattr(select_algorithm, "_ALGORITHM_SELECTOR_CACHE", None)
    monkeypatch.setenv("TORCHTD_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start_cuda)
    population("algo=dqn env=cartpole device=cpu").start(Engine(True, required=True), None)


@pytest.mark.parametrize("name", sorted(options("optim").keys() - {"auto", "custom"}))
def test_an_optimizer_on_the_cpu_does_not_start_cuda(population, monkeypatch, name):
    gpu = torch.device("cuda")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: gpu)
    monkeypatch.setattr(torch.accelerator, "current_stream", start_cuda)
    runs = population(f"algo=td env=boyan optim={name} device=cpu")
    runs.start(Engine(), None)
    runs.advance(2, 2)
    assert runs.weights()["weight"].any()


@pytest.mark.parametrize(
    ("words", "device"),
    [
        ("algo=qrc env=cartpole num_seeds=4096", "cuda"),
        ("algo=qrc env=cartpole num_seeds=30", "cpu"),
        ("algo=qrc env=cartpole num_seeds=4096 steps=10", "cpu"),
        ("algo=qrc env=gym env.id=CartPole-v1 num_seeds=4096", "cpu"),
        ("algo=tdc env=baird num_seeds=100000", "cpu"),
    ],
)
def test_auto_takes_a_gpu_only_for_many_deep_runs(monkeypatch, words, device):
    monkeypatch.setattr(machine, "usable_gpu", lambda: Gpu("H100", fault=None))
    assert resolved(f"{words} workers=8")["device"] == device


@pytest.mark.cuda
@needs_a_gpu
@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("words", [*STUDIES, *WHOLE_JOBS])
def test_a_gpu_agrees_with_the_cpu_and_resumes(train, words, engine):
    words += " eval_every=24 num_seeds=4 dtype=float64"
    on_gpu = f"{words} device=cuda engine={engine}"
    gpu, cpu = train(f"{on_gpu} steps=36"), train(f"{words} steps=48 device=cpu")
    train(f"{on_gpu} steps=48", out=gpu.path)
    assert gpu.summary["engine"] == engine
    for name in {"weight_norm", "eval_return", "rmsve"} & {*cpu.metrics}:
        assert_allclose(gpu.metrics[name], cpu.metrics[name], rtol=1e-8)


@pytest.mark.cuda
@needs_a_gpu
@pytest.mark.parametrize("words", CASES)
def test_each_algorithm_compiles_for_a_gpu(train, words):
    words += " steps=24 num_seeds=2 dtype=float64"
    gpu, cpu = train(f"{words} device=cuda engine=compiled"), train(f"{words} device=cpu")
    assert_allclose(gpu.metrics["weight_norm"], cpu.metrics["weight_norm"], rtol=1e-8)


@pytest.mark.cuda
@needs_a_gpu
def test_a_default_job_learns_on_a_gpu_and_goes_on_on_the_cpu(train):
    words = "algo=pqn env=cartpole num_seeds=8"
    gpu = train(f"{words} device=cuda")
    assert np.median(gpu.final("eval_return")) > 400
    assert torchtd.load(gpu.path).act(np.zeros(4)) in (0, 1)
    trained = int(gpu.metrics["step"][-1])
    longer = train(f"{words} device=cpu engine=eager steps={trained + 1}", out=gpu.path)
    assert longer.metrics["step"][-1] > trained


@pytest.mark.cuda
@needs_a_gpu
def test_the_host_does_not_wait_between_evaluation_points(population):
    runs = population(f"{STUDIES[-1]} device=cuda num_seeds=4")
    runs.start(Engine(compiled=True), None)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert runs.advance(100, 100)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert runs.runs.read("step").tolist() == [100] * 4
