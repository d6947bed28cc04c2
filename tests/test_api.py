"""`torchtd.run`, in this process and in a Jupyter kernel."""

import gc
import logging
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import wait_for
from jupyter_client.manager import start_new_kernel

import torchtd
from torchtd.errors import InputError


def process():
    logger = logging.getLogger("torchtd")
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        (threading.active_count(), torch.get_num_threads(), gc.get_threshold(), gc.isenabled()),
        (list(logger.handlers), logger.level, logger.propagate, list(logging.root.handlers)),
        (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
    )


def test_it_gives_what_the_command_gives_and_leaves_the_process_as_it_was(train, tmp_path):
    before = process()
    optim = {"name": "adam", "lr": np.array([0.01, 0.02])}
    result = torchtd.run(algo="tdrc", env="boyan", optim=optim, steps=9, out=tmp_path / "out")
    assert process() == before
    command = train("algo=tdrc env=boyan optim=adam optim.lr=[0.01,0.02] steps=9")
    np.testing.assert_array_equal(result["rmsve"], command.metrics["rmsve"])
    assert len(result.frame()) == result["rmsve"].size
    assert len(result.plot().axes[0].lines) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 3}, "Did you mean 'steps'"),
        ({"algo": "tcd"}, "Did you mean"),
        ({"optim": {"lr": "fast"}}, "optim.lr must be a number"),
        ({"algo": {"beta": torch.ones(2, 2)}}, "a run folder cannot store"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        torchtd.run(**arguments)


CELL = """
import torchtd
from torchtd.losses import SemiGradient

class Halved(SemiGradient):
    def surrogate(self, batch, eligibility):
        return super().surrogate(batch, eligibility) / 2

def train(steps, out):
    rule = {"name": "td", "rule": Halved}
    keys = {"eval_every": 50, "engine": "eager", "checkpoint_seconds": 0, "optim": {"lr": 0.2}}
    return torchtd.run(algo=rule, env="boyan", steps=steps, out=out, **keys)
"""


def test_a_notebooks_class_trains_and_resumes_after_an_interrupt_and_a_restart(tmp_path, train):
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def execute(code):
        reply = client.execute_interactive(code, timeout=120, output_hook=lambda _: None)
        assert reply["content"]["status"] == "ok", reply["content"]

    try:
        execute(CELL)
        client.execute("train(10**6, 'out')")
        wait_for((tmp_path / "out/checkpoint.pt").exists)
        manager.interrupt_kernel()
        stop = client.get_shell_msg(timeout=60)["content"]
        assert stop["ename"] == "KeyboardInterrupt"
        assert "out='out'" in stop["evalue"]
        manager.restart_kernel(now=True)
        client.wait_for_ready(60)
        execute(CELL)
        saved = torch.load(tmp_path / "out/checkpoint.pt")["runs"]["state"][0]
        steps = int(saved["step"]) + 60
        execute(f"train({steps}, 'out').agent().values([0])")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    td = train(f"algo=td env=boyan optim.lr=0.1 eval_every=50 steps={steps}")
    (result,) = torchtd.results(Path(tmp_path, "out"))
    np.testing.assert_allclose(result["rmsve"], td.metrics["rmsve"], rtol=1e-5)
    assert result.agent().values([0]).isfinite()
