"""Every algorithm on every problem that it suits, at its defaults: `make stability`."""

import numpy as np
import pytest
from defaults_snapshot import PROBLEMS, composed, pairs

from torchtd.building.problems import make_problem
from torchtd.config.grid import grid
from torchtd.defaults.resolving import resolve

TD = ("td", "abtd", "htd", "retrace", "tree_backup", "true_online_td", "vtrace")
EMPHATIC = ("etd", "truncated_etd", "learned_etd")
COUNTEREXAMPLES = {
    "baird": (*TD, "q_learning", "abq", "retrace_q", "tree_backup_q", "emphatic_q", *EMPHATIC[1:]),
    "w_to_2w": (*TD, *EMPHATIC, "iterated_td", "tdrc"),
    "tsitsiklis_van_roy": (*TD, *EMPHATIC, "iterated_td", "tdrc"),
    # Walking to and fro costs nothing and is not discounted, so raising all values alike gives
    # another solution of the optimality equation. Nothing undoes the bias of the maximum.
    "random_walk": ("qrc",),
    "spiral": (*TD, *EMPHATIC, "differential_td"),
}
"""The problems on which theory promises nothing, each with the methods that may diverge on it."""

UNBOUNDED_EMPHASIS = [
    (algo, problem)
    for algo in ("etd", "emphatic_tdc")
    for problem in ("baird", "infinite_variance", "random_mdp")
]
OBJECTIVES = {"rg": "rmsbe", "rg_naive": "rmstde"}


def config_of(algo, problem):
    return resolve(composed(f"algo={algo} {PROBLEMS[problem]}"))


@pytest.mark.parametrize(("algo", "problem"), UNBOUNDED_EMPHASIS[:3])
def test_emphasis_is_excused_only_where_its_variance_is_unbounded(algo, problem):
    chain = make_problem(grid(config_of(algo, problem))[0]).chain
    growth = chain.matrix((chain.rho * chain.carry) ** 2).toarray()  # Of the follow-on's square
    assert abs(np.linalg.eigvals(growth)).max() > 1


CHECKED = [
    (algo, problem)
    for algo, problem in pairs()
    if "env=gym" not in PROBLEMS[problem]
    and problem != "minatar"  # It would take longer than all the others together.
    and algo not in COUNTEREXAMPLES.get(problem, ())
    and (algo, problem) not in UNBOUNDED_EMPHASIS
]


@pytest.mark.long
@pytest.mark.stability
@pytest.mark.parametrize(("algo", "problem"), CHECKED)
def test_no_run_diverges_and_the_error_of_a_prediction_falls(train, algo, problem):
    config = config_of(algo, problem)
    seeds = 2 if config["net.name"] == "mlp" else 8
    words = f"algo={algo} {PROBLEMS[problem]} num_seeds={seeds} eval.episodes=0 eval_every=1e7"
    summary = train(f"{words} workers=1").summary
    (setting,) = summary["settings"]
    assert setting["diverged"] == 0
    if "rmspbe" not in setting["final"]:  # Control, or prediction without a model
        return
    distance = "solution_distance" if "solution_distance" in setting["final"] else "rmsve"
    errors = [
        (summary["initial"][name]["mean"], setting["final"][name]["mean"])
        for name in (distance, OBJECTIVES.get(algo, "rmspbe"))
    ]
    # A run that starts at its solution can only stay within the rewards' size, which is 1 there.
    assert any(last < first or (first < 1e-9 and last < 1) for first, last in errors)
