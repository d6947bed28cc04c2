"""`python -m torchtd.train` with these arguments, cut short as it is about to take a step."""

import os
import runpy

from torchtd.experiment.process import tune_process

tune_process()  # As the command does before it imports torch.

from torchtd.experiment.population import Population  # noqa: E402

Population.advance = lambda *_: os._exit(0)
runpy.run_module("torchtd.train", run_name="__main__")
