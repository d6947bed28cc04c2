"""Update rules as losses: `loss(batch).backward()` leaves minus the update in `.grad`."""

from torchtd.losses import cuts
from torchtd.losses.average_reward import AverageReward
from torchtd.losses.base import Eligibility, Loss, Needs
from torchtd.losses.emphasis import Emphasis
from torchtd.losses.gradient_td import GTD2, HTD, TDC, TDRC, ProximalGTD2, StreamingTDRC
from torchtd.losses.iterated import IteratedTD
from torchtd.losses.learned_emphasis import LearnedEmphasis
from torchtd.losses.least_squares import LSTD
from torchtd.losses.n_step import NStep
from torchtd.losses.online import Online
from torchtd.losses.residual_gradient import ResidualGradient
from torchtd.losses.returns import lambda_returns
from torchtd.losses.semi_gradient import AveragerTD, SemiGradient
from torchtd.losses.targets import Expected, Greedy, Sarsa, StateValue, Target
from torchtd.losses.traces import Trace
from torchtd.losses.trajectories import Trajectories
from torchtd.losses.true_online import TrueOnlineTD
from torchtd.losses.usage import Usage

__all__ = [
    "GTD2", "HTD", "LSTD", "TDC", "TDRC", "AverageReward", "AveragerTD", "Eligibility", "Emphasis",
    "Expected", "Greedy", "IteratedTD", "LearnedEmphasis", "Loss", "NStep", "Needs", "Online",
    "ProximalGTD2", "ResidualGradient", "Sarsa", "SemiGradient", "StateValue", "StreamingTDRC",
    "Target", "Trace", "Trajectories", "TrueOnlineTD", "Usage", "cuts", "lambda_returns",
]  # fmt: skip
