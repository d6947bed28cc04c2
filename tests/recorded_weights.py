"""The float64 weights that each algorithm reaches. Run this file to record those that are missing.

The steps include updates, copies to a target network and the ends of episodes. A change to the
trainer must leave the weights as they are, so delete an entry only when its update should change.
"""

import tempfile
from pathlib import Path

import torch

from torchtd import train
from torchtd.config.files import options

FILE = Path(__file__).with_name("recorded_weights.pt")
COMMON = "steps=24 eval_every=12 num_seeds=2 dtype=float64 engine=eager"
_DEEP = "env=cartpole env.time_limit=9 net.hidden=[3] eval.episodes=0"
_REPLAY = "algo.replay=12 algo.batch_size=4 algo.learning_starts=3"
_TILES = "env=mountain_car env.time_limit=9 features.tilings=2 features.tiles=2 eval.episodes=0"
_BY_ALGORITHM = {
    "dqn": f"{_DEEP} {_REPLAY} algo.target_every=5",
    "qc": f"{_DEEP} {_REPLAY}",
    "qrc": f"{_DEEP} {_REPLAY}",
    "qrc_lambda": _DEEP,
    "stream_q": f"{_DEEP} optim=obgd",
    "pqn": f"{_DEEP} num_envs=2 algo.rollout=3 algo.epochs=2 algo.minibatches=2",
    "nonlinear_gtd2": "env=random_walk net=mlp net.hidden=[3] net.activation=tanh",
    "nonlinear_tdc": "env=random_walk net=mlp net.hidden=[3] net.activation=tanh",
}
VARIANTS = [
    f"algo=sarsa {_TILES} algo.n=3 algo.epsilon=0.2",
    f"algo=greedy_gq {_TILES} algo.epsilon=0.3 optim=adagrad",
    f"algo=q_learning {_TILES} algo.replay=9 algo.batch_size=3 algo.n=2",
    f"algo=dqn {_DEEP} {_REPLAY} algo.target_every=5 algo.double=true algo.n=2 algo.error=huber",
    f"algo=td {_DEEP} net=mlp optim=rmsprop optim.centered=true algo.epsilon=0.2 env.policy=[1,0]",
    "algo=qrc_lambda env=gym env.id=CartPole-v1 net.hidden=[3] eval.episodes=0 "
    "optim.lr=0.0005 algo.explore_steps=10000",
    "algo=q_learning env=gym env.id=Taxi-v4 env.time_limit=9 eval.episodes=0",
    "algo=tdrc env=boyan algo.lam=0.5 algo.beta=[0,2] algo.average=true algo.average_from=5",
    "algo=td env=collision net.initial=1",
    "algo=td env=boyan optim.momentum=0.5 optim.dampening=0.2 optim.decay_steps=10",
    "algo=td env=random_walk_1000 net=averager net.anchors=4 net.initial=1",
    "algo=etd env=baird updates=expected algo.lam=0.5",
    "algo=tdc env=spiral",
    "algo=greedy_gq env=baird",
    "algo=expected_sarsa env=cliff_walking algo.behavior=softmax algo.explore_steps=10",
    "algo=mc_weighted env=random_walk algo.per_decision=true algo.horizon=3",
]


def suited(algo):
    """Keys with which an algorithm meets rewards and the ends of episodes at once."""
    if algo.startswith("differential"):
        return "env=access_control"
    return _BY_ALGORITHM.get(algo, "env=random_walk")


CASES = [*(f"algo={algo} {suited(algo)}" for algo in options("algo")), *VARIANTS]


def recorded():
    return torch.load(FILE, weights_only=True) if FILE.exists() else {}


if __name__ == "__main__":
    found = recorded()
    for words in (words for words in CASES if words not in found):
        with tempfile.TemporaryDirectory() as out:
            train.main([*words.split(), *COMMON.split(), f"out={out}"])
            found[words] = torch.load(Path(out, "weights.pt"), weights_only=True)["settings"]
    torch.save({words: found[words] for words in CASES}, FILE)
