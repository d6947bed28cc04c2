"""A finite MDP from a YAML file. The format is in docs/problems.md."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from torchtd.arrays import Array
from torchtd.envs.budgets import NOISY_CONTROL, to_predict
from torchtd.errors import InputError, unknown
from torchtd.exact import MDP, Outcomes
from torchtd.yaml_limits import TEXT_LOADER, require_modest

END = "end"
_MOST_REPEATED = 2_000_000
_TOP_KEYS = ("gamma", "states", "start", "initial_weights")
_STATE_KEYS = ("actions", "features", "behavior", "target", "interest")
_OUTCOME_KEYS = ("to", "prob", "reward")


class _Loader(TEXT_LOADER):  # type: ignore[misc]
    """Keeps every scalar as text, so that a state called `no` or `010` stays so."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise InputError(f"line {key.start_mark.line + 1} repeats {key.value!r}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_mdp(file: str | Path, gamma: float | None = None) -> MDP:
    """Read a finite MDP from a YAML file, and check it. The format is in docs/problems.md.

    A file that cannot be read, or that describes no valid MDP, raises `InputError`.

    Args:
        file: the file's path.
        gamma: a discount to use in place of the file's.
    """
    try:
        require_modest(text := Path(file).read_bytes(), _MOST_REPEATED)
        return _parse(yaml.load(text, _Loader), gamma)
    except OSError as error:
        raise InputError(f"Cannot read the MDP file {file}: {error.strerror}") from None
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{file}: {' '.join(str(error).split())}") from None


def from_file(gamma: float | None = None, file: str | None = None) -> MDP:
    """Your own finite MDP.

    Args:
        file: a YAML file that describes it.
    """
    if not file:
        raise InputError("env=file needs env.file=PATH, a YAML file that describes the MDP.")
    return replace(read_mdp(file, gamma), defaults=[to_predict(20_000), NOISY_CONTROL])


def write_mdp(mdp: MDP, file: str | Path) -> None:
    """Write a finite MDP as a YAML file that `read_mdp` and `env=file` read.

    The format cannot hold truncations, or a weighting of states that is the MDP's own. An MDP with
    either raises `InputError`.

    Args:
        mdp: the MDP to write.
        file: the path to write to. A file that is already there is replaced.
    """
    if mdp.outcomes.truncated.any() or mdp.weighting is not None:
        raise InputError("an MDP file cannot hold truncations, or a weighting of its own")

    def shares(names: Sequence[str], probabilities: Array) -> dict[str, float]:
        return {name: p for name, p in zip(names, probabilities.tolist(), strict=True) if p}

    states: dict[str, dict[str, Any]] = {
        name: {
            "behavior": shares(mdp.action_names, mdp.behavior[s]),
            "target": shares(mdp.action_names, mdp.target[s]),
            "interest": float(mdp.interest[s]),
            "actions": {},
        }
        | ({} if mdp.given_features is None else {"features": mdp.features[s].tolist()})
        for s, name in enumerate(mdp.state_names)
    }
    for s, a, prob, to, reward, terminal, _ in zip(
        *(x.tolist() for x in mdp.outcomes), strict=True
    ):
        outcome = {"to": END if terminal else mdp.state_names[to], "prob": prob, "reward": reward}
        states[mdp.state_names[s]]["actions"].setdefault(mdp.action_names[a], []).append(outcome)
    top = {"gamma": mdp.gamma, "start": shares(mdp.state_names, mdp.start), "states": states}
    if mdp.initial_weights is not None:
        top["initial_weights"] = mdp.initial_weights.tolist()
    text = yaml.safe_dump(top, sort_keys=False, default_flow_style=None, allow_unicode=True)
    Path(file).write_text(text, "utf-8")


