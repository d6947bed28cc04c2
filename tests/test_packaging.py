"""The wheel and the examples."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_from_an_empty_folder(tmp_path):
    source, site, empty = (tmp_path / name for name in ("source", "site", "empty"))
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", str(source)]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    for ours, packed in ((ROOT / "torchtd", "*.py"), (ROOT / "conf", "*.yaml")):
        there = site / "torchtd" / ("conf" if ours.name == "conf" else "")
        assert all((there / p.relative_to(ours)).exists() for p in ours.rglob(packed))
    empty.mkdir()
    for words, expected in (("--help", str(site)), ("steps=2", "rmspbe")):
        command, env = [sys.executable, "-m", "torchtd.train", words], {"PYTHONPATH": str(site)}
        assert expected in subprocess.check_output(
            command, cwd=empty, env=os.environ | env, text=True
        )


def test_the_ppo_example_learns():
    returns = runpy.run_path(str(ROOT / "examples/ppo.py"))["train"](rollouts=16)
    assert sum(returns[-20:]) > 3 * sum(returns[:20])


def test_the_examples_learn():
    errors = runpy.run_path(str(ROOT / "examples/own_loop.py"))["errors"]
    assert errors.pop("TD") > 20  # From 8.2.
    assert max(errors.values()) < 1
    loss = runpy.run_path(str(ROOT / "examples/average_reward.py"))["loss"]
    assert 1.5 < loss.state["average_reward"] < 3.5


def test_the_example_network_plugs_in(train, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    result = train(
        "algo=tdrc steps=5 net=custom net._target_=examples.own_network.Gated +net.width=8"
    )
    assert result.weights[0]["head.weight"].shape == (1, 1, 8)
