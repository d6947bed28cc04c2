"""What a known model implies: true values, objectives, fixed points and stability.

Everything here takes and returns NumPy arrays, in float64.
"""

from torchtd.exact.analysis import Analysis
from torchtd.exact.chain import Chain
from torchtd.exact.control import expected_return, gain, optimal_action_values
from torchtd.exact.expected_update import ExpectedUpdate, Method
from torchtd.exact.mdp import MDP, Outcomes

__all__ = [
    "MDP", "Analysis", "Chain", "ExpectedUpdate", "Method", "Outcomes", "expected_return",
    "gain", "optimal_action_values",
]  # fmt: skip
