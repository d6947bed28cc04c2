"""Prediction through the training command, against theory."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from torchtd.agents.source import Moment
from torchtd.building.theory import method_of
from torchtd.envs.benchmarks import random_mdp
from torchtd.exact import Analysis
from torchtd.trees import leaves


def weights_at_end(result):
    return np.array([result.final(f"w{i}")[0, 0] for i in range(1, 9)])


def test_bairds_expected_sweeps(train):
    td = train("algo=td env=baird updates=expected")
    assert_allclose(weights_at_end(td)[[0, 6, 7]], [114.43372, 6.85003, 335.00121], atol=5e-6)
    tdc = train("algo=tdc env=baird updates=expected")
    assert tdc.final("rmsve").item() == pytest.approx(1.93546, abs=5e-6)
    assert tdc.final("rmspbe").item() == pytest.approx(0.007379, abs=5e-7)
    etd = train("algo=etd env=baird updates=expected")
    assert_allclose(weights_at_end(etd), np.array([1, 1, 1, 1, 1, 1, 4, -2]) * 22 / 13, atol=5e-6)
    assert etd.final("rmsve").item() < 5e-6


def test_td_diverges_on_baird_where_tdc_does_not_and_theory_says_so_first(train):
    (td,), (tdc,) = (
        train(f"algo={a} env=baird num_seeds=8").summary["settings"] for a in ("td", "tdc")
    )
    assert (td["diverged"], td["theory"]["stable"]) == (8, False)
    assert (tdc["diverged"], tdc["theory"]["stable"]) == (0, True)
    assert tdc["final"]["rmspbe"]["mean"] < 0.5


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_the_forecast_of_a_step_size_is_sharp(train, momentum):
    limit = (1 + momentum) * Analysis(random_mdp()).expected_update(rule="residual").max_step_size
    lrs = f"optim.lr=[{0.95 * limit},{1.05 * limit}] optim.momentum={momentum}"
    safe, unsafe = train(f"algo=rg env=random_mdp updates=expected steps=200 {lrs}").summary[
        "settings"
    ]
    assert (safe["theory"]["stable"], safe["diverged"]) == (True, 0)
    assert (unsafe["theory"]["stable"], unsafe["diverged"]) == (False, 1)
    assert safe["final"]["solution_distance"]["mean"] < 1e-4


METHODS = [
    *("td", "rg", "rg_naive", "gtd2", "tdc", "tdrc", "htd", "etd", "emphatic_tdc", "vtrace"),
    *("tree_backup", "retrace", "abtd", "td algo.n=3", "td net=averager net.bandwidth=1"),
    *(f"{a} algo.lam=0.6" for a in ("td", "gtd2", "tdc", "tdrc", "htd", "etd", "vtrace")),
    "etd algo.emphasis_beta=0.4 algo.interest=[1,0,2,0,1,3]",
    "tdrc algo.emphasis=true algo.lam=0.3 algo.aux_lr_ratio=2",
    *("differential_td", "differential_td algo.lam=0.5 algo.reward_lr_ratio=2"),
    *(f"{a} algo.differential=true" for a in ("tdc", "rg", "rg_naive")),
    *("nonlinear_tdc", "nonlinear_gtd2", "proximal_gtd2"),
]
SMALL = "env=random_mdp env.states=6 env.num_features=3"


@pytest.mark.parametrize("mdp_seed", [0, 1])
@pytest.mark.parametrize("method", METHODS)
def test_the_losses_expected_update_is_the_analysiss_and_rests_where_it_says(
    population, method, mdp_seed
):
    runs = population(f"algo={method} {SMALL} env.mdp_seed={mdp_seed} updates=expected optim.lr=1")
    x = runs.assembly.encoder.table
    if "averager" in method:
        x = runs.assembly.networks["value"].kernel(x)
    update = Analysis(runs.problem.mdp.with_features(x)).expected_update(
        **vars(method_of(runs.setting, runs.assembly.rule))
    )
    state, context = runs.first_run()
    source, learner = runs.assembly(context["hyper"], state["step"])
    now = Moment(state["step"], context, {})

    def parts(own):
        value, *aux = own["weights"].values()
        return [value, *leaves(own["carried"]), *aux]

    def change(u):
        own, u = state["learner"], torch.tensor(u)
        for part, values in zip(parts(own), u.split([p.numel() for p in parts(own)]), strict=True):
            part.copy_(values.view_as(part))
        new = learner.update(own, *source.step({}, now, None)[:2], now)
        return (torch.cat([part.flatten() for part in parts(new)]) - u).numpy()

    rest = np.linalg.solve(update.matrix, update.offset)
    assert_allclose(change(rest), 0, atol=1e-10)
    assert_allclose(update.fixed_point, rest[: x.shape[1]], atol=1e-8)
    if method != "proximal_gtd2":
        u = np.random.default_rng(0).normal(size=len(rest))
        assert_allclose(change(u), update.offset - update.matrix @ u, atol=1e-10)


@pytest.mark.parametrize(
    "method",
    [
        "mc env=random_walk features=dependent",
        "rg env=a_split",
        "rg_naive env=a_presplit",
        "etd env=random_walk features=dependent algo.lam=0.5 algo.interest=[3,0,0,1,0]",
        f"td algo.n=2 {SMALL} env.gamma=0.5",
        f"vtrace algo.lam=0.5 {SMALL} env.gamma=0.5",
        f"differential_td algo.n=2 algo.reward_lr_ratio=0.1 {SMALL}",
        f"td algo.replay=1000 algo.batch_size=2 {SMALL} env.gamma=0.5",
    ],
)
def test_the_mean_of_sampled_runs_nears_the_predicted_solution(train, population, method):
    words = f"algo={method} num_seeds=500 steps=800 optim.lr=0.1 optim.decay_steps=800"
    runs = population(words)
    analysis = Analysis(runs.representation.mdp)
    predicted = analysis.expected_update(
        **vars(method_of(runs.setting, runs.assembly.rule))
    ).fixed_point
    mean = train(words).weights[0]["weight"].mean(0)[0].numpy()
    assert np.linalg.norm(mean - predicted) < 0.08 * np.linalg.norm(predicted)


def test_lstd_and_weighted_sampling_learn_the_walk(train):
    for method in ("lstd algo.lam=0.5", "wis_gtd algo.lam=0.9"):
        errors = train(f"algo={method} env=random_walk num_seeds=20 steps=800").metrics["rmsve"]
        assert errors[..., -1].mean() < 0.3 * errors[..., 0].mean()


def test_monte_carlo_waits_for_the_episodes_end(train):
    values = train("algo=mc env=a_split optim.lr=0.5 steps=2 num_seeds=8").metrics
    assert not values["weight_norm"][..., 1].any()
    assert set(values["w1"][0, :, 2]) == {0, 0.5}
    assert_allclose(values["w1"], values["w2"])


def test_polyak_ruppert_reports_the_mean_of_the_iterates(train):
    words = "algo=tdc env=baird steps=20 dtype=float64"
    plain, mean = train(words), train(f"{words} algo.average=true algo.average_from=5")
    assert mean.final("w8").item() == pytest.approx(plain.metrics["w8"][0, 0, 6:].mean())


@pytest.mark.parametrize("bandwidth", [0, 2])
def test_an_averager_stays_within_its_first_values_on_baird(train, bandwidth):
    result = train(
        f"algo=td net=averager net.bandwidth={bandwidth} optim.lr=0.14 steps=300 num_seeds=9"
    )
    each = np.stack([result.metrics[f"w{i}"] for i in range(1, 8)])
    assert each.min() >= 0
    assert each.max() <= 12
    assert result.final("rmsve").max() < 12


def test_the_spiral(train):
    words = "env=spiral updates=expected optim.lr=0.001 algo.aux_lr_ratio=0.1 steps=400"
    td = train("algo=td env=spiral updates=expected optim.lr=1e-5 steps=100").metrics["rmsve"][0, 0]
    assert td[0] == pytest.approx(72.6, abs=0.05)
    assert (np.diff(td) > 0).all()
    for algo in ("nonlinear_tdc", "nonlinear_gtd2"):
        assert train(f"algo={algo} {words}").final("rmsve").item() < 0.8 * td[0]


@pytest.mark.parametrize("algo", ["td", "rg", "gtd2", "tdc", "tdrc", "etd"])
def test_an_mlp_learns_the_walk(train, algo):
    m = train(f"algo={algo} env=random_walk net=mlp optim.lr=0.02 steps=600 num_seeds=6").metrics
    assert m["rmsve"][..., -1].mean() < 0.6 * m["rmsve"][..., 0].mean()
    assert_allclose(m["rmspbe"], m["rmsbe"], rtol=1e-6)  # The tangent space spans five states.


def test_a_custom_linear_network_measures_as_the_builtin_one(train):
    words = "algo=td env=collision num_seeds=3 steps=50 optim.lr=[0.01,0.03] dtype=float64"
    own = train(f"{words} net=custom net._target_=torchtd.nets.Linear").metrics
    builtin = train(f"{words} eval_every=3").metrics
    for name in ("rmsve", "rmspbe", "rmsbe", "rmstde"):
        assert_allclose(own[name], builtin[name], atol=1e-9)


def test_expected_updates_take_a_network_whatever_its_layers_are_called(train):
    words = "algo=td env=random_walk updates=expected steps=30 optim.lr=0.3"
    errors = train(f"{words} net=custom net._target_=networks.Nested").metrics["rmsve"][0, 0]
    assert errors[-1] < errors[0] / 2
