"""What `python -m torchtd.train --help` prints. Torch is imported only to list a part's keys."""

import inspect
import re
from collections.abc import Iterator

from torchtd.config.composing import compose_training
from torchtd.config.files import CONF, GROUPS, options, target_of
from torchtd.config.flat import Config, is_plain, label
from torchtd.keys import AUTO, REQUIRED

_USAGE = f"""\
Usage: python -m torchtd.train algo=tdc env=baird [key=value ...]

  steps=1e5 num_seeds=100        how long, and how many seeds
  'optim.lr=[0.01,0.1]'          a list for a number makes a grid, trained as one batch
  updates=expected               exact expected updates in place of samples
  out=FOLDER                     the same command and folder resumes, or extends
  -m algo=td,tdc                 a multirun: one job for each value, of any key
  algo.rule=package.Class        a rule of your own; each group's `custom` takes the other parts
  algo=tdrc optim=adam --help    lists the keys of the parts that are named
  --check                        checks the parts, in place of training
  --cfg job                      shows the trainer's keys; {CONF / "config.yaml"} explains them
"""
_TITLES = ("Algorithms", "Problems", "Networks", "Features", "Optimizers")


def help_text(words: list[str]) -> str:
    named = {re.split(r"[.=]", word.lstrip("+"))[0] for word in words}
    if groups := [group for group in GROUPS if group in named]:
        config = compose_training(words)
        return "\n\n".join("\n".join(_of_part(config, group)) for group in groups)
    sections = [_USAGE]
    for group, title in zip(GROUPS, _TITLES, strict=True):
        lines = [f"  {name:<29}{line}" for name, line in options(group).items()]
        sections.append("\n".join([f"{title} ({group}=):", *lines, ""]))
    return "\n".join(sections)


def _of_part(config: Config, group: str) -> Iterator[str]:
    from torchtd.building import choices

    option = config[f"{group}.name"]
    if option == AUTO:
        yield f"{group}=auto: {options(group)[option]}."
        return
    part = choices.part(group, target_of(config, group), option)
    yield f"{part.name}: {(inspect.getdoc(part.maker) or '').partition(chr(10))[0]}".rstrip(": ")
    for name, key in part.keys.items():
        value = config.get(
            f"{group}.{name}", list(key.default) if isinstance(key.default, tuple) else key.default
        )
        shown = label(
            {f"{group}.{name}": value if is_plain(value) else "???" if value is REQUIRED else "…"}
        )
        yield f"  {shown:<32} {part.meaning(name)}".rstrip()
    if not part.keys:
        yield "  It has no keys of its own."
    if own := [f"{group}.{name}" for name in _trainers(group)]:
        yield f"The trainer's keys, which {CONF / 'config.yaml'} explains: {', '.join(own)}."
    if group == "algo":
        yield f"The built-in rules: {', '.join(sorted(choices.rules()))}."


def _trainers(group: str) -> list[str]:
    from torchtd.config.schema import trainer_keys

    parts = (key.partition(".") for key in trainer_keys())
    return [name for prefix, _, name in parts if prefix == group and name != "name"]
