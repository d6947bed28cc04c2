"""Which of a log's columns plays which role. A role is our name for a column, such as `reward`."""

import re
from collections.abc import Mapping, Sequence

from torchtd.errors import InputError, unknown

type Renames = Mapping[str, str | Sequence[str] | None]
"""The log's own name, or names, for some of the roles."""

USUAL_NAMES = {
    "episode": "episode episodes episode_id episode_index eps_id trajectory trajectory_id traj_id",
    "step": "step timestep step_id step_index t",
    "order": "",
    "reward": "reward rewards",
    "behavior_prob": "behavior_prob behavior_probs action_prob",
    "behavior_log_prob": "behavior_log_prob action_logp action_log_prob action_log_probs",
    "target_prob": "target_prob target_probs",
    "action": "action actions",
    "action_mask": "action_mask",
    "obs": "obs observation observations",
    "next_obs": "next_obs next_observation next_observations new_obs",
    "terminated": "terminated terminateds termination terminations terminal terminals "
    "is_terminal is_terminated",
    "truncated": "truncated truncateds truncation truncations timeout timeouts is_truncated "
    "TimeLimit.truncated",
    "done": "done dones is_done",
    "is_first": "is_first episode_start episode_starts",
    "is_last": "is_last",
}
"""Each role's names here and in D4RL, RLlib, RLDS and Minari. Our own comes first."""

_VECTORS = ("behavior_prob", "target_prob", "action_mask", "obs", "next_obs")
_INSIDE_INFOS = ("behavior_prob", "behavior_log_prob", "target_prob", "action_mask", "truncated")


def plain(name: object) -> str:
    """A name without its case and punctuation.

    >>> plain("Behaviour Prob"), plain("isTerminal"), plain("obs[1][0]")
    ('behaviorprob', 'isterminal', 'obs1_0')
    """
    spaced = re.sub(r"[\s_./#()\[\]-]+", "_", str(name).lower().replace("behaviour", "behavior"))
    return re.sub(r"(?<!\d)_|_(?!\d)", "", spaced)


def usual_names(role: str) -> list[str]:
    prefixes = ("", "info", "infos") if role in _INSIDE_INFOS else ("",)
    return [prefix + plain(name) for prefix in prefixes for name in USUAL_NAMES[role].split()]


def as_list(names: str | Sequence[str] | None) -> list[str]:
    if names is None or names == "":
        return []
    return [str(name) for name in (names if isinstance(names, list | tuple) else [names])]


def expected_names(renames: Renames) -> set[str]:
    """The plain names by which a header can be recognised."""
    renamed = {plain(name) for names in renames.values() for name in as_list(names)}
    return renamed.union(*map(usual_names, USUAL_NAMES))


class Columns:
    """The roles of the columns in `header`. What the user says comes before the usual names.

    Attributes:
        single: the one column of each role that has one.
        several: the columns of each role that the user listed or that are numbered.
        first_number: the lowest number among a role's numbered columns.
        unexplained: the columns that have no role, and that the user did not say to ignore.
    """

    def __init__(self, header: Sequence[str], renames: Renames, ignore: Sequence[str]) -> None:
        self.header, self.unexplained = header, list(header)
        self._plain = {column: plain(column) for column in header}
        self.single: dict[str, str] = {}
        self.several: dict[str, list[str]] = {}
        self.first_number: dict[str, int] = {}
        self.renamed = {role: as_list(names) for role, names in renames.items() if as_list(names)}
        for role in renames:
            if role not in USUAL_NAMES:
                raise unknown("column", role, USUAL_NAMES)
        for role, names in self.renamed.items():
            self._take_renamed(role, names)
        for name in ignore:
            found = self._called(plain(name), header) or self._numbered(plain(name), header)
            if not found:
                raise InputError(f"There is no column {name!r} to ignore. {self.listing()}")
            self._explain(found)
        for role in USUAL_NAMES:
            if role not in self.renamed:
                self._take_usual(role)

    def has(self, role: str) -> bool:
        return role in self.single or role in self.several

    def all_of(self, role: str) -> list[str]:
        if not self.has(role):
            raise self.missing(role)
        return self.several.get(role) or [self.single[role]]

    def missing(self, role: str) -> InputError:
        return InputError(
            f"There is no column {role!r}. {self.listing()} If it has another name, "
            f"give columns.{role}=NAME."
        )

    def listing(self) -> str:
        return f"The columns are: {abridged(self.header)}."

    def _take_renamed(self, role: str, names: list[str]) -> None:
        for name in names:
            if not self._present(role, plain(name), self.header):
                raise InputError(f"There is no column {name!r}, given for {role}. {self.listing()}")
        if len(names) == 1:
            self._take(role, plain(names[0]), self.header)
        elif role in (*_VECTORS, "episode"):
            self.several[role] = [self._one(plain(name), self.header) for name in names]
            self._explain(self.several[role])
        else:
            raise InputError(f"columns.{role} takes one name, not a list.")

    def _take_usual(self, role: str) -> None:
        names = usual_names(role)
        found = [name for name in names if self._present(role, name, self.unexplained)]
        if len(found) > 1 and found[0] != names[0]:
            first, second = (self._present(role, n, self.unexplained)[0] for n in found[:2])
            raise InputError(
                f"Both {first!r} and {second!r} might be the {role} column. Say which, with "
                f"columns.{role}=NAME."
            )
        if found:
            self._take(role, found[0], list(self.unexplained))

    def _take(self, role: str, name: str, among: Sequence[str]) -> None:
        if self._called(name, among):
            self.single[role] = self._one(name, among)
            self._explain([self.single[role]])
        numbered = self._numbered(name, among) if role in _VECTORS else []
        numbers = [int(plain(column).removeprefix(name)) for column in numbered]
        # `obs2` beside `obs` is a next observation, not a coordinate.
        if not numbered or (role in self.single and "obs" in role and numbers[0] != 0):
            return
        if "obs" not in role and numbers != [*range(numbers[0], numbers[0] + len(numbers))]:
            raise misnumbered(numbered)
        for column, number, before in zip(numbered[1:], numbers[1:], numbers, strict=False):
            if number == before:
                raise InputError(f"Two columns are called {column.strip()!r}.")
        self.several[role] = numbered
        self.first_number[role] = numbers[0]
        self._explain(numbered)

    def _explain(self, columns: Sequence[str]) -> None:
        explained = set(columns)
        self.unexplained = [column for column in self.unexplained if column not in explained]

    def _present(self, role: str, name: str, among: Sequence[str]) -> list[str]:
        return self._called(name, among) or (
            self._numbered(name, among) if role in _VECTORS else []
        )

    def _one(self, name: str, among: Sequence[str]) -> str:
        found = self._called(name, among)
        if len(found) != 1:
            count = "Two columns are" if found else "No column is"
            raise InputError(f"{count} called {(found or [name])[0].strip()!r}.")
        return found[0]

    def _called(self, name: str, among: Sequence[str]) -> list[str]:
        return [column for column in among if self._plain[column] == name]

    def _numbered(self, name: str, among: Sequence[str]) -> list[str]:
        """The columns `name_0`, `name_1`, …, in order of their numbers."""
        pattern = re.compile(rf"{re.escape(name)}\d+")
        found = [column for column in among if pattern.fullmatch(self._plain[column])]
        return sorted(found, key=lambda column: int(plain(column).removeprefix(name)))


def misnumbered(columns: Sequence[str]) -> InputError:
    return InputError(
        f"The columns {abridged(columns)} must be numbered 0, 1, 2, …, as actions are."
    )


def abridged(names: Sequence[str], most: int = 40) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name.strip() for name in names[:most]) + rest
