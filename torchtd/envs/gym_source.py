"""What is known of a Gymnasium id without training on it."""

from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

from torchtd.config.flat import Config
from torchtd.envs.global_generators import restored_afterwards
from torchtd.envs.gym_bridge import Driver, make_env
from torchtd.envs.gym_spaces import Adapter
from torchtd.envs.gym_state import layers
from torchtd.errors import InputError
from torchtd.keys import Defaults

_PILOT_STEPS, _PILOT_EPISODES, _PILOT = 5000, 50, 3

# Nothing is known of an environment's units or of how sparse its rewards are. So these normalise,
# explore for longer, and let the step size fall. docs/results.md tells how they were chosen.
_STEPS, _MLP = 200_000, {"control": True, "net": "mlp"}
_BUDGET = {"steps": _STEPS, "algo.explore_steps": 40_000}
_FALLING = {"optim.decay_steps": _STEPS, "optim.decay_to": 0.02}
_ADAM = _MLP | {"optim": ["adam", "adamw", "radam"]}
_ADAM_STEP_SIZE = _FALLING | {"optim.lr": 0.001}
_STREAMING = {"control": True, "algo.rule": "streaming_tdrc", "optim": "sgd"}
_DEEP_CONTROL: Defaults = (
    {"when": _MLP, "set": _BUDGET | {"algo.normalize": True}},
    {"when": _ADAM | {"replayed": True}, "set": _ADAM_STEP_SIZE},
    {"when": _ADAM | {"rollouts": True}, "set": _ADAM_STEP_SIZE},
    {
        "when": _MLP | {"replayed": True},
        "set": {"net.hidden": [128, 128], "algo.batch_size": 64},
    },
    # The values of unusual observations can run away, even with a target network. Layer norm bounds
    # them. Discrete states have no such observations, and with it they were explored less.
    {"when": _MLP | {"replayed": True, "discrete": False}, "set": {"net.layer_norm": True}},
    # Beside the deviation of the returns, a step's cost can be smaller than the network's errors.
    # With nothing to bound them, the values then drift upwards, through the maximum.
    {"when": _MLP | {"replayed": True, "discrete": True}, "set": {"algo.scale_by": "rewards"}},
    {
        "when": _MLP | {"rollouts": True},
        "set": {
            "num_envs": 8,
            "algo.rollout": 32,
            "algo.minibatches": 8,
            "algo.lam": 0.65,
            "algo.epsilon": 0.05,
            "algo.explore_steps": 100_000,
        },
    },
    # The first of some sparse rewards is huge once it is scaled, and so is its gradient.
    {"when": _STREAMING | _MLP, "set": _FALLING | {"optim.lr": 0.003, "optim.clip_norm": 10}},
    {
        "when": _STREAMING | {"net": "linear"},
        "set": _BUDGET | _FALLING | {"lr_per_norm": 0.1, "algo.epsilon": 0.02},
    },
)


class GymSource:
    """Makes the environment once to look at it, since that may be slow.

    Args:
        id: a registered id, or `module:Id`.
        kwargs: for `gymnasium.make`, as in +env.kwargs.is_slippery=false.
        action_mask: keep to the allowed actions, if the environment says which they are.

    Attributes:
        time_limit: the one that the id brings with it, or 0.
        name: the id as it is registered, with its version.
        code: the environment's entry point, and the classes of it and its wrappers.
        arguments: of its constructor, the registered ones included.
    """

    gamma = 0.99
    defaults = _DEEP_CONTROL

    def __init__(
        self, id: str | None = None, kwargs: dict[str, Any] | None = None, action_mask: bool = True
    ) -> None:
        if not id:
            raise InputError("env=gym needs env.id, as in env.id=CartPole-v1.")
        if not isinstance(kwargs, dict):
            raise InputError("env.kwargs must be a mapping, as in +env.kwargs.is_slippery=false.")
        self.env_id, self.kwargs, self.masks = id, kwargs, action_mask
        with restored_afterwards(), closing(self.make(None)) as env:
            self.adapter, spec = Adapter(env), env.unwrapped.spec
            self.time_limit = (env.spec and env.spec.max_episode_steps) or 0
            self.spaces = self.adapter.spaces
            self.name, self.arguments = (spec.id, spec.kwargs) if spec else (id, kwargs)
            self.code = [spec and spec.entry_point, *map(type, layers(env).values())]

    @staticmethod
    def offers_a_table(config: Config) -> bool:
        """Whether this config's algorithm gets a table in place of its MLP, on discrete states.

        Streaming TDRC does. Its network lowers the values of unvisited states along with the rest,
        so it stops exploring, and it has no replay from which to learn its rare finds.
        """
        learner = config["algo.rule"], config["optim.name"]
        streams = learner == (_STREAMING["algo.rule"], _STREAMING["optim"])
        return streams and not config["algo.replay"]

    def make(self, time_limit: int | None) -> gym.Env[Any, Any]:
        return make_env(self.env_id, time_limit, **self.kwargs)

    @cached_property
    def exclusive(self) -> bool:
        """Whether only one can be open at a time, as with a device."""
        with closing(self._pilot(masks=False)):
            try:
                self._pilot(masks=False).close()
            except Exception:  # Its constructor or its reset may raise anything.
                return True
        return False

    def mean_episode_length(self) -> float:
        """Under random actions, from a short trial. It is infinite if no episode ended."""
        rng, ends = np.random.default_rng(0), 0
        with restored_afterwards(), closing(self._pilot(self.masks)) as driver:
            while driver.steps < _PILOT_STEPS and ends < _PILOT_EPISODES:
                allowed = (
                    np.ones(self.adapter.spaces.num_actions) if driver.mask is None else driver.mask
                )
                ends += any(driver.step(int(rng.choice(np.flatnonzero(allowed))))[2:])
        return driver.steps / ends if ends else np.inf

    def _pilot(self, masks: bool) -> Driver:
        return Driver(partial(self.make, 0), 0, _PILOT, masks=masks)
