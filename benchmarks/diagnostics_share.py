"""Runs the training command with these keys, and prints the share of its processor time that the
diagnostics and the pictures took. Timing two commands could not show so small a difference."""

import contextlib
import io
import sys
import time
from collections import Counter

from torchtd import train
from torchtd.experiment import illustrating, population, process
from torchtd.meters.sampling import Sampler

spent = Counter()


def count(kind, owner, name):
    function = getattr(owner, name)

    def timed(*arguments):
        began = time.process_time()
        result = function(*arguments)
        spent[kind] += time.process_time() - began
        return result

    setattr(owner, name, timed)


count("diagnostics", population.Population, "diagnose")
count("diagnostics", Sampler, "take")
count("pictures", illustrating, "pictures")
process.tune_process()
with contextlib.redirect_stdout(io.StringIO()):
    train.main(sys.argv[1:])
print(time.process_time(), spent["diagnostics"], spent["pictures"])
