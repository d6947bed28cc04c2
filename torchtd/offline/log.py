"""A checked log: each episode's steps in order, one episode after another, with no padding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from torchtd.errors import InputError, headline
from torchtd.exact.mdp import Array
from torchtd.offline.table import Table

type Policy = Callable[[Tensor], Any]
"""From observations `[B, d]`, flattened and in float32, to probabilities `[B, actions]`."""

_POLICY_ROWS = 2**15
_ROUNDING = 0.011  # Thirds written as 0.33 pass.


@dataclass(frozen=True, eq=False)
class Log:
    """`lengths` and `terminated` have an entry per episode, and the rest one per step.

    Attributes:
        policy: the target policy's probability of every action, where that is known. `obs`
            and `action` come with it.
    """

    lengths: Array
    terminated: Array
    reward: Array
    log_ratio: Array
    obs: Array | None = None
    action: Array | None = None
    policy: Array | None = None

    @cached_property
    def starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def ends(self) -> Array:
        """Each episode's last row."""
        return self.lengths.cumsum() - 1

    @cached_property
    def time(self) -> Array:
        return np.arange(len(self.reward)) - self.spread(self.starts)

    def spread(self, by_episode: Array) -> Array:
        return np.repeat(by_episode, self.lengths)

    def totals(self, by_step: Array) -> Array:
        return np.add.reduceat(by_step, self.starts)

    def running_totals(self, by_step: Array) -> Array:
        total = by_step.cumsum()
        return total - self.spread(total[self.starts] - by_step[self.starts])

    def take(self, episodes: Array) -> "Log":
        lengths = self.lengths[episodes]
        shift = self.starts[episodes] - (lengths.cumsum() - lengths)
        rows = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        by_step = (self.reward, self.log_ratio, self.obs, self.action, self.policy)
        reward, log_ratio, *rest = (x if x is None else x[rows] for x in by_step)
        assert reward is not None and log_ratio is not None
        return Log(lengths, self.terminated[episodes], reward, log_ratio, *rest)

    def shuffled(self, seed: int) -> "Log":
        """In a random order that depends on the episodes' content, not their names or places."""
        by_step = self.reward + np.pi * self.log_ratio.clip(-50)
        if self.obs is not None:
            by_step = by_step + self.obs @ np.sin(1 + np.arange(self.obs.shape[1])) + self.action
        order = np.argsort(self.totals((by_step + np.e) * np.sin(1 + self.time)), kind="stable")
        return self.take(np.random.default_rng(seed).permutation(order))


def read_log(table: Table, target: Policy | None, behavior: Policy | None, to_fit: bool) -> Log:
    """A policy that is given takes the place of its column. What is not needed is not read."""
    order, lengths = _ordered(table)
    reward, obs, action, policy = table.numbers("reward"), None, None, None
    to_fit = to_fit and table.width("obs") > 0 and table.has("action")
    listed = not target and table.width("target_prob") > 1
    listed = listed and (to_fit or not table.has_single("target_prob"))
    if target or behavior or listed:
        action = table.numbers("action")
        table.require((action >= 0) & (action % 1 == 0), "action", "0, 1, 2, …", action)
        obs = table.matrix("obs") if target or behavior or to_fit else None
    if target or listed:
        policy = ask(target, obs, "target") if target else table.matrix("target_prob")
    elif to_fit:
        table.notes.append("fitted estimates need the target's probability of every action.")
    pi = _taken(table, "target", policy, action)
    if listed and table.has_single("target_prob"):
        own = table.numbers("target_prob")
        table.require(abs(own - pi) < _ROUNDING, "target_prob", "that of the row's action", own)
    b = _taken(table, "behavior", behavior and ask(behavior, obs, "behavior"), action)
    table.require(b > 0, "behavior_prob", "above 0, since the action was taken", b)

    with np.errstate(divide="ignore"):
        log = Log(lengths, lengths > 0, reward[order], (np.log(pi) - np.log(b))[order])
    log = replace(log, terminated=_terminated(table, order, log.ends))
    if policy is None or obs is None or action is None:
        return log
    policy = policy / policy.sum(1, keepdims=True)  # Rounding would act as a discount in the fit.
    return replace(log, obs=obs[order], action=action[order].astype(int), policy=policy[order])


