"""`loop.py STEPS KEY=VALUE ...` prints the seconds of a run's step, in the compiled loop alone."""

import sys
import timeit
from statistics import median

from torchtd.config.composing import compose_training
from torchtd.config.grid import grid
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.experiment.population import Population

steps, *words = sys.argv[1:]
population = Population(grid(resolve(compose_training([*words, "device=cpu"]))))
population.start(Engine(compiled=True, required=True), None)
timings = timeit.repeat(lambda: population.runs.advance(int(steps)), number=1, repeat=3)
print(median(timings) / int(steps) / population.count)
