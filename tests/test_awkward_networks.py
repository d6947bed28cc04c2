"""Every rule, on networks that are written unlike ours."""

import copy

import pytest
import torch
from networks import Awkward, Dropping
from torch import nn

import torchtd
from torchtd import Successor, Transition
from torchtd.errors import InputError
from torchtd.losses import (
    GTD2,
    HTD,
    TDC,
    TDRC,
    AverageReward,
    Emphasis,
    Expected,
    Greedy,
    NStep,
    Online,
    ProximalGTD2,
    ResidualGradient,
    SemiGradient,
    StreamingTDRC,
    Trace,
)
from torchtd.nets import Tangent
from torchtd.policies import epsilon_greedy

WAYS = ("shared", "tied", "integers", "unused")
RULES = {
    "td": lambda v, h: SemiGradient(v),
    "target network": lambda v, h: SemiGradient(v, target_network=copy.deepcopy(v)),
    "td(λ)": lambda v, h: Online(SemiGradient(v), trace=Trace(0.9)),
    "n steps": lambda v, h: Online(SemiGradient(v), n_step=NStep(2)),
    "emphatic": lambda v, h: Online(SemiGradient(v), trace=Trace(0.5), emphasis=Emphasis()),
    "differential": lambda v, h: Online(SemiGradient(v), average_reward=AverageReward(0.1)),
    "residual": lambda v, h: ResidualGradient(v),
    "naive residual": lambda v, h: ResidualGradient(v, naive=True),
    "proximal": lambda v, h: ProximalGTD2(v, h, lr=0.1),
    "tangent": lambda v, h: TDC(v, Tangent(v)),
    "streaming": lambda v, h: Online(StreamingTDRC(v, h), trace=Trace(0.8)),
    **{rule.__name__: rule for rule in (GTD2, TDC, TDRC, HTD)},
    **{
        f"{rule.__name__}(λ)": lambda v, h, rule=rule: Online(rule(v, h), trace=Trace(0.7))
        for rule in (GTD2, TDC, TDRC, HTD)
    },
}


def batches(second=False):
    generator = torch.Generator().manual_seed(1)
    for _ in range(3):
        x, y, z = torch.randn(3, 2, 4, generator=generator)
        reward, rho = torch.rand(2, 2, generator=generator)
        discount = torch.full((2,), 0.9)
        other = Successor(reward, discount, z, rho) if second else None
        yield Transition(x, reward, discount, y, rho=rho, second=other)


def trained(rule, ways):
    torch.manual_seed(0)
    networks = [Awkward((4,), 1, ways) for _ in range(2)]
    before, loss = networks[0].trunk.weight.clone(), RULES[rule](*networks)
    optimizer = torch.optim.SGD(loss.param_groups(0.1))
    for batch in batches(second=rule == "residual"):
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
    assert not torch.equal(networks[0].trunk.weight, before)
    for network in networks:
        assert all(isinstance(p, nn.Parameter) for p in network.parameters())
    return [[net.trunk.weight, net.mix.weight, net.head.weight] for net in networks]


@pytest.mark.parametrize("rule", RULES)
def test_how_a_network_is_written_changes_no_update(float64, rule):
    plain = trained(rule, ())
    for way in WAYS:
        torch.testing.assert_close(trained(rule, [way]), plain, msg=way)


@pytest.mark.parametrize("rule", RULES)
def test_dropout_never_reaches_a_bootstrap(rule):
    torch.manual_seed(0)
    value, aux = (nn.Sequential(nn.Linear(4, 9), nn.Dropout(), nn.Linear(9, 1)) for _ in range(2))
    loss, batch = RULES[rule](value, aux), next(batches(second=rule == "residual"))
    loss(batch).backward()
    inner = getattr(loss, "loss", loss)
    assert value.training
    torch.testing.assert_close(inner.bootstrap(batch), 0.9 * value.eval()(batch.next_obs)[:, 0])


def test_a_layer_in_both_networks_moves_as_it_does_without_traces(float64):
    def gradients(**options):
        torch.manual_seed(0)
        trunk = nn.Linear(4, 3)
        value, aux = (nn.Sequential(trunk, nn.Tanh(), nn.Linear(3, 1)) for _ in range(2))
        Online(TDRC(value, aux), **options)(next(batches())).backward()
        assert isinstance(trunk.weight, nn.Parameter)
        return trunk.weight.grad

    torch.testing.assert_close(gradients(trace=Trace(0.0)), gradients())


