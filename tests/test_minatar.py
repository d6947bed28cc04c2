"""Our MinAtar games against the original package, which is run as a black box.

The package plays first, with dice that keep a record. Our games then get the same actions and the
same draws, side by side, and must show the same frames, rewards and ends.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import minatar
import numpy as np
import pytest
import torch
from defaults_snapshot import composed
from minatar_players import expert, idler
from numpy.testing import assert_array_equal
from torch.fx.experimental.proxy_tensor import make_fx

import torchtd
from torchtd.agents.source import Moment
from torchtd.agents.worlds import Simulated
from torchtd.building.arguments import config_of
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.envs.minatar import MinAtar
from torchtd.envs.minatar.task import GAMES
from torchtd.envs.placed import Placed
from torchtd.envs.registered import gym_id
from torchtd.errors import InputError

GRAIN = 2**12
"""Draws lie midway between multiples of 1 / GRAIN, so float32 holds them exactly."""


class Dice:
    """Stands in for a generator of the package, and keeps the uniform number behind each draw.

    Args:
        ranges: loads the dice. The draw at each of these places within a step keeps to that range.
    """

    def __init__(self, rng, ranges=None):
        self.rng, self.ranges, self.drawn = rng, ranges or {}, []

    def rand(self, size=None):
        low, high = self.ranges.get(len(self.drawn), (0, 1))
        self.drawn.append((np.floor(GRAIN * self.rng.uniform(low, high, size)) + 0.5) / GRAIN)
        return self.drawn[-1]

    def randint(self, low, high=None, size=None):
        low, high = (0, low) if high is None else (low, high)
        return low + (self.rand(size) * (high - low)).astype(int)

    def take(self, game, count):
        """The draws since the last call, where our game reads them. Any others are just noise."""
        drawn, self.drawn, ours = self.drawn, [], self.rng.random(count, np.float32)
        if game == "freeway" and drawn:  # One number of ours picks both direction and delay.
            drawn = (drawn[0] + (drawn[1] > 0.5)) / 2
        first = 3 if game == "seaquest" and len(drawn) == 2 else 0  # A diver, but no enemy
        ours[first : first + len(drawn)] = drawn
        return ours


class Step(NamedTuple):
    """What went into a step of the package and what came out. Stacked, it is a whole record."""

    action: int
    env: np.ndarray
    reset: np.ndarray
    reward: int
    ended: bool
    reached: np.ndarray
    onward: np.ndarray


class Style(NamedTuple):
    """A way to play.

    Attributes:
        slips: the share of actions that are random, and not the player's.
        loaded: the `ranges` of each game's dice, to bring rare things about. No action then sticks.
    """

    player: Callable = expert
    slips: float = 0
    loaded: dict | None = None


MOSTLY_TREASURES = {1: (0, 0.35)}
CROWDED_DEPTHS = {0: (0, 0.5), 1: (0, 0.5), 2: (0.5, 1)}
"""Enemies come from the left in the lower half of the sea, and most divers in the upper half."""
SHALLOW_DIVERS = {1: (0, 1 / 8), 2: (0.5, 1), 4: (0, 1 / 8)}

RANDOM, SLOPPY, EXPERT = Style(slips=1), Style(slips=0.1), Style()
LUCKY = Style(loaded={"asterix": MOSTLY_TREASURES, "seaquest": CROWDED_DEPTHS})
IDLE = Style(idler, loaded={"seaquest": SHALLOW_DIVERS})
STYLES = [RANDOM, SLOPPY, EXPERT, LUCKY, IDLE, *(x._replace(slips=0.1) for x in (LUCKY, IDLE))]


def recorded(game, style, steps, seed, sticky_prob=0.1, ramping=True, minimal_actions=True):
    """Play of the package, as a `Step` of arrays. Its first entry holds only the first reset."""
    rng, ours = np.random.default_rng(seed), GAMES[game]
    env = minatar.Environment(game, sticky_action_prob=sticky_prob, difficulty_ramping=ramping)
    env.random = sticky = Dice(rng, {0: (sticky_prob, 1)} if style.loaded else None)
    env.env.random = dice = Dice(rng, style.loaded and style.loaded.get(game))
    actions = list(env.minimal_action_set() if minimal_actions else range(6))
    action, draws, reward, ended, reached = 0, np.zeros(1 + ours.step_draws), 0, True, env.state()
    record = []
    for _ in range(steps + 1):
        onward = reached
        if ended:
            env.reset()
            onward, player = env.state(), style.player(game, rng)
        reset = dice.take(game, max(ours.reset_draws, 1))
        record.append(Step(action, draws, reset, reward, ended, reached, onward))
        slips = rng.random() < style.slips
        meant = player(onward) if style.slips < 1 else None
        action = rng.integers(len(actions)) if slips else actions.index(meant)
        reward, ended = env.act(actions[action])
        draws = np.concatenate([sticky.take(None, 1), dice.take(game, ours.step_draws)])
        reached = env.state()
    return Step(*map(np.array, zip(*record, strict=True)))


class Unseen(Placed):
    """Shows its state. Frames are much quicker to draw afterwards, all at once."""

    def observe(self, state):
        return state


def replayed(task, theirs):
    """What our game gives for the same inputs, `[step, game, ...]`, from the first step on."""
    world = Simulated(Unseen(task, torch.zeros(())), time_limit=None)

    def step(at, action, env, reset):
        seen, _ = world.step({"at": at}, action, Moment(None, {}, {"env": env, "reset": reset}))
        return seen.reward, seen.terminated, seen.reached.obs, seen.onward.obs

    def frames(states):
        stacked = {name: torch.stack([x[name] for x in states]) for name in states[0]}
        return torch.vmap(torch.vmap(Placed(task, torch.zeros(())).observe))(stacked)

    first = {name: x.clone() for name, x in torch.vmap(world.task.reset)(theirs.reset[0]).items()}
    assert_array_equal(frames([first])[0], theirs.onward[0])
    inputs = list(zip(theirs.action[1:], theirs.env[1:], theirs.reset[1:], strict=True))
    traced = make_fx(torch.vmap(step))(first, *inputs[0])  # Far quicker than vmap at each step
    traced.graph.eliminate_dead_code()
    traced.recompile()
    results = []
    with torch.inference_mode():
        for each in inputs:
            results.append(traced(results[-1][-1] if results else first, *each))
    rewards, ends, reached, onward = zip(*results, strict=True)
    flags = {"reward": torch.stack(rewards), "ended": torch.stack(ends)}
    return flags | {"reached": frames(reached), "onward": frames(onward)}


def require_the_same(game, styles, steps, **settings):
    """Compares one game for each style. Returns the package's records."""
    records = [recorded(game, x, steps, seed, **settings) for seed, x in enumerate(styles)]
    theirs = Step(*(torch.tensor(np.stack(x, 1)) for x in zip(*records, strict=True)))
    for name, ours in replayed(MinAtar(game, **settings), theirs).items():
        differences = (ours != getattr(theirs, name)[1:]).nonzero()
        assert not len(differences), f"{name} differs at [step, game, …] = {differences[0]}"
    return records