def _ordered(table: Table) -> tuple[Array, Array]:
    """The rows in order of episode and step, and each episode's length."""
    names = table.cells("episode")
    if names.dtype.is_nested() or names.dtype == pl.Object:
        raise InputError("Column episode must hold a number or a name in each row.")
    if names.dtype == pl.String:  # A spreadsheet writes the same number as 1 or as 1.0.
        names = names.str.replace(r"^(\d+)[.,]0+$", "${1}")
    episode = names.rank("dense").to_numpy()
    lengths = np.bincount(episode)[1:]
    if not table.has("step"):
        if np.count_nonzero(np.diff(episode)) >= len(lengths):
            table.notes.append(
                "episode names come back after other episodes, and each name is read as one "
                "episode. Check that joined logs do not reuse them."
            )
        return np.argsort(episode, kind="stable"), lengths
    step = table.numbers("step")
    table.require(step % 1 == 0, "step", "a whole number", step)
    keys = pl.DataFrame({"episode": episode, "step": step})
    order = keys.select(pl.arg_sort_by("episode", "step")).to_series().to_numpy()
    step, starts = step[order], lengths.cumsum() - lengths
    before = np.roll(step, 1)
    # Steps count from the same number in every episode, or run on through the whole log.
    run_on = len(np.unique(step[starts])) == len(starts) and len(np.unique(step)) == len(step)
    before[starts] = (step[starts] if run_on else step.min()) - 1
    for i in np.flatnonzero(step != before + 1)[:1]:
        name, here = names[int(order[i])], table.where(order[i])
        if step[i] == before[i]:
            twice = f"{table.where(order[i - 1])} and {here}"
            raise InputError(f"Episode {name} has step {step[i]:.0f} twice: in {twice}.")
        raise InputError(f"Episode {name} lacks step {before[i] + 1:.0f}, before {here}.")
    return order, lengths


def _terminated(table: Table, order: Array, ends: Array) -> Array:
    """Whether each episode reached a true end. Without either flag, all did."""
    last = np.zeros(len(order), bool)
    last[order[ends]] = True
    flags = {name: table.flags(name) for name in ("terminated", "truncated") if table.has(name)}
    for name, flag in flags.items():
        table.require(last | ~flag, name, "false, since the episode has later rows", flag)
    if not flags and {"done", "dones"} & set(table.names):
        table.notes.append("`done` is not read. Name it as columns.terminated or .truncated.")
    ended = flags["terminated"] if "terminated" in flags else ~flags.get("truncated", ~last)
    return ended[order[ends]]


def ask(policy: Policy, obs: Array | None, name: str) -> Array:
    assert obs is not None
    parts = []
    for first in range(0, len(obs), _POLICY_ROWS):
        rows = torch.tensor(obs[first : first + _POLICY_ROWS], dtype=torch.float32)
        try:
            with torch.no_grad():
                parts.append(np.asarray(policy(rows), float))
        except Exception as error:
            raise InputError(
                f"The {name} policy failed on observations {list(rows.shape)}. {headline(error)}"
            ) from error
        if parts[-1].ndim != 2 or len(parts[-1]) != len(rows):
            shape = list(parts[-1].shape)
            raise InputError(f"The {name} policy must give [{len(rows)}, actions], not {shape}.")
    return np.concatenate(parts)


def _taken(table: Table, name: str, policy: Any, action: Array | None) -> Array:
    """The probability of each row's action, from a whole policy or else from its column."""
    column = f"{name}_prob"
    if policy is None:
        if not table.has(column):
            raise InputError(
                f"There is no column {column!r}. Name it with columns.{column}=NAME, or give "
                f"the policy itself as {name}=."
            )
        p = table.numbers(column)
        table.require((p >= 0) & (p <= 1), column, "between 0 and 1", p)
        return p
    assert action is not None
    sound = ((policy >= 0) & (policy <= 1)).all(1) & (abs(policy.sum(1) - 1) < _ROUNDING)
    table.require(sound, f"the {name} policy", "probabilities that sum to 1", policy)
    count = policy.shape[1]
    table.require(action < count, "action", f"below the policy's {count} actions", action)
    return policy[np.arange(len(policy)), action.astype(int)]
