"""Sorts the settings of run folders into problems and methods, named by what sets each apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torchtd.errors import unknown
from torchtd.experiment.keys import KEYS, Number
from torchtd.experiment.settings import Config
from torchtd.studies.comparison import Entry
from torchtd.studies.stored import Result

Methods = dict[str, list[Entry]]

_BUDGET = ("steps", "episodes")
_OF_METHODS = ("algo.", "net.", "features.", "optim.", "updates", "dtype", "eval.")


class _Source(NamedTuple):
    result: Result
    position: int
    config: Config


def problems(results: Iterable[Result], by: Sequence[str] = ()) -> dict[str, Methods]:
    """A problem is an environment with a budget. Its methods differ in anything but numbers that
    can be tuned, or in a key of `by`; a method's settings differ in the other numbers."""
    sources = _sources(results, by)
    found = {}
    for env, of_env in _split(sources, ["env.name"], bare=True).items():
        keys = _varying(of_env, ("env.", "env_file", *_BUDGET))
        for rest, of_problem in _split(of_env, _telling(of_env, keys)).items():
            found[_joined(env, rest)] = _methods(of_problem, by)
    return found


def named(name: str, result: Result, by: Sequence[str] = ()) -> Methods:
    """The methods in one folder, which are one unless it lists a key of `by`."""
    sources = _sources([result], by)
    groups = _split(sources, [key for key in by if key in result.settings[0]])
    return {_joined(name, rest): _entries(own) for rest, own in groups.items()}


def describe(params: Config) -> str:
    """Keys and values as on the command line."""
    return " ".join(f"{key.removesuffix('.name')}={_text(x)}" for key, x in params.items())


def _sources(results: Iterable[Result], by: Sequence[str]) -> list[_Source]:
    sources = [
        _Source(r, i, r.config | params) for r in results for i, params in enumerate(r.settings)
    ]
    known = {key for source in sources if not source.position for key in source.config}
    for key in (key for key in by if key not in known):
        raise unknown(
            "key",
            key,
            (k for k in known if k.partition(".")[0] == key.partition(".")[0] or "." not in key),
        )
    return sources


def _methods(sources: list[_Source], by: Sequence[str]) -> Methods:
    groups = [key for key in _varying(sources, _OF_METHODS) if key.endswith(".name")]
    found = {}
    for algo, of_algo in _split(sources, ["algo.name"], bare=True).items():
        for names, own in _split(of_algo, [key for key in groups if key != "algo.name"]).items():
            keys = [k for k in _varying(own, _OF_METHODS) if not _tunable(k) and k not in by]
            apart = [key for key in by if key in _varying(sources, (key,))]
            for rest, of_method in _split(own, _telling(own, keys) + apart).items():
                found[_joined(algo, names, rest)] = _entries(of_method)
    return found


def _entries(sources: list[_Source]) -> list[Entry]:
    keys = _varying(sources, (*_OF_METHODS, "env."))
    entries: dict[str, Entry] = {}
    for result, position, config in sources:
        params = {key: config[key] for key in keys if key != "env.file"}
        entries.setdefault(repr(params), Entry(params)).sources.append((result, position))
    return list(entries.values())


def _telling(sources: list[_Source], keys: list[str]) -> list[str]:
    """Enough of `keys` to tell apart all that they do, those that the user gave first. A file
    counts by its content."""
    chosen = {key for source in sources if not source.position for key in source.config["chosen"]}
    whole = len(_split(sources, [key for key in keys if key != "env.file"]))
    telling: list[str] = []
    for key in sorted(keys, key=lambda key: (key in chosen, key.startswith("env_file"))):
        if len(_split(sources, telling)) < len(_split(sources, [*telling, key])) <= whole:
            telling.append(key)
    return telling


def _varying(sources: list[_Source], prefixes: tuple[str, ...]) -> list[str]:
    keys = {key: None for s in sources for key in s.config if key.startswith(prefixes)}
    first = sources[0].config
    return [key for key in keys if any(s.config.get(key) != first.get(key) for s in sources)]


def _split(sources: list[_Source], keys: list[str], bare: bool = False) -> dict[str, list[_Source]]:
    groups = defaultdict(list)
    for source in sources:
        values = {key: source.config.get(key) for key in keys}
        groups[" ".join(map(str, values.values())) if bare else describe(values)].append(source)
    return groups


def _tunable(key: str) -> bool:
    return isinstance(check := KEYS.get(key), Number) and check.grid


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _joined(*parts: str) -> str:
    return " ".join(part for part in parts if part)
