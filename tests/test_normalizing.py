"""What `algo.normalize` does to observations and rewards."""

import pytest
import torch

import torchtd
from torchtd.engine import Engine
from torchtd.nets import Normalized

SMALL = "algo.normalize=true net=mlp net.hidden=[4] steps=20 eval_every=20 eval.episodes=0"


def test_inputs_are_not_clipped():
    network = Normalized(torch.nn.Identity(), [1])
    network.variance.fill_(1e-4)
    assert network(torch.ones(1, 1)).item() == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize(
    ("words", "standardised"),
    [
        ("env=gym env.id=CliffWalking-v1", False),
        ("env=gym env.id=CliffWalking-v1 features=tabular", False),
        ("env=mountain_car features=tiles", False),
        ("env=gym env.id=CliffWalking-v1 features=scaled", True),
        ("env=mountain_car", True),
    ],
)
def test_features_of_zeros_and_ones_stay_so(train, words, standardised):
    network = torchtd.load(train(f"algo=q_learning {words} {SMALL}").path).network
    assert network.mean.any() == (network.variance != 1).any() == standardised
    assert network.reward_scale > 2


def test_the_second_successors_reward_is_scaled_as_the_first_is(train):
    """The car is deterministic, so its two successors are the same."""
    words = f"algo=residual_q env=mountain_car dtype=float64 optim=sgd optim.lr=0.05 {SMALL}"
    naive, paired = (train(f"{words} algo.rule={x}") for x in ("naive_residual", "residual"))
    torch.testing.assert_close(paired.weights, naive.weights)


@pytest.mark.parametrize("algo", ["q_learning", "pqn algo.rollout=5 num_envs=4 algo.minibatches=1"])
@pytest.mark.parametrize("unit", [0.002, 1000])
def test_the_statistics_are_right_in_any_units_after_a_few_steps(train, algo, unit):
    words = f"env=gym env.id=environments:Dial-v0 +env.kwargs.unit={unit} env.gamma=1 dtype=float64"
    network = torchtd.load(train(f"algo={algo} {SMALL} {words} steps=160").path).network
    assert network.mean.tolist() == pytest.approx([1000 * unit, 7], rel=1e-3)
    assert network.variance[0].item() == pytest.approx(unit**2 / 3, rel=0.3)
    assert network.variance[1].item() == pytest.approx(1 / 161)
    # The sum so far is a geometric number of units, whose variance is 2.
    assert network.reward_scale.item() == pytest.approx(2**0.5 * unit, rel=0.4)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_rewards_can_be_scaled_by_their_own_size(train, num_envs):
    """Every reward is −1, and the statistics begin from one extra reward of 0."""
    words = f"algo=q_learning env=mountain_car {SMALL} algo.scale_by=rewards num_envs={num_envs}"
    network = torchtd.load(train(words).path).network
    assert network.reward_scale.item() == pytest.approx((20 / 21) ** 0.5)


def test_replayed_rewards_on_discrete_states_are_of_order_one(population):
    runs = population("algo=qrc env=gym env.id=Taxi-v4 env.action_mask=false net.hidden=[4]")
    runs.start(Engine(), None)
    runs.advance(100, 100)
    assert 1 < runs.weights()["reward_scale"].item() < 10  # The rewards are −1 and −10.