@pytest.mark.parametrize(
    "words",
    [
        "algo=q_learning algo.lam=0.5 algo.average=true",
        "algo=dqn algo.n=2 algo.double=true algo.target_every=3 algo.learning_starts=2",
        "algo=qrc algo.normalize=true algo.learning_starts=2",
        "algo=qrc_lambda",
        "algo=mc_control env.time_limit=3",
        "algo=nonlinear_tdc env=boyan",
        "algo=proximal_gtd2 env=boyan updates=expected",
        "algo=rg env=boyan",
    ],
)
def test_how_a_network_is_written_changes_no_run(train, words):
    words = f"env=cartpole {words} net=custom net._target_=networks.Awkward dtype=float64"
    words += " steps=8 eval_every=8 num_seeds=2 eval.episodes=1 eval.max_steps=3"
    plain, awkward = train(words), train(f"{words} +net.ways=[{','.join(WAYS)}]")
    ours, theirs = awkward.weights[0], plain.weights[0]
    torch.testing.assert_close({name: ours[name] for name in theirs}, theirs)
    assert (plain.metrics["weight_norm"][..., 0] != plain.final("weight_norm")).all()
    network = torchtd.load(awkward.path, seed=1).network
    network.load_state_dict({name: w[1] for name, w in ours.items()})


def test_untrained_tensors_are_each_seeds_own_and_are_never_drawn_again(train):
    words = "algo=td env=boyan net=custom net._target_=networks.Projected num_seeds=2"
    whole, parts = train(f"{words} steps=4"), train(f"{words} steps=2")
    torch.testing.assert_close(train(f"{words} steps=4", out=parts.path).weights, whole.weights)
    assert not torch.equal(*whole.weights[0]["mix"])
    assert torchtd.load(whole.path, seed=1).values(0) == torchtd.load(parts.path, seed=1).values(0)


def test_acting_and_targets_run_in_evaluation_mode(train):
    words = "algo=dqn env=gym env.id=environments:Lever-v0 algo.epsilon=0 steps=20 eval_every=20"
    result = train(f"{words} net=custom net._target_=networks.Dropping")
    assert result.final("episode_return").item() == 1
    value, ones = Dropping((1,), 2), torch.ones(50)
    loss = SemiGradient(value, target=Greedy(), target_network=copy.deepcopy(value))
    batch = Transition(ones[:, None], 0 * ones, ones, ones[:, None], action=ones.long())
    assert loss.td_error(batch).tolist() == [0] * 50


def test_h_is_a_head_if_the_config_says_so(train):
    words = "algo=qrc env=cartpole algo.aux=head steps=1 eval.episodes=0 net=mlp"
    saved = torch.load(train(f"{words} algo.normalize=true").path / "checkpoint.pt")
    weights = saved["runs"]["state"][0]["learner"]["weights"]
    assert [w.shape[1:] for name, w in weights.items() if name[:3] == "aux"] == [(2, 64)]
    with pytest.raises(InputError, match="forward_with_hidden"):
        train(f"{words} net=custom net._target_=networks.plain")


@pytest.mark.parametrize(
    ("target", "value"), [(Greedy(), 2), (Expected(lambda q: epsilon_greedy(q, 0.5)), 1.75)]
)
def test_an_action_worth_minus_infinity_is_not_allowed(target, value):
    class Masking(nn.Linear):
        def forward(self, obs):
            return 0 * super().forward(obs) + torch.tensor([1, -torch.inf, 2])

    network, one = Masking(1, 3), torch.ones(1)
    batch = Transition(one[None], 0 * one, one, one[None], action=torch.tensor([0]))
    loss = SemiGradient(network, target=target)
    loss(batch).backward()
    assert loss.td_error(batch).item() == value - 1
    assert network.weight.grad.isfinite().all()


@pytest.mark.parametrize("rule", RULES)
def test_autocast_does_not_round_the_error_away(rule):
    def gradient(autocast):
        torch.manual_seed(0)
        value, aux = nn.Linear(4, 1), nn.Linear(4, 1)
        nn.init.constant_(value.bias, 100)
        loss = RULES[rule](value, aux)
        for batch in batches(second=rule == "residual"):
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                surrogate = loss(batch._replace(reward=batch.reward + 10))
            surrogate.backward()
        return value.weight.grad

    torch.testing.assert_close(gradient(True), gradient(False))


def test_torch_compile_gives_the_eager_gradient():
    eager = Online(SemiGradient(nn.Linear(4, 1)), trace=Trace(0.9))
    compiled = torch.compile(twin := copy.deepcopy(eager), backend="aot_eager")
    for batch in batches():
        eager(batch).backward()
        compiled(batch).backward()
    torch.testing.assert_close(twin.loss.value.weight.grad, eager.loss.value.weight.grad)
