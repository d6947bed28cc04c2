"""Users' rules, problems, features and metrics in the trainer, and the checker of parts."""

import logging
from functools import partial

import numpy as np
import own_parts as own
import pytest
import torch
from recorded_weights import suited

import torchtd
from torchtd import Transition, report
from torchtd import train as command
from torchtd.agents.descending import Differentiate
from torchtd.config.files import options
from torchtd.errors import InputError
from torchtd.nets import Linear


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(torchtd.run, steps=20, eval_every=10, dtype="float64")


def test_a_rule_in_a_grid_is_td_at_one_end_and_the_residual_gradient_at_the_other(train):
    keys = "env=baird steps=20 num_seeds=2 optim.lr=0.01 dtype=float64"
    mixed = train(f"algo=td algo.rule=own_parts.Mixed +algo.mix=[0,1] {keys}")
    for weights, algo in zip(mixed.weights, ("td", "rg_naive"), strict=True):
        torch.testing.assert_close(weights, train(f"algo={algo} {keys}").weights[0])
    assert not (mixed.path / "checkpoint_2.pt").exists()  # One batch
    assert "theory" not in mixed.summary["settings"][0]


@pytest.mark.parametrize("rule", [own.Plain, own.Annealed, own.Twin, own.Scattered, own.Slow])
def test_a_loss_takes_the_steps_of_its_authors_own_loop(run, rule, monkeypatch, float64):
    batches, usual = [], Differentiate.__call__

    def record(self, update):
        batches.append(update.batch)
        usual(self, update)

    keys = {"algo": {"name": "td", "rule": rule}, "env": "boyan", "optim": {"lr": 0.02}}
    together = run(**keys, num_seeds=3).agent().network.weight
    run(**keys, steps=10, out="resumed")
    resumed = run(**keys, out="resumed").agent().network.weight
    monkeypatch.setattr(Differentiate, "__call__", record)
    monkeypatch.setattr("torchtd.engine.runs.Runs._can_batch", lambda *_: False)
    run(**keys)

    networks = [Linear(4, 1) for _ in range(1 + (rule is own.Twin))]
    loss = rule(*networks)
    optimizer = torch.optim.SGD(loss.parameters(), lr=0.02)
    for batch in batches[-20:]:
        optimizer.zero_grad()
        loss(Transition(*batch)).backward()
        optimizer.step()
    assert networks[0].weight.any()
    for found in (together, resumed):
        torch.testing.assert_close(found, networks[0].weight)


def test_a_renamed_rule_keeps_its_theory_and_defaults_and_a_changed_one_loses_them(run):
    built_in, renamed, changed = (
        run(algo={"name": "tdc", "rule": rule}, env="baird", steps=1)
        for rule in ("tdc", own.RenamedTDC, own.ChangedTDC)
    )
    theory = [x.summary["settings"][0].get("theory") for x in (built_in, renamed, changed)]
    assert theory[0] == theory[1] != theory[2] is None
    assert renamed.config["optim.lr"] == built_in.config["optim.lr"]


def test_a_task_with_a_tree_for_its_state_gets_grids_features_and_resuming(run):
    keys = {"algo": "sarsa", "features": own.Waves, "optim": {"lr": 0.1}, "num_seeds": 2}
    keys["eval"] = {"episodes": 1, "final_episodes": 1}
    grid = run(env={"_target_": own.Ledge, "wind": [0, 0.3]}, **keys)
    run(env=own.Ledge(wind=0.3), **keys, steps=10, out="alone")
    alone = run(env=own.Ledge(wind=0.3), **keys, out="alone")
    np.testing.assert_allclose(grid["weight_norm"][1], alone["weight_norm"][0])
    assert (grid["weight_norm"][0, :, -1] != grid["weight_norm"][1, :, -1]).all()
    assert alone.config["env.gamma"] == 0.9
    assert alone.agent().values([0.1, 2]).shape == (2,)


def test_a_metric_sees_its_own_settings_task_and_an_objects_vector_makes_no_grid(run):
    env, features = {"_target_": own.Ledge, "wind": [0, 0.3]}, own.Scaled(torch.tensor([1, 0.2]))
    result = run(algo="td", env=env, features=features, metrics=[own.Wind], steps=2)
    assert result["wind"][:, 0, -1].tolist() == [0, 0.3]


