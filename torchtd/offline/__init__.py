"""What would another policy have earned? Estimates from logged episodes."""

from torchtd.offline.estimators import Estimate
from torchtd.offline.evaluation import Evaluation, evaluate
from torchtd.offline.fitted import Fit

__all__ = ["Estimate", "Evaluation", "Fit", "evaluate"]
