"""From words such as `algo=tdc optim.lr=0.1` to a config, through Hydra."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

from torchtd.config.files import CONF, GROUPS, document
from torchtd.config.flat import Config, flatten
from torchtd.errors import InputError, unknown
from torchtd.yaml_limits import MAX_DEPTH

TRAINING = CONF / "config.yaml"


def compose_training(words: list[str]) -> Config:
    """The config that `python -m torchtd.train` makes of these words."""
    if flags := [word for word in words if word.startswith("-")]:
        raise InputError(f"Only key=value is allowed here, not {flags[0]}.")
    overrides = training_overrides(words)
    return with_given_keys(compose(TRAINING, overrides), overrides)


def compose(file: Path, overrides: list[str]) -> dict[str, Any]:
    """A config as plain data. A program that runs under Hydra itself may call this too."""
    import hydra
    from hydra.core.global_hydra import GlobalHydra

    require_shallow(overrides)
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with explaining_hydra(), hydra.initialize_config_dir(str(file.parent)):
            return plain(hydra.compose(file.stem, overrides))
    finally:
        GlobalHydra.instance().hydra = theirs


def plain(config: Any) -> Any:
    from omegaconf import OmegaConf

    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def training_overrides(words: Iterable[str]) -> list[str]:
    """The words as Hydra needs them. Paths are quoted, and the keys of parts get a `++`, since
    no file need list them."""
    words = quote_paths(words, ("out", "env.file"))
    words = [x if "=[" in x else quote_paths([x], ["env.policy"])[0] for x in words]
    return [re.sub(rf"^\+*(?=({'|'.join(GROUPS)})\.\w+=)", "++", x) for x in words]


def with_given_keys(nested: dict[str, Any], overrides: list[str]) -> Config:
    """A composed config, flat, with the keys that its overrides set listed as `given`.

    A preset's keys are also listed as `spare`, which means that it is no error if no part takes
    them. A preset serves many jobs, and each may use only some of its keys.
    """
    named: list[str] = []
    spare: list[str] = []
    for override in overrides:
        key, _, value = override.lstrip("+~").partition("=")
        if key == "preset" and (CONF / key / f"{value}.yaml").is_file():
            spare += flatten(document(f"preset/{value}"))
        else:
            named.append(f"{key}.name" if key in GROUPS and value[:1] != "{" else key)

    def is_named(key: str) -> bool:
        return any(f"{key}.".startswith(f"{x}.") or x.startswith(f"{key}.") for x in named)

    config = flatten(nested)
    given = [key for key in config if is_named(key) or key in spare]
    return config | {"given": given, "spare": [key for key in spare if key not in named]}


def quoted(text: str) -> str:
    """`text` as a Hydra value that stays text, whatever characters it has."""
    from hydra.core.override_parser.types import Quote, QuotedString

    escaped = re.sub(r"(\\*)\$\{", lambda found: 2 * found[1] + r"\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


def unquoted(value: str) -> str | None:
    """The text that a Hydra value stands for."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    return OmegaConf.create({"x": OverridesParser.create().parse_override(f"x={value}").value()}).x


def quote_paths(words: Iterable[str], keys: Iterable[str]) -> list[str]:
    """Quote the values of `keys`, unless the user has."""
    result = []
    for word in words:
        key, _, value = word.partition("=")
        as_meant = value in ("", "null") or (value[0] in "'\"" and value[0] == value[-1])
        result.append(word if key not in keys or as_meant else f"{key}={quoted(value)}")
    return result


def require_shallow(words: list[str]) -> None:
    for word in words:
        depths = accumulate((x in "[{(") - (x in "]})") for x in word)
        if max(depths, default=0) > MAX_DEPTH:
            raise InputError(f"{word[:40]}… is nested more than {MAX_DEPTH} levels deep.")


@contextmanager
def explaining_hydra() -> Iterator[None]:
    """Turns Hydra's errors into short ones."""
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise InputError(str(error).splitlines()[0]) from None
        raise unknown(group, name, error.options) from None
    except (HydraException, OmegaConfBaseException) as error:
        raise _explained(error) from None
    except YAMLError as error:
        raise InputError(" ".join(str(error).split())) from None


def _explained(error: Exception) -> InputError:
    message = str(error).strip().splitlines()[0].replace("++", "")
    if message.startswith("Ambiguous value"):
        return InputError(
            f"{message}. Write [a,b] for a grid of numbers, or add -m for a multirun."
        )
    key = re.search(r"Could not override '([^']+)'", message)
    if not key:
        override = getattr(error, "override", None)
        words = f"Cannot read {override.removeprefix('++')!r}: " if override else ""
        return InputError(words + message)
    group = key[1].split(".")[:-1]
    node = getattr(error.__cause__, "parent_node", None)
    if node is None or key[1] != getattr(error.__cause__, "full_key", None):
        return InputError(f"Unknown key {key[1]!r}. See --help.")
    return unknown("key", key[1], (".".join([*group, str(known)]) for known in node))
