"""What released versions stored still loads, reports and extends."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from conftest import Result
from numpy.testing import assert_allclose
from test_resuming import signal_at_step

import torchtd
from torchtd import report
from torchtd.building import choices
from torchtd.errors import Interrupted
from torchtd.losses import TDRC

RELEASED = Path(__file__).parent / "released/format_1"
COMMANDS = json.loads((RELEASED / "commands.json").read_text("utf-8"))


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_released_folder_reaches_the_numbers_that_its_release_reached(released, train, name):
    expected = dict(np.load(f"{name}.npz"))
    if name != "unfinished":
        before = torchtd.load(name, seed=0).network.state_dict()
        for key, w in Result(Path(name)).weights[0].items():
            torch.testing.assert_close(before.get(key, w[0]), w[0])
    ours = train(COMMANDS[name]["extended"], out=name)
    reached = ours.metrics
    for i, weights in enumerate(ours.weights):
        reached |= {f"weights/{i}/{key}": w.numpy() for key, w in weights.items()}
    sampled = "optimal_actions" not in reached
    for key, values in expected.items():
        # Later points play other episodes than the release did.
        points = slice(3) if key == "eval_return" and sampled else slice(None)
        assert_allclose(reached[key][..., points], values[..., points], 1e-9, 1e-12, err_msg=key)
    torchtd.load(name)


def test_released_folders_report_and_count_as_finished(released, train, capsys, caplog):
    found = {result.path.name for result in torchtd.results(".")}
    assert found == COMMANDS.keys() - {"unfinished", "unfinished_extension"}
    assert torchtd.results("grid").frame()["algo.lam"].unique().to_list() == [0, 0.5]
    report.main(["grid", "compiled", "replay", "rerun=true", "out=report"])
    assert "fresh" in capsys.readouterr().out
    for name in ("replay", "gymnasium_discrete", "custom_network"):
        caplog.clear()
        train(COMMANDS[name]["stored"], out=name)
        assert "already finished" in caplog.text


def test_a_released_agent_gives_values_in_the_rewards_own_units(released, train, monkeypatch):
    learner = torch.load("normalized/checkpoint.pt")["runs"]["state"][0]["learner"]
    scale = pytest.approx(learner["returns"]["variance"][1].sqrt())
    assert torchtd.load("normalized", seed=1).network.reward_scale == scale
    signal_at_step(monkeypatch, signal.SIGINT, 30)
    with pytest.raises(Interrupted):
        train(COMMANDS["normalized"]["extended"], out="normalized")
    assert torchtd.load("normalized", seed=1).network.reward_scale == scale


def test_a_new_key_or_default_strands_no_folder(train, monkeypatch):
    words = "algo=tdrc env=boyan eval_every=5"
    out, whole = train(f"{words} steps=10").path, train(f"{words} steps=20")
    stored = yaml.safe_load((out / "config.yaml").read_text("utf-8"))
    del stored["algo"]["rho_on_aux"], stored["optim"]["momentum"]
    (out / "config.yaml").write_text(yaml.safe_dump(stored), "utf-8")
    torchtd.load(out)

    usual = TDRC.__init__

    def of_a_later_version(self, value, aux, beta=0.25, brand_new=False, **options):
        usual(self, value, aux, beta, **options)

    monkeypatch.setattr(TDRC, "__init__", of_a_later_version)
    monkeypatch.setattr(choices, "_part", choices._part.__wrapped__)
    assert "brand_new" in choices.part("algo", "tdrc").keys
    torch.testing.assert_close(train(f"{words} steps=20", out=out).weights, whole.weights)