def _parse(document: Any, gamma: float | None) -> MDP:
    top = _fields(document, "the file", _TOP_KEYS, required=("gamma", "states"))
    states = {
        name: _fields(body, f"state {name}", _STATE_KEYS, required=("actions",))
        for name, body in _mapping(top["states"], "states").items()
    }
    index = {name: i for i, name in enumerate(states)}
    if any(name.lower() == END for name in index):
        raise InputError(f"no state may be called {END!r}: `to: {END}` ends an episode")

    actions: dict[str, int] = {}
    rows = []
    for name, state in states.items():
        for action, outcomes in _mapping(state["actions"], f"the actions of state {name}").items():
            where = f"state {name}, action {action}"
            a = actions.setdefault(action, len(actions))
            listed = outcomes if isinstance(outcomes, list) else [outcomes]
            read = [_outcome(outcome, where, index) for outcome in listed]
            if not any(prob for prob, _, _ in read):
                raise InputError(f"the transitions of {where} sum to 0, not 1")
            rows += [(index[name], a, *outcome) for outcome in read]

    behavior, target = [], []
    for name, state in states.items():
        uniform = dict.fromkeys(state["actions"], f"1/{len(state['actions'])}")
        own = state.get("behavior", uniform)
        behavior.append(_shares(own, f"the behaviour policy of state {name}", list(actions)))
        policy = state.get("target", own)
        target.append(_shares(policy, f"the target policy of state {name}", list(actions)))
    weights = top.get("initial_weights")
    return MDP.create(
        Outcomes.of(rows).ending_where_absorbed(),
        gamma=_number(top["gamma"], "gamma") if gamma is None else gamma,
        behavior=behavior,
        target=target,
        features=_features(states),
        start=_shares(top["start"], "start", list(states)) if "start" in top else None,
        interest=[
            _number(s.get("interest", "1"), f"the interest of state {name}")
            for name, s in states.items()
        ],
        initial_weights=None if weights is None else _numbers(weights, "initial_weights"),
        state_names=list(states),
        action_names=list(actions),
    )


def _outcome(node: Any, where: str, index: dict[str, int]) -> tuple[float, int | None, float]:
    outcome = _fields(node, where, _OUTCOME_KEYS, required=("to",))
    if not isinstance(to := outcome["to"], str):
        raise InputError(f"in {where}, `to` must name one state")
    if to not in index and to.lower() != END:
        raise InputError(f"{where} leads to {to!r}, which is not a state or {END!r}")
    prob = _number(outcome.get("prob", "1"), f"prob in {where}")
    return prob, index.get(to), _number(outcome.get("reward", "0"), f"reward in {where}")


def _features(states: dict[str, dict[str, Any]]) -> list[list[float]] | None:
    if not any("features" in state for state in states.values()):
        return None
    rows = {
        name: _numbers(state.get("features", []), f"the features of state {name}")
        for name, state in states.items()
    }
    longest = max(rows, key=lambda name: len(rows[name]))
    for name, row in rows.items():
        if len(row) != len(rows[longest]):
            raise InputError(
                f"state {name} has {len(row)} features, but state {longest} has "
                f"{len(rows[longest])}"
            )
    return list(rows.values())


def _shares(node: Any, where: str, names: list[str]) -> Array:
    """A probability for each of `names`, from a mapping, or from one name that then gets 1."""
    shares = {node: "1"} if isinstance(node, str) else _mapping(node, where)
    if strangers := shares.keys() - set(names):
        raise InputError(f"{where} names {min(strangers)!r}, which does not exist")
    return np.array([_number(shares.get(name, "0"), where) for name in names])


def _mapping(node: Any, where: str) -> dict[str, Any]:
    if not isinstance(node, dict) or not node:
        raise InputError(f"{where} must hold `name: value` pairs")
    return node


def _fields(node: Any, where: str, known: Sequence[str], required: Sequence[str]) -> dict[str, Any]:
    written = _mapping(node, where)
    fields = {key.lower().replace("behaviour", "behavior"): x for key, x in written.items()}
    if len(fields) < len(written):
        raise InputError(f"{where} has a key twice, in two spellings")
    if strangers := fields.keys() - set(known):
        raise InputError(f"in {where}: {unknown('key', min(strangers), known)}")
    if missing := set(required) - fields.keys():
        raise InputError(f"{where} lacks {min(missing)!r}")
    return fields


def _numbers(node: Any, where: str) -> list[float]:
    return [_number(x, where) for x in (node if isinstance(node, list) else [node])]


def _number(node: Any, where: str) -> float:
    try:
        return float(Fraction(node.replace(" ", "")) if "/" in node else node)
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f"{where} must be a number such as 0.5 or 1/3, not {reprlib.repr(node)}"
        ) from None
