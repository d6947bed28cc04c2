"""Writes the key reference into docs/keys.md while the site is built.

The trainer's keys come from the comments of conf/config.yaml and the fields of the schema. A part's
keys come from its constructor, and from its docstring.
"""

import inspect
import re

from torchtd.building import choices
from torchtd.config.files import CONF, GROUPS, option_keys, options, part_key
from torchtd.config.schema import trainer_keys
from torchtd.keys import MAX_COUNT, REQUIRED, Choice, Number, Numbers, flag


def trainers_sections():
    """Each section's title, and for each of its keys the name, the default and the meaning."""
    sections, comment, group = {}, [], ""
    for line in (CONF / "config.yaml").read_text("utf-8").splitlines():
        if line.lstrip().startswith("## "):
            sections[line.strip("# ")] = rows = []
        elif line.lstrip().startswith("#"):
            comment.append(line.strip("# "))
            continue
        elif found := re.fullmatch(r"( *)(\w+):(.*)", line):
            indent, name, default = found.groups()
            if not indent:
                group = "" if default else f"{name}."
            if default and name != "name":
                rows.append((group + name, default.strip(), " ".join(comment)))
        comment = []
    return sections


def built_in_parts(group):
    """Each of the group's parts, by how a command names it, with the keys that its file sets."""
    if group == "algo":
        return {f"algo.rule={x}": (choices.part(group, x), {}) for x in sorted(choices.rules())}
    files = {name: option_keys(group, name) for name in options(group)}
    return {
        f"{group}={name}": (choices.part(group, own[part_key(group)], name), own)
        for name, own in files.items()
        if own.get(part_key(group))
    }


def page():
    lines = []
    for title, rows in trainers_sections().items():
        lines += [f"## {title}", *table((*row, trainer_keys()[row[0]]) for row in rows)]
    for group in GROUPS:
        lines.append(f"## The parts of `{group}`")
        for name, (part, own) in built_in_parts(group).items():
            summary = (inspect.getdoc(part.maker) or "").partition("\n\n")[0]
            if is_torchs(part):
                summary = f"These are the keywords of `torch.optim.{part.maker.__name__}`."
            rows = [
                (
                    f"{group}.{key}",
                    own.get(f"{group}.{key}", about.default),
                    "" if is_torchs(part) else part.meaning(key),
                    about,
                )
                for key, about in part.keys.items()
            ]
            if rows:
                lines += [f"### `{name}`", summary, *table(rows)]
    return "\n".join(lines)


def is_torchs(part):
    return part.maker.__module__.startswith("torch.")


def table(rows):
    lines = ["", "| key | default | meaning |", "|---|---|---|"]
    for name, default, meaning, key in rows:
        text = f"{meaning[:1].upper() if meaning[:1].isascii() else meaning[:1]}{meaning[1:]}"
        text = f"{text} {accepted(key.check)}".replace("|", r"\|")
        lines.append(f"| `{name}` | {as_typed(default)} | {text} |")
    return [*lines, ""]


def accepted(check):
    if isinstance(check, Choice):
        return f"*One of* {', '.join(f'`{name}`' for name in check.names)}."
    if isinstance(check, Number):
        return f"*{str(check).removesuffix(f', at most {MAX_COUNT:,}').capitalize()}.*"
    if isinstance(check, Numbers):
        return "*A list of numbers.*"
    return "*True or false.*" if check is flag else ""


def as_typed(value):
    if value is REQUIRED:
        return "required"
    if value is None or isinstance(value, bool):
        value = {None: "null", True: "true", False: "false"}[value]
    return f"`{list(value) if isinstance(value, tuple) else value}`"


def fill_in(app, name, source):
    if name == "docs/keys":
        source[0] = source[0].partition("<!-- generated -->")[0] + page()


def setup(app):
    app.connect("source-read", fill_in)
