"""What a key may hold, as told by the annotation and the default of a keyword or a field."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, TypeVar, Union, get_args, get_origin

from torchtd.errors import InputError, unknown

AUTO = "auto"
REQUIRED = Parameter.empty
MAX_COUNT = 2**31 - 1

type Check = Callable[[str, Any], Any]
"""From a key's name and its value to the value in its proper type. It raises on a bad one."""

type Defaults = Sequence[Mapping[str, Mapping[str, Any]]]
"""Entries like those of conf/tuned.yaml: values to `set`, each with an optional `when`."""


@dataclass(frozen=True)
class Number:
    """A number between bounds. `open` says which of them, "low" and "high", are ruled out."""

    low: float = 0
    high: float = math.inf
    open: str = ""
    whole: bool = False
    optional: bool = False

    def __call__(self, key: str, value: Any) -> Any:
        if value is None and self.optional:
            return None
        above, below = "low" in self.open, "high" in self.open
        if (
            is_number(value)
            and abs(value) < 1e300
            and (value > self.low if above else value >= self.low)
            and (value < self.high if below else value <= self.high)
            and (value == int(value) or not self.whole)
        ):
            return int(value) if self.whole else float(value)
        raise InputError(f"{key} must be {self}, but is {value!r}.")

    def __str__(self) -> str:
        above, below = "low" in self.open, "high" in self.open
        words = ["a whole number" if self.whole else "a number"]
        if self.low > -math.inf:
            words.append(f"{'above' if above else 'at least'} {self.low:,}")
        if self.high < math.inf:
            words.append(f"{'below' if below else 'at most'} {self.high:,}")
        return ", ".join(words)


@dataclass(frozen=True)
class Numbers:
    """Checks a key whose value is itself a list of numbers. Such a list makes no grid."""

    each: Check
    length: int | None = None

    def __call__(self, key: str, value: Any) -> Any:
        if not isinstance(value, list) or self.length not in (None, len(value)):
            count = f"{self.length} " if self.length else ""
            raise InputError(f"{key} must be a list of {count}numbers, but is {value!r}.")
        return [self.each(f"Each of {key}", x) for x in value]


@dataclass(frozen=True)
class Choice:
    names: Sequence[str]

    def __call__(self, key: str, value: Any) -> Any:
        if value not in self.names:
            raise unknown(key, value, self.names)
        return value


ANY_NUMBER, SHARE, POSITIVE = Number(-math.inf), Number(0, 1), Number(open="low")
COUNT, SIZE = Number(0, MAX_COUNT, whole=True), Number(1, MAX_COUNT, whole=True)
type Size = Annotated[int, SIZE]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def flag(key: str, value: Any) -> Any:
    if not isinstance(value, bool):
        raise InputError(f"{key} must be true or false, but is {value!r}.")
    return value


def text(key: str, value: Any) -> Any:
    if not isinstance(value, str) or not value:
        raise InputError(f"{key} must be a name or a path, but is {value!r}.")
    return value


def names(key: str, value: Any) -> Any:
    listed = [value] if isinstance(value, str) else value
    if value is not None and not (
        isinstance(listed, list) and all(isinstance(x, str) for x in listed)
    ):
        raise InputError(f"{key} must be a list of names, but is {value!r}.")
    return listed or None


def text_or_numbers(key: str, value: Any) -> Any:
    return Numbers(Number())(key, value) if isinstance(value, list) else text(key, value)


def anything(key: str, value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Key:
    """What one key takes.

    Attributes:
        optional: whether it may be None.
        grid: whether a list of numbers for it makes a grid of settings.
        batched: whether it may arrive as a tensor, so that those settings can share a batch.
        forwarded: whether it reaches a parent's constructor through `**options`.
        annotated: whether its type was declared, and not guessed from its default.
    """

    check: Check = anything
    default: Any = REQUIRED
    optional: bool = False
    grid: bool = False
    batched: bool = False
    forwarded: bool = False
    annotated: bool = False

    @classmethod
    def of(cls, annotation: Any, default: Any = REQUIRED) -> "Key":
        """The key for a parameter or a field with this annotation and default.

        A check in the annotation, as in `Annotated[float, Number(0, 1)]`, replaces that of the
        type.
        """
        kinds = list(_alternatives(annotation))
        checks = [x for x in kinds if isinstance(x, Number | Numbers | Choice)]
        types = [x for x in kinds if x is not NoneType and x not in checks]
        key = cls(default=default, optional=NoneType in kinds or default is None)
        tensors = [x for x in types if takes_tensors(x)]
        types = [x for x in types if x not in tensors]
        key = replace(key, annotated=types != [Any])
        is_list = isinstance(default, list | tuple | str)
        if checks:
            grid = isinstance(checks[0], Number)
            return replace(key, check=checks[0], grid=grid, batched=grid and bool(tensors))
        if (types and {*types} <= {int, float}) or (tensors and not types and is_number(default)):
            number = replace(ANY_NUMBER, whole=types == [int] and not tensors)
            return replace(key, check=number, grid=True, batched=bool(tensors))
        if types == [bool] or (types == [Any] and isinstance(default, bool)):
            return replace(key, check=flag)
        if types and {*types} <= {str, Path}:
            return replace(key, check=text)
        if len(types) == 1 and get_origin(types[0]) is Literal:
            return replace(key, check=Choice(get_args(types[0])))
        if types == [Any] and is_number(default):
            return replace(key, check=_some_number, grid=True)
        return replace(key, grid=types == [Any] and not is_list)

    def makes_grid(self, value: Any) -> bool:
        listed = self.grid and isinstance(value, list)
        return listed and (
            self.check is not anything or (bool(value) and all(map(is_number, value)))
        )

    def checked(self, name: str, value: Any) -> Any:
        """The value in its proper type. `auto` passes, to be filled in later."""
        if value == AUTO or (value is None and self.optional):
            return value
        if not self.makes_grid(value):
            return self.check(name, value)
        values = [self.check(name, x) for x in value]
        if not values or len(set(values)) < len(values):
            raise InputError(f"{name}={value} must list at least one number, and none twice.")
        return values


def _some_number(key: str, value: Any) -> Any:
    """Check a number that has no annotation. It may be whole or a fraction, and keeps its type."""
    ANY_NUMBER(key, value)
    return value


def takes_tensors(annotation: Any) -> bool:
    kinds = _alternatives(annotation)
    return any(isinstance(x, TypeVar) or getattr(x, "__name__", "") == "Tensor" for x in kinds)


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The types in a union, and any checks beside them. A missing annotation counts as `Any`."""
    if isinstance(annotation, TypeAliasType):
        yield from _alternatives(annotation.__value__)
    elif get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
        yield from (x for x in get_args(annotation) if isinstance(x, Number | Numbers | Choice))
    elif get_origin(annotation) in (Union, UnionType):
        for each in get_args(annotation):
            yield from _alternatives(each)
    else:
        yield Any if annotation is REQUIRED or isinstance(annotation, str) else annotation
