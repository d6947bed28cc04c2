"""Sorts the settings of run folders into problems and methods, named by what sets each apart."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchtd.config.files import GROUPS
from torchtd.config.flat import Config, label, title
from torchtd.config.schema import trainer_keys
from torchtd.errors import InputError, unknown
from torchtd.keys import is_number
from torchtd.store.sameness import DIGESTS
from torchtd.studies.comparison import Entry
from torchtd.studies.stored import Result

type Methods = dict[str, list[Entry]]

_OF_PROBLEMS = ("env.", "steps", "episodes")
_OF_METHODS = (
    "algo.",
    "net.",
    "features.",
    "optim.",
    "updates",
    "dtype",
    "num_envs",
    "eval.",
    "divergence.",
)


class _Source(NamedTuple):
    result: Result
    position: int
    config: Config


def task(config: Config) -> str:
    return "prediction" if config["algo.target"] == "state" else "control"


def problems(results: Iterable[Result], by: Sequence[str] = ()) -> dict[str, Methods]:
    """Group the folders' settings by problem, and then by method.

    A problem is prediction or control in one environment, with one budget. Two settings belong to
    the same method if they differ only in numbers that can be tuned. A difference in a key of `by`
    always makes separate methods.
    """
    found = {}
    for env, of_env in _split(_sources(results, by), ["env.name"], bare=True).items():
        for kind, own in _split(of_env, _varying(of_env, ("task",)), bare=True).items():
            keys = _telling(own, _varying(own, _OF_PROBLEMS))
            for rest, of_problem in _split(own, keys).items():
                found[_joined(env, kind, rest)] = _methods(of_problem, by)
    return found


def named(name: str, result: Result, by: Sequence[str] = ()) -> Methods:
    """A folder's settings as one method called `name`, or several if it lists a key of `by`."""
    groups = _split(_sources([result], by), [key for key in by if key in result.settings[0]])
    return {_joined(name, rest): _entries(own) for rest, own in groups.items()}


def _sources(results: Iterable[Result], by: Sequence[str]) -> list[_Source]:
    sources, known = [], set()
    # Files, policies and code are told apart by their content, but labelled by their names.
    names: dict[str, str] = {}
    for result in results:
        own = {"task": task(result.config)}
        own |= {f"{x}.name": title(result.config, x) for x in GROUPS if x != "net"}
        for key, digest in DIGESTS.items():
            if key != "metrics" and (content := result.config.get(digest)):
                name = Path(result.config[key]).name if key == "env.file" else result.config[key]
                identity = content if key == "env.file" else f"{name}:{content}"
                taken = name in names.values()
                own[key] = names.setdefault(identity, f"{name}#{content[:6]}" if taken else name)
        sources += [
            _Source(result, i, result.config_of(i) | own) for i in range(len(result.settings))
        ]
        known |= {key for key in result.config if "." in key}
    if strangers := [key for key in by if key not in known]:
        key = strangers[0]
        raise unknown("key", key, [k for k in known if k[:3] == key[:3]] or known)
    return sources


def _methods(sources: list[_Source], by: Sequence[str]) -> Methods:
    varying, found = _varying(sources, _OF_METHODS), {}
    groups = [key for key in varying if key.endswith(".name") and key != "algo.name"]
    apart = [key for key in by if key in varying]
    for algo, of_algo in _split(sources, ["algo.name"], bare=True).items():
        for names, own in _split(of_algo, groups).items():
            keys = [k for k in _varying(own, _OF_METHODS) if not _tunable(k, own) and k not in by]
            for rest, of_method in _split(own, _telling(own, keys) + apart).items():
                found[_joined(algo, names, rest)] = _entries(of_method)
    return found


def _entries(sources: list[_Source]) -> list[Entry]:
    keys = _varying(sources, _OF_METHODS)
    entries: dict[str, Entry] = {}
    for result, position, config in sources:
        params = {key: config.get(key) for key in keys}
        entries.setdefault(repr(params), Entry(params)).sources.append((result, position))
    return list(entries.values())


def _telling(sources: list[_Source], keys: list[str]) -> list[str]:
    """A subset of `keys` that separates the sources as finely as all of them do.

    Keys that the user gave are preferred.
    """
    given = {key for result in {s.result for s in sources} for key in result.config["given"]}
    telling: list[str] = []
    for key in sorted(keys, key=lambda key: key not in given):
        if len(_split(sources, [*telling, key])) > len(_split(sources, telling)):
            telling.append(key)
    return telling


def _varying(sources: list[_Source], prefixes: tuple[str, ...]) -> list[str]:
    folders = {source.result: source.config for source in sources}.values()
    keys = {key: None for config in folders for key in config if key.startswith(prefixes)}

    def varies(key: str) -> bool:
        """Whether the sources have different values of `key`.

        A source whose part lacks the key is ignored, with two exceptions. A missing `_target_`
        counts as a value. So does a missing `net.` key if any network is a user's, since that may
        have a default of its own.
        """
        left_out = key.endswith("_target_") or (
            key.startswith("net.") and any("net._target_" in x for x in folders)
        )
        first, *rest = (s.config.get(key) for s in sources if key in s.config or left_out)
        return any(value != first for value in rest)

    return list(filter(varies, keys))


def _split(sources: list[_Source], keys: list[str], bare: bool = False) -> dict[str, list[_Source]]:
    groups = defaultdict(list)
    for source in sources:
        values = {key: source.config.get(key) for key in keys}
        groups[" ".join(map(str, values.values())) if bare else label(values)].append(source)
    return groups


def _tunable(key: str, sources: list[_Source]) -> bool:
    """Whether it is a number that a grid could list."""
    if key in trainer_keys():
        return trainer_keys()[key].grid
    if key.startswith("net.") and "net._target_" in sources[0].config:
        return any(key in s.result.settings[0] for s in sources)
    return any(is_number(s.config.get(key)) for s in sources)


def _joined(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def renamed(problems: dict[str, Methods], names: Mapping[str, str]) -> dict[str, Methods]:
    """The problems and their methods, renamed by the mapping `names` from old names to new."""
    known = [*problems, *(method for methods in problems.values() for method in methods)]
    if strangers := [name for name in names if name not in known]:
        raise unknown("name in rename:", strangers[0], {*known})

    def apply[T](entries: dict[str, T]) -> dict[str, T]:
        found = {names.get(name, name): x for name, x in entries.items()}
        if len(found) < len(entries):
            raise InputError(f"rename would give two of these one name: {', '.join(entries)}.")
        return found

    return apply({name: apply(methods) for name, methods in problems.items()})
