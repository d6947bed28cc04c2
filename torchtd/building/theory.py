"""The linear method that a setting is, where the theory covers it."""

from torchtd.building.optimizers import follows_the_gradient
from torchtd.building.rules import Rule
from torchtd.building.weighting import outcome_coefficients
from torchtd.config.schema import Setting
from torchtd.exact import Method


def method_of(s: Setting, rule: Rule) -> Method | None:
    """The setting as a `Method` that linear theory can analyse, or None if the theory has none.

    `s` is the setting that `rule` was built for, or another of the same batch.
    """
    problem, algo = rule.representation.problem, s.algo
    if not problem.chain or algo.target_every or algo.rollout:
        return None
    loss = rule.example(s)
    theory = rule.solver.theory if rule.solver else loss.stands_by("theory") and loss.theory
    if not theory or not (rule.solver or follows_the_gradient(s)):
        return None
    if algo.target_rate and (theory != "semi_gradient" or algo.n > 1 or not s.optim.lr):
        return None
    return Method(
        rule=theory,
        lam=algo.lam,
        n=algo.n,
        cut=outcome_coefficients(s, problem, problem.chain)[1],
        rho_clip=algo.rho_clip,
        emphatic=algo.emphasis,
        emphasis_beta=algo.emphasis_beta,
        # Under usage, the step sizes of the values settle at κ times optim.lr.
        aux_lr_ratio=algo.aux_lr_ratio / (max(algo.usage_kappa, 1e-4) if algo.usage else 1),
        beta=float(loss.beta) if theory == "tdrc" else 0.0,  # type: ignore[arg-type]
        reward_lr_ratio=algo.reward_lr_ratio,
        emphasis_steps=algo.emphasis_steps,
        centered=algo.centering,
        ridge=0.0 if rule.solver else algo.ridge,
        target_lr_ratio=algo.target_rate and algo.target_rate / s.optim.lr,
    )
