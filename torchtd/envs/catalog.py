"""The built-in problems, by name."""

from collections.abc import Callable
from functools import partial

from torchtd.envs import benchmarks, classic, counterexamples, finite_control, monte_carlo
from torchtd.envs.task import Task
from torchtd.exact import MDP

FINITE: dict[str, Callable[..., MDP]] = {
    "a_presplit": counterexamples.a_presplit,
    "a_split": counterexamples.a_split,
    "access_control": finite_control.access_control,
    "baird": counterexamples.baird,
    "be_pair_1": counterexamples.be_pair,
    "be_pair_2": partial(counterexamples.be_pair, second=True),
    "blackjack": monte_carlo.blackjack,
    "boyan": benchmarks.boyan,
    "boyan_tdrc": benchmarks.boyan_tdrc,
    "cliff_walking": finite_control.cliff_walking,
    "collision": benchmarks.collision,
    "infinite_variance": monte_carlo.infinite_variance,
    "random_mdp": benchmarks.random_mdp,
    "random_walk": benchmarks.random_walk,
    "random_walk_1000": benchmarks.random_walk_1000,
    "spiral": counterexamples.spiral,
    "tsitsiklis_van_roy": counterexamples.tsitsiklis_van_roy,
    "ve_pair_1": counterexamples.ve_pair,
    "ve_pair_2": partial(counterexamples.ve_pair, second=True),
    "w_to_2w": counterexamples.w_to_2w,
}

TASKS: dict[str, Callable[[], Task]] = {
    "acrobot": classic.Acrobot,
    "cartpole": classic.CartPole,
    "mountain_car": classic.MountainCar,
}
