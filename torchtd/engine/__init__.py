"""Many runs at once: random streams, batching and compiling. It knows nothing of learning."""

from torchtd.engine.gpu import usable_gpu
from torchtd.engine.program import Pause, Program, over_runs
from torchtd.engine.runs import Engine, Runs

__all__ = ["Engine", "Pause", "Program", "Runs", "over_runs", "usable_gpu"]