def episodes(records):
    """The frames and rewards of each episode. The last of a record may be unfinished."""
    for record in records:
        ends = np.flatnonzero(record.ended[1:-1]) + 1
        frames, rewards = (np.split(x[1:], ends) for x in (record.reached, record.reward))
        yield from zip(frames, rewards, strict=True)


def surfacings_from_a_delivery_on(frames):
    at_surface, load = frames[:, 0, :, 0].any(1), frames[:, 9, :, 8].sum(1)
    surfaces = at_surface[1:] & ~at_surface[:-1]
    return (surfaces & np.maximum.accumulate(surfaces & (load[:-1] == 6))).sum()


FEATS = {
    "asterix": {"outlasts the ramp": lambda frames, rewards: len(frames) > 1030},
    "breakout": {"breaks into a second wall": lambda frames, rewards: rewards.sum() > 30},
    "freeway": {
        "crosses often": lambda frames, rewards: rewards.sum() > 20,
        "runs out of time": lambda frames, rewards: len(frames) == 2501,
    },
    "seaquest": {
        "passes the top level": lambda frames, _: surfacings_from_a_delivery_on(frames) > 20,
        "suffocates": lambda frames, rewards: (~frames[:, 0, :, 0].any(1)).sum() == 201,
        "meets a crowd": lambda frames, rewards: frames[..., 5:7].sum((1, 2, 3)).max() > 16,
    },
    "space_invaders": {
        "lets the aliens land": lambda frames, _: frames[-1, [0, 9], :, 1].any(1).all(),
        "clears the fastest wave": lambda frames, rewards: rewards.sum() > 7 * 24,
    },
}
"""What some episode must show, or the comparison has missed the later parts of its game."""


def feats_missed(game, records):
    played = list(episodes(records))
    return [name for name, feat in FEATS[game].items() if not any(feat(*x) for x in played)]


PLAYS = [
    ("asterix", [RANDOM, EXPERT, LUCKY], 1050),
    ("breakout", [RANDOM, SLOPPY, LUCKY], 700),
    ("freeway", [RANDOM, SLOPPY], 2520),
    ("seaquest", [RANDOM, SLOPPY, IDLE, IDLE, LUCKY, LUCKY, LUCKY, LUCKY], 600),
    ("space_invaders", [RANDOM, IDLE, LUCKY], 1200),
]


