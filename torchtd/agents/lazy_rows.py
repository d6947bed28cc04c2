"""Traces and Monte Carlo on a large table, at about the square root of the usual cost.

A trace moves every row of the table at every step. Call a row *idle* while its feature is not
active. All idle rows move by the same linear map of what they hold, which is their trace and any
update that waits for the episode's end. So an idle row can be left alone, and brought up to date
when it is next read.

*Probes* measure that map. A probe is a made-up idle row that began at a known step, with a weight
of 0 and with either a trace of 1 or a waiting update of 1. The learner's usual phases run on a
small table of the active rows and the probes. Suppose that a real row was last written when some
probe began, and had a trace of z. By linearity, its weight has since gained z times the probe's
weight.

The probes form a ring. Each step restarts the oldest probe, and also writes the next few rows of
the table, so that no row is ever older than the oldest probe.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchtd.agents.learners import Phase, Read, Update
from torchtd.agents.source import Moment
from torchtd.transition import Transition
from torchtd.trees import Tree, Write, tree_map

FROM_WEIGHTS = 8192
"""With fewer weights than this, it is as quick to update them all."""

_WEIGHT = "value.weight"
_PROBES_PER_WRITE = 24
"""Stepping this many probes, which is vectorised, takes about as long as writing one row."""


@dataclass(frozen=True)
class LazyRows(Phase):
    """Runs `phases` on a `SparseLinear` of `size` rows, under plain SGD with one environment.

    An *origin* is a quantity that changes an idle row: its trace, or its waiting update. The branch
    `lazy` of the state holds three things. `probes` has the probes' present values of each
    quantity, as `[origins, ring]`. `stamp` has, for each row, the slot of the ring whose probes
    began when the row was last written. `clock` is the slot of the newest probes.
    """

    phases: Sequence[Phase]
    size: int
    outputs: int

    @property
    def writes(self) -> int:
        """How many rows each step brings up to date besides the active ones, going round
        the table."""
        return math.ceil(math.sqrt(self.size / _PROBES_PER_WRITE))

    @property
    def ring(self) -> int:
        """How many probes each origin has. A row of the small table holds one in each column."""
        return math.ceil(self.size / self.writes / self.outputs) * self.outputs

    def start(self, state: Tree, example: Transition) -> Tree:
        for phase in self.phases:
            state = state | phase.start(state, example)
        tables = {name: x.reshape(self.size, -1) for name, x in _tables(state).items()}
        stamp = torch.zeros(self.size, dtype=torch.int32, device=example.reward.device)
        probes = tree_map(lambda x: x.expand(-1, self.ring), _new_probes(tables))
        lazy = {"probes": probes, "stamp": stamp, "clock": stamp[0]}
        return _with_tables(state, tables) | {"lazy": lazy}

    def reading(self, weights: Tree, obs: Tensor, state: Tree, now: Moment) -> tuple[Tree, Tensor]:
        if "lazy" not in state:  # Nothing has been learned yet.
            return weights, obs
        weight = _current(_tables(state), state["lazy"], obs.flatten())["weight"]
        return {_WEIGHT: weight}, _positions(obs)

    def learned(self, read: Read) -> Tree:
        def weight(state: Tree) -> Tensor:
            return _current(_tables(state), state["lazy"], slice(None))["weight"]

        return {_WEIGHT: torch.func.vmap(weight)(read())}

    def __call__(self, update: Update) -> None:
        tables, lazy, batch = _tables(update.state), update.state["lazy"], update.batch
        read = torch.cat([batch.obs, batch.next_obs])
        small = tree_map(
            lambda rows, probes: torch.cat([rows, probes.reshape(-1, self.outputs)]),
            _current(tables, lazy, read.flatten()),
            lazy["probes"],
        )
        small |= {"trace": small["trace"][None]} if "trace" in small else {}
        obs, next_obs = _positions(read).chunk(2)
        inner = replace(
            update,
            state=_with_tables(update.state, small),
            batch=batch._replace(obs=obs, next_obs=next_obs),
        )
        for phase in self.phases:
            phase(inner)
        stepped = tree_map(lambda x: x.reshape(-1, x.shape[-1]), _tables(inner.state))
        probes = tree_map(lambda x, old: x[read.numel() :].view_as(old), stepped, lazy["probes"])

        active = batch.obs[0].long()
        first = lazy["clock"] * self.writes
        turn = (first + torch.arange(self.writes, device=active.device)).clamp(max=self.size - 1)
        due = _current(tables, lazy | {"probes": probes}, turn)
        # A row that is active too must be written with the same values both times.
        twice = (turn[:, None] == active).any(1)
        rows = torch.cat([active, torch.where(twice, active[0], turn)])
        writes = {
            name: Write(rows, torch.cat([x[: len(active)], due[name].where(~twice[:, None], x[0])]))
            for name, x in stepped.items()
        }
        clock = torch.where(lazy["clock"] + 1 < self.ring, lazy["clock"] + 1, 0)
        oldest = torch.arange(self.ring, dtype=clock.dtype, device=clock.device) == clock
        probes = tree_map(lambda new, x: new.where(oldest, x), _new_probes(tables), probes)
        lazy = {"probes": probes, "stamp": Write(rows, clock.expand(len(rows))), "clock": clock}
        update.state = _with_tables(inner.state, writes) | {"lazy": lazy}


def _tables(state: Tree) -> Tree:
    """The quantities that each row has. All but the weight are *origins* of later changes."""
    tables = {"weight": state["weights"][_WEIGHT]}
    if "traces" in state["carried"]:
        tables["trace"] = state["carried"]["traces"]["value"]["z"][_WEIGHT]
    return tables | ({"pending": state["pending"][_WEIGHT]} if "pending" in state else {})


def _with_tables(state: Tree, tables: Tree) -> Tree:
    state = state | {"weights": {_WEIGHT: tables["weight"]}}
    if "trace" in tables:
        state["carried"] = state["carried"] | {
            "traces": {"value": {"z": {_WEIGHT: tables["trace"]}}}
        }
    return state | ({"pending": {_WEIGHT: tables["pending"]}} if "pending" in tables else {})


def _new_probes(tables: Tree) -> Tree:
    """Probes that are just beginning, one for each origin. Each quantity is `[origins, 1]`."""
    like = tables["weight"]
    units = torch.eye(len(tables), dtype=like.dtype, device=like.device)[:, 1:, None]
    return dict(zip(tables, units, strict=True))


def _current(tables: Tree, lazy: Tree, rows: Tensor | slice) -> Tree:
    """These rows of each table, up to date."""
    stamp, (weight, *origins) = lazy["stamp"][rows], (x[rows] for x in tables.values())
    current = {}
    for name, probes in lazy["probes"].items():
        first, *rest = (x * probe[stamp][:, None] for x, probe in zip(origins, probes, strict=True))
        current[name] = sum(rest, first)
    return current | {"weight": weight + current["weight"]}


def _positions(rows: Tensor) -> Tensor:
    """The indices that these rows have once they are gathered into a table of their own."""
    return torch.arange(rows.numel(), device=rows.device).view(rows.shape)
