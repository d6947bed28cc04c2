"""Small Gymnasium environments, for `env.id=environments:NAME-v0`."""

import itertools
import random
import signal
import threading

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces


class TwoSteps(gym.Env):
    """Observes 0, 1, 2 and pays 1 a step. The second step ends the episode, as told."""

    observation_space = spaces.Discrete(3, start=10)
    action_space = spaces.Discrete(3, start=-1)
    received = set()  # noqa: RUF012

    def __init__(self, terminated=False, truncated=True):
        self.flags = terminated, truncated

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 10, {}

    def step(self, action):
        self.received.add(action)
        self.time += 1
        return 10 + self.time, 1.0, *(flag and self.time == 2 for flag in self.flags), {}


class Unrestorable(gym.Env):
    """Keeps its state in an iterator, and has a nested observation."""

    observation_space = spaces.Dict(
        a=spaces.Box(0, 1, (2,)), b=spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 3])])
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            own = np.random.default_rng(seed)
            self.draws = (own.random(2, np.float32) for _ in itertools.count())
        return self.step(0)[0], {}

    def step(self, action):
        obs = {"a": next(self.draws), "b": (1, np.array([0, 2]))}
        return obs, 1.0, False, False, {}


def lean(obs):
    """A CartPole policy: push towards the side that the pole falls to."""
    right = (obs[:, 2] + obs[:, 3] > 0).float()[:, None]
    return right * right.new_tensor([-1, 1]) + right.new_tensor([1, 0])


gym.register("TwoSteps-v0", TwoSteps)
gym.register("Unrestorable-v0", Unrestorable, max_episode_steps=5)


class Corridor(gym.Env):
    """Two steps, which pay 1 each and show the time. Each subclass is awkward in one way."""

    length, made = 2, 0
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init_subclass__(cls):
        gym.register(f"{cls.__name__}-v0", cls)

    def __init__(self):
        Corridor.made += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), self.tell()

    def step(self, action):
        self.time += 1
        return self.show(), self.pay(action), self.time == self.length, False, self.tell()

    def show(self):
        return self.time

    def pay(self, action):
        return 1

    def tell(self):
        return {}


class Lever(Corridor):
    length = 1

    def pay(self, action):
        return action


class LatePay(Corridor):
    length = 3

    def pay(self, action):
        return self.time == 3


class Locked(Corridor):
    """The second step has a locked door. Only that step's info has a mask."""

    action_space = spaces.Discrete(3, start=1)

    def pay(self, action):
        assert (self.time, action) != (2, 3)
        return 1

    def tell(self):
        return {"action_mask": np.int8([1, 1, 0])} if self.time == 1 else {}


class LockedByMethod(Locked):
    tell = Corridor.tell

    def action_masks(self):
        return [self.time < 2, self.time < 2, self.time == 0]


class LockedOnShow(LockedByMethod):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class LockedInSight(Locked):
    observation_space = spaces.Dict(action_mask=spaces.MultiDiscrete([2, 2, 2]))
    tell = Corridor.tell

    def show(self):
        return {"action_mask": np.array([1, 1, self.time == 0])}


class BlankEnd(Corridor):
    observation_space = spaces.Box(0, 1, (2,))

    def show(self):
        return np.float32([[1, 0], [0, 1], [np.nan, np.inf]][self.time])


class NothingAtTheEnd(Corridor):
    def show(self):
        return self.time if self.time < 2 else None


class ArrayPay(Corridor):
    def pay(self, action):
        return np.ones(1, np.float32)


class OldGenerator(Corridor):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.RandomState(seed)
        return super().reset()


class Rig(Corridor):
    """Holds a device, so that only one can be open."""

    is_open = False

    def __init__(self):
        if Rig.is_open:
            raise RuntimeError("the rig is in use")
        Rig.is_open = True

    def close(self):
        Rig.is_open = False


