"""Writes a log with its rows in random order: `make_log.py EPISODESxSTEPS[+LONG] FILE`."""

import sys

import numpy as np
import polars as pl

shape, file = sys.argv[1:]
usual, *long = shape.split("+")
episodes, steps = map(int, usual.split("x"))
lengths = np.array([steps] * episodes + [*map(int, long)])
rows, rng = lengths.sum(), np.random.default_rng(0)
log = {
    "episode": np.repeat(np.arange(len(lengths)), lengths),
    "step": np.arange(rows) - np.repeat(lengths.cumsum() - lengths, lengths),
    "reward": rng.normal(1, 1, rows),
    "behavior_prob": np.full(rows, 0.5),
    "target_prob": rng.choice([0.495, 0.505], rows),
}
pl.DataFrame(log).sample(fraction=1, shuffle=True, seed=0).write_parquet(file)