def test_an_mdp_from_a_function_is_solved_and_a_metric_reaches_the_report(train, tmp_path):
    words = "algo=lstd env=custom env._target_=own_parts.ring +env.states=3 steps=400 num_seeds=2"
    result = train(f"{words} metrics=[rmsve,own_parts.FirstValue]")
    assert (result.final("rmsve") < 0.2 * result.metrics["rmsve"][..., 0]).all()
    np.testing.assert_allclose(result.final("first_value")[0], result.weights[0]["weight"][:, 0, 0])
    about = result.summary["metrics"]["first_value"]
    assert (about["label"], about["better"]) == ("v(0)", "higher")
    report.main([str(result.path), "metric=first_value", f"out={tmp_path / 'report'}"])
    assert list((tmp_path / "report").glob("*.csv"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=td algo.rule=own_parts.Mixed +algo.mixx=1", "Did you mean 'algo.mix'"),
        ("algo=td algo.beta=1", "neither the trainer's key nor one of algo.rule=semi_gradient"),
        ("optim=adam optim.momentum=0.5", "optim=adam, which takes: betas"),
        ("algo=td algo.rule=own_parts.Plain algo.lam=0.5", "no form with eligibility traces"),
        ("algo.rule=own_parts.Ledge", "must be a subclass of torchtd.losses.Loss"),
        ("env=custom", "needs env._target_"),
        ("optim=custom optim._target_=torch.optim.LBFGS", "needs a closure"),
    ],
)
def test_what_a_part_cannot_take_is_refused_before_training(train, tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        train(f"{words} steps=2", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_in_a_multirun_one_job_that_takes_a_key_is_enough(tmp_path):
    command.main(["-m", "algo=td,tdrc", "algo.beta=2", "steps=2", f"out={tmp_path / 'multirun'}"])
    assert [x.config.get("algo.beta") for x in torchtd.results(tmp_path / "multirun")] == [None, 2]
    with pytest.raises(InputError, match=r"algo\.beta"):
        command.main(["-m", "algo=td,tdc", "algo.beta=2", "steps=2", f"out={tmp_path / 'none'}"])


def test_help_lists_a_parts_keys_with_their_meanings(capsys):
    command.main(["algo.rule=own_parts.Mixed", "optim=obgd", "--help"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "algo.mix=0.5" in printed
    assert "optim.kappa=2 κ. Larger values are more cautious." in printed


@pytest.mark.parametrize(
    ("part", "keys", "message"),
    [
        (own.Broadcasting, {"num_envs": 3}, r"`return \(batch.reward - self.*\[B, 1\] was comb"),
        (own.Branching, {}, r"`if batch.reward.sum\(\) > 0:`.*use `torch.where`"),
        (own.Remembering, {}, r"line \d+.*carries self.rewards"),
        (own.InNumpy, {}, r"line \d+.*carries self.count"),
        (own.Tiring, {}, r"`self.pay /= 2`.*changes self.pay"),
        (own.Jittery, {}, r"kept in Python.*`return random.random"),
        (own.Counting, {}, r"line \d+, `w.data -= .*likely cause"),
        (own.Stateful, {}, r"`self.time \+= 1`.*changes self.time"),
        (own.NumpyNoise, {}, r"np.random.rand.*draws from NumPy"),
        (own.EveryValue, {}, r"`return run.values.*Is a mean missing"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_the_checker_names_the_line_and_the_cause(part, keys, message):
    with pytest.raises(InputError, match=message):
        torchtd.check(part, **keys, engine="eager")


@pytest.mark.parametrize("part", [own.Annealed, own.Twin, own.Ledge(), own.ring, own.Waves])
def test_the_checker_passes_sound_parts(part, caplog):
    caplog.set_level(logging.INFO)
    torchtd.check(part, engine="eager")
    assert "Traced steps are the eager ones." in caplog.text


def test_a_rule_with_state_compiles_under_radam_with_clipping_and_weight_decay(caplog):
    words = "algo=td env=boyan algo.rule=own_parts.Annealed optim=radam optim.clip_norm=0.3"
    words += " optim.weight_decay=0.1 optim.decoupled_weight_decay=true --check"
    command.main(words.split())
    assert "So are compiled steps." in caplog.text


def others(group, *left_out):
    return [name for name in options(group) if name not in ("custom", "auto", *left_out)]


OF_STATES = "tabular", "inverted", "dependent"
BUILT_IN = [
    *(f"algo={name} {suited(name)}" for name in options("algo")),
    *(f"algo=td env={name}" for name in others("env", "file", "gym")),
    *(f"algo=tdc env=boyan optim={name}" for name in others("optim")),
    *(f"algo=td env=mountain_car features={name}" for name in others("features", *OF_STATES)),
    *(f"algo=td env=random_walk features={name}" for name in OF_STATES),
    *(f"algo=td env=random_walk net={name}" for name in others("net", "conv", "spiral")),
]


QUICK = ("algo=true_online_td ", "algo=lstd ", "algo=qrc_lambda ", "env=puddle_world", "optim=obgd")
"""The others take three minutes together."""


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(x, marks=[] if any(q in x for q in QUICK) else pytest.mark.long)
        for x in BUILT_IN
    ],
)
def test_the_checker_passes_every_built_in(words, caplog):
    command.main([*words.split(), "engine=eager", "--check"])
    assert "Traced steps are the eager ones." in caplog.text
