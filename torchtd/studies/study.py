"""A study as its YAML file describes it: problems × methods, how to judge them, what to draw."""

import io
import re
import shlex
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from torchtd.config.files import CONF, options
from torchtd.errors import InputError, unknown
from torchtd.yaml_limits import require_modest

_MOST_REPEATED = 10_000


@dataclass(frozen=True)
class Panel:
    """One problem of a study. Whatever it leaves out is taken from the top level of the study.

    Attributes:
        keys: overrides, written as on the command line.
        methods: each method's own overrides.
        metric: the metrics to judge by, each in a comparison of its own.
        by: listed keys whose values count as methods of their own, and are not tuned.
        axes: properties of the problem's Matplotlib axes, such as `yscale`.
    """

    keys: str = ""
    methods: dict[str, str] = field(default_factory=dict)
    metric: list[str] = field(default_factory=list)
    score: str = "average"
    by: list[str] = field(default_factory=list)
    axes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """The problems of a study, with their methods, and what to draw and print.

    Attributes:
        figure: `curves`, `sensitivity`, or a function that draws, as `package.module.name`.
        fresh_seeds: how many seeds the best settings are rerun on; by default, as many as before.
        published: figures to print beside ours, by the name of a score or of a drawn value.
    """

    title: str = ""
    source: str = ""
    problems: dict[str, Panel] = field(default_factory=dict)
    figure: str = "curves"
    rerun: bool = True
    fresh_seeds: int | None = None
    published: dict[str, float | str] = field(default_factory=dict)

    def overrides(self, problem: str, method: str) -> list[str]:
        panel = self.problems[problem]
        words = f"{panel.keys} {panel.methods[method]}"
        try:
            return shlex.split(
                re.sub(r"(?<==)\[.*?\]", lambda x: "".join(x[0].split()), words, flags=re.DOTALL)
            )
        except ValueError as error:
            raise InputError(f"Cannot read the keys of {problem}: {method}. {error}.") from None


_KINDS: dict[str, Any] = {
    **dict.fromkeys(("keys", "score", "title", "source", "figure"), (str, "text")),
    **dict.fromkeys(("methods", "problems", "axes", "published"), (dict, "a mapping")),
    **dict.fromkeys(("by", "metric"), (list, "a name, or a list of them")),
    "rerun": (bool, "true or false"),
    "fresh_seeds": (int, "a whole number"),
}
_OF_PANELS = [each.name for each in fields(Panel)]


def read_study(name: str) -> Study:
    """A study in conf/study by its name, or any other by its path."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml") and not path.is_file():
        if name not in options("study"):
            raise unknown("study", name, options("study"))
        path = CONF / "study" / f"{name}.yaml"
    try:
        require_modest(text := path.read_text("utf-8-sig"), _MOST_REPEATED)
        return _study(OmegaConf.to_container(OmegaConf.load(io.StringIO(text))))
    except (OSError, ValueError, YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"Cannot read the study {path}: {' '.join(str(error).split())}") from None


def _study(document: Any) -> Study:
    document = _checked(document, [*_KINDS])
    shared = Panel(**{key: document.pop(key) for key in _OF_PANELS if key in document})
    problems = {}
    for name, own in document.pop("problems", {"": ""} if shared.methods else {}).items():
        own = _checked(own if isinstance(own, dict) else {"keys": own}, _OF_PANELS)
        own["keys"] = f"{shared.keys} {own.get('keys', '')}"
        panel = replace(shared, **own)
        if not panel.methods or not all(isinstance(x, str) for x in panel.methods.values()):
            raise InputError("methods must give each method's keys as text, as in TD: algo=td.")
        problems[name] = panel
    if document.get("fresh_seeds", 1) < 1:
        raise InputError("fresh_seeds must be at least 1.")
    if not problems and document.get("figure", "curves") in ("curves", "sensitivity"):
        raise InputError("it has no methods.")
    return Study(problems=problems, **document)


def _checked(mapping: Any, known: list[str]) -> dict[str, Any]:
    if not isinstance(mapping, dict):
        raise InputError("it must be a mapping, with keys such as methods and problems.")
    found = {}
    for key, value in mapping.items():
        if (key := str(key).lower()) not in known:
            raise unknown("key", key, known)
        kind, words = _KINDS[key]
        value = [value] if kind is list and isinstance(value, str) else value
        if value is not None and not isinstance(value, kind):
            raise InputError(f"{key} must be {words}, but is {value!r}.")
        if isinstance(value, dict) and (odd := [x for x in value if type(x) not in (str, int)]):
            raise InputError(f"YAML reads a name in {key} as {odd[0]!r}. Put it in quotes.")
        if value is not None:
            found[key] = {str(k): x for k, x in value.items()} if kind is dict else value
    return found