class Faulty(Corridor):
    """At its second step, gives whatever it is told to."""

    length = 3

    def __init__(self, box=False, **faults):
        self.faults = faults
        if box:
            self.observation_space = spaces.Box(0, 4, (1,))

    def show(self):
        return self.faults.get("obs", 2) if self.time == 2 else self.time

    def pay(self, action):
        return self.faults.get("reward", 0) if self.time == 2 else 0

    def tell(self):
        return {"action_mask": self.faults.get("mask")} if self.time == 2 else {}


class Noisy(Corridor):
    """Draws its rewards from the source that it is told to."""

    length = 3

    def __init__(self, source):
        self.source, self.last = source, 0.0
        self.lock = threading.Lock() if source == "hidden" else None

    def pay(self, action):
        self.last += {  # This is carried across episodes too.
            "numpy": np.random.rand,
            "python": random.random,
            "torch": lambda: torch.rand(()).item(),
            "space": lambda: self.observation_space.sample() + self.action_space.sample() / 3,
        }.get(self.source, self.np_random.random)()
        return self.last % 1


class Price(Corridor):
    """Pays 1 for selling above 100, or for buying below it."""

    length, observation_space = 1, spaces.Box(0, 200, (1,))

    def show(self):
        self.price, self.quoted = getattr(self, "quoted", 0), self.np_random.choice([90, 110])
        return np.float32([self.quoted])

    def pay(self, action):
        return action == (self.price > 100)


class Screen(Corridor):
    """Shows white pixels in a space of the shape that it is told to, or those in a Dict."""

    def __init__(self, shape, nested=False):
        self.observation_space = image = spaces.Box(0, 255, tuple(shape), np.uint8)
        self.seen = image.high
        if nested:
            self.observation_space = spaces.Dict(image=image, speed=spaces.Box(0, 255))
            self.seen = {"image": image.high, "speed": np.float32([255])}

    def show(self):
        return self.seen


gym.register("ScaledPrice-v0", lambda: gym.wrappers.NormalizeObservation(Price()))


class Viewing(Corridor):
    """Counts its steps through a view of an array."""

    def __init__(self):
        self.state = np.zeros(2)
        self.clock = self.state[:1]

    def show(self):
        self.clock[:] = self.time
        return int(self.state[0])


class Stocked(Corridor):
    """Keeps a dictionary whose keys are not text."""

    def __init__(self):
        self.stock = dict.fromkeys(signal.Signals, 0)

    def pay(self, action):
        self.stock[signal.SIGINT] = self.time
        return sum(self.stock.values()) / self.time


class Drawn(Corridor):
    """Draws which lever pays when it is made, and a bonus from a generator with a fixed seed."""

    length, action_space = 1, spaces.Discrete(5)

    def __init__(self):
        self.lever, self.luck = np.random.default_rng().integers(5), np.random.default_rng(42)

    def pay(self, action):
        return (action == self.lever) + self.luck.random() / 100


class Calendar(Rig):
    """Claims its device at the first reset, and pays the number of its episodes."""

    def __init__(self):
        self.days = 0

    def reset(self, **options):
        if not self.days:
            super().__init__()
        self.days += 1
        return super().reset(**options)

    def pay(self, action):
        return self.days

    def close(self):
        Rig.is_open &= not self.days


class Tolls(Locked):
    def pay(self, action):
        return -super().pay(action) * action


class OldApi(Corridor):
    def step(self, action):
        return 0, 0.0, False, {}


def by_number(obs):
    return torch.nn.functional.one_hot(obs[:, 0].long() - 10, 3).float()


class Dial(Corridor):
    """Shows a number that is spread evenly over 1,000 ± 1 units, and pays a unit at each step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return self.reading(), {}

    def step(self, action):
        return self.reading(), self.unit, bool(self.np_random.random() < 0.5), False, {}

    def reading(self):
        return np.array([self.unit * self.np_random.uniform(999, 1001), 7])
