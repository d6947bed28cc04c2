"""Defaults change only on purpose, and never what is learned."""

import pytest
import torch
import yaml
from defaults_snapshot import FILE, PROBLEMS, composed, joined, lines

from torchtd.config.files import options
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.errors import InputError


@pytest.mark.parametrize("algo", options("algo"))
def test_the_defaults_are_those_of_the_snapshot(algo):
    """After a deliberate change, run defaults_snapshot.py and say so in CHANGELOG.md."""
    kept = [x for x in FILE.read_text("utf-8").splitlines() if x.startswith(f"{algo} on ")]
    assert list(lines(algo)) == kept


@pytest.mark.parametrize("algo", ["td", "lstd", "dqn"])
@pytest.mark.parametrize("problem", ["spiral", "FrozenLake-v1"])
def test_the_snapshot_composes_as_hydra_does(algo, problem):
    whole = composed(f"algo={algo} {PROBLEMS[problem]}")
    assert joined(algo, problem) | {"given": []} == whole | {"given": []}


@pytest.mark.parametrize("algo", ["dqn", "qc", "qrc"])
def test_a_name_means_the_published_method_and_one_key_changes_one_thing(algo):
    def method(words):
        config = resolve(composed(f"algo={algo} env=mountain_car {words}"))
        return config["algo.n"], config["algo.cut"] == "uncorrected", config["env.gamma"]

    assert method("") == method("net=linear") == (1, False, 1)
    assert method("algo.n=3") == (3, False, 1)
    assert method("algo.cut=uncorrected") == (1, True, 1)
    assert method("+preset=five_step") == (5, True, 0.99)


@pytest.mark.parametrize(
    ("words", "net", "optim"),
    [
        ("env.id=Taxi-v4", "linear", "sgd"),
        ("env.id=Taxi-v4 net.hidden=[9]", "mlp", "adam"),
        ("env.id=Taxi-v4 optim.eps=0.1", "linear", "adam"),
        ("env.id=CartPole-v1 net.initial=1 optim.momentum=0.5", "linear", "sgd"),
        ("env.id=Taxi-v4 algo=dqn", "mlp", "adam"),
        ("env.id=Taxi-v4 algo=qrc_lambda", "linear", "sgd"),
        ("env.id=Taxi-v4 algo=qrc_lambda net=mlp", "mlp", "sgd"),
        ("env.id=Taxi-v4 algo=qrc_lambda net.hidden=[9]", "mlp", "sgd"),
        ("env.id=Taxi-v4 algo=qrc_lambda algo.normalize=true", "mlp", "sgd"),
        ("env.id=Taxi-v4 algo=stream_q optim=sgd", "mlp", "sgd"),
        ("env.id=CartPole-v1 algo=qrc_lambda", "mlp", "sgd"),
        ("env.id=CartPole-v1", "mlp", "adam"),
        ("env.id=CartPole-v1 net=linear", "linear", "adam"),
    ],
)
def test_discrete_observations_get_a_table(words, net, optim):
    config = resolve(composed(f"algo=q_learning env=gym {words}"))
    assert (config["net.name"], config["optim.name"]) == (net, optim)


def test_each_setting_keeps_its_own_defaults_when_it_is_extended(train):
    words = "algo=tdc env=baird algo.lam=[0,0.5] eval_every=5"
    extended = train(f"{words} steps=10", out=train(f"{words} steps=5").path)
    torch.testing.assert_close(extended.weights, train(f"{words} steps=10").weights)
    stored = yaml.safe_load((extended.path / "config.yaml").read_text("utf-8"))
    assert stored["per_setting"][0] == {"optim.lr": 0.005, "algo.aux_lr_ratio": 10}
    for change in ("optim.lr=0.005", "algo.lam=[0,0.5,0.9]", "algo.lam=0"):
        with pytest.raises(InputError, match=f"{change.partition('=')[0]} was"):
            train(f"{words} {change} steps=20", out=extended.path)


def test_the_residual_gradient_settles_on_baird(train):
    result = train("algo=rg env=baird num_seeds=10 steps=500 eval_every=500")
    assert result.final("rmsbe").max() < result.metrics["rmsbe"][..., 0].min()


@pytest.mark.parametrize("env", ["tsitsiklis_van_roy", "w_to_2w"])
def test_monte_carlo_is_refused_where_it_would_bootstrap(train, env):
    with pytest.raises(InputError, match="never sees a whole return"):
        train(f"algo=mc env={env}")


def test_a_clipped_residual_gradient_rests_where_it_is_forecast_to(train):
    words = "env=random_walk algo.rho_clip=1 updates=expected optim.lr=2 optim.momentum=0.5"
    result = train(f"algo=rg {words} steps=500 eval_every=500")
    assert result.final("solution_distance").item() < 1e-3
    # V-trace learns the values of the policy that steps right 5 times in 9.
    right = (1 - 0.8**3) / (1 - 0.8**6)
    assert result.final("w3").item() == pytest.approx(2 * right - 1, abs=1e-3)


def test_off_policy_sarsa_clips_its_ratio(train):
    words = "algo=sarsa env=random_walk algo.policy=fixed algo.behavior=fixed steps=40"
    free, loose, tight = (train(f"{words} algo.rho_clip={x}").weights for x in ("null", 9, 0.1))
    torch.testing.assert_close(free, loose)
    inner = (slice(None), slice(1, 4))  # A step that ends the episode has no ratio.
    assert tight[0]["weight"][inner].abs().max() < 0.2 * free[0]["weight"][inner].abs().max()


def test_an_mdp_files_interest_counts_in_control(train, tmp_path):
    (file := tmp_path / "idle.yaml").write_text(
        "gamma: 0.9\nstates:\n"
        "  a: {interest: 0, actions: &both {x: {to: end, reward: 1}, y: {to: end, reward: 1}}}\n"
        "  b: {actions: *both}\n"
    )
    learned = train(f"algo=emphatic_q env=file env.file={file} steps=30").weights[0]["weight"]
    assert learned[0].any(1).tolist() == [False, True]


def test_running_means_do_not_stall_in_float32(population):
    runs = population("algo=td env=ve_pair_1 algo.average=true net.initial=100.5 optim.lr=0")
    runs.start(Engine(), None)
    runs.runs.write(torch.tensor([10**6], dtype=torch.int32), "state", "step")
    average = runs.runs.read("learner", "average")
    runs.runs.write({name: w - 0.05 for name, w in average.items()}, "state", "learner", "average")
    runs.runs.advance(100)
    moved = runs.runs.read("learner", "average")["value.weight"].item() - 100.45
    assert moved == pytest.approx(0.05 * 100 / 10**6, rel=0.01)