@pytest.mark.parametrize(("game", "styles", "steps"), PLAYS, ids=list(GAMES))
def test_a_game_is_the_packages(game, styles, steps):
    records = require_the_same(game, styles, steps)
    assert feats_missed(game, records) == []
    assert any(record.ended[1:].any() for record in records)


@pytest.mark.parametrize("game", GAMES)
def test_a_game_is_the_packages_with_other_settings(game):
    settings = {"sticky_prob": 0.25, "ramping": False, "minimal_actions": False}
    require_the_same(game, [RANDOM, LUCKY], 260, **settings)


@pytest.mark.long
@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize(
    "settings",
    [{}, {"sticky_prob": 0}, {"sticky_prob": 0.02, "ramping": False, "minimal_actions": False}],
    ids=["v1", "not sticky", "not ramping"],
)
def test_a_game_is_the_packages_in_long_play(game, settings):
    styles = 2 * STYLES
    records = require_the_same(game, styles, 6000, **settings)
    assert not settings.get("ramping", True) or feats_missed(game, records) == []


@pytest.mark.long
@pytest.mark.parametrize("game", GAMES)
def test_a_game_compiles_to_kernels_alone(train, game, tmp_path, monkeypatch):
    """The engine compares the compiled steps with the eager ones before it uses them."""
    monkeypatch.setenv("TORCHTD_CACHE", str(tmp_path / "cache"))
    words = f"algo=q_learning env=minatar env.game={game} net=linear eval.episodes=0 workers=1"
    compiled, eager = (
        train(f"{words} algo.epsilon=1 steps=600 eval_every=200 engine={x}").metrics
        for x in ("compiled", "eager")
    )
    for name in ("reward_rate", "episode_length"):
        assert_array_equal(compiled[name], eager[name])
    (wrapper,) = tmp_path.glob("cache/*/wrapper.cpp")
    assert not re.findall(r"aoti_torch_(?:cpu|proxy)_\w+", wrapper.read_text("utf-8"))


def test_replay_keeps_a_byte_a_cell_and_resuming_is_exact(train, population):
    words = "algo=dqn env=minatar algo.replay=50 algo.learning_starts=5 algo.batch_size=2"
    words += " env.sticky_prob=[0.1,0.9] eval_every=8 eval.episodes=1 eval.max_steps=2"
    whole = train(f"{words} steps=16")
    resumed = train(f"{words} steps=16", out=train(f"{words} steps=8").path)
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    np.testing.assert_equal(resumed.metrics, whole.metrics)
    runs = population(words)
    runs.start(Engine(), None)
    frames = runs.runs.read("learner", "replay", "obs")
    assert (frames.shape, frames.element_size()) == ((2, 50, 10, 10, 4), 1)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("algo=dqn", {"net.name": "conv", "net.hidden": [128], "optim.name": "adam"}),
        ("algo=sarsa", {"net.name": "conv", "optim.name": "adam", "eval.max_steps": 2501}),
        ("algo=qrc_lambda", {"net.name": "conv", "optim.name": "sgd"}),
        ("algo=qrc net.channels=8 net.hidden=[9]", {"net.channels": 8, "net.hidden": [9]}),
        ("algo=dqn net=mlp env.time_limit=9", {"net.name": "mlp", "eval.max_steps": None}),
        ("algo=lstd", {"net.name": "linear"}),
    ],
)
def test_the_network_is_conv_unless_another_is_called_for(words, expected):
    config = resolve(composed(f"env=minatar {words}"))
    assert {key: config[key] for key in expected} == expected


def test_a_task_that_is_given_as_an_object_gets_its_network_too():
    assert resolve(config_of({"algo": "dqn", "env": MinAtar("freeway")}))["net.name"] == "conv"


def test_an_unknown_game_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'breakout'"):
        torchtd.run(algo="dqn", env={"name": "minatar", "game": "brekout"})


def test_in_gymnasium_only_a_seed_forgets_the_last_action():
    env = gym.make(gym_id("minatar"), game="space_invaders", sticky_prob=0).unwrapped
    env.reset(seed=0)
    env.step(1)  # Left, from column 5
    env.task.sticky_prob = 1
    for seed, column in ((None, 4), (0, 5)):
        env.reset(seed=seed)
        assert env.step(0)[0][9, column, 0] == 1


@pytest.mark.parametrize("algo", ["true_online_sarsa", "wis_gtd"])
def test_a_linear_method_gets_a_linear_network(train, algo):
    result = train(f"algo={algo} env=minatar steps=2 eval.episodes=0")
    assert result.weights[0]["weight"].shape[-1] == 400
