"""Finds the keys of a part, and builds it: a rule, optimizer, problem, features or network.

A part is a class or a function. The trainer supplies some of its parameters by name, such as a
rule's `value`. All the others are its keys.
"""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Parameter
from typing import Any

from torchtd.blame import blaming
from torchtd.keys import REQUIRED, Key

_UNEVALUATED: dict[str, Any] = {"annotation_format": 4} if sys.version_info >= (3, 14) else {}


@dataclass(frozen=True)
class Part:
    """A class or function that the trainer builds from keys.

    Attributes:
        name: how messages refer to it, such as `algo.rule=tdc`.
        maker: the class or function.
        supplied: the parameters that are not keys, as the trainer fills them in or leaves them out.
        shadowed: those among them that keep their defaults, as the trainer has keys of these names.
    """

    name: str
    maker: Callable[..., Any]
    supplied: Collection[str] = ()
    shadowed: Collection[str] = ()

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The maker's named parameters, and those of any parent to which it passes `**options`."""
        found: dict[str, Parameter] = {}
        for signature in self._signatures:
            found |= {k: x for k, x in signature.items() if k not in found and _is_named(x)}
        return found

    @cached_property
    def keys(self) -> dict[str, Key]:
        own = self._signatures[0]
        return {
            name: self._key(x, forwarded=name not in own)
            for name, x in self.parameters.items()
            # A parent's parameter with no default is one that the subclass fills in.
            if name not in self.supplied and (name in own or x.default is not REQUIRED)
        }

    @property
    def takes_any_key(self) -> bool:
        return _passes_on(self._signatures[-1])

    def meaning(self, key: str) -> str:
        """What a docstring of the part, or of a parent, says of a key under `Args:`."""
        owners = getattr(self.maker, "__mro__", [self.maker])
        entry = rf"(?m)^( +){key}(?: \((?:[^()]|\n)*?\))?:\s(.*(?:\n\1 +\S.*)*)"
        for text in (x.__doc__ or "" for owner in owners for x in (owner, owner.__init__)):
            if found := re.search(entry, text):
                return " ".join(found[2].split())
        return ""

    def requires(self, name: str) -> bool:
        own = self._signatures[0]
        return name in own and own[name].default is REQUIRED

    def build(self, options: Mapping[str, Any], /, *arguments: Any, **offered: Any) -> Any:
        """Call it with those of the `options` and of the `offered` values that it takes."""
        with blaming(f"Cannot build {self.name}"):
            return self.maker(*arguments, **self.keywords(options, offered))

    def keywords(self, options: Mapping[str, Any], offered: Mapping[str, Any]) -> dict[str, Any]:
        found = {name: x for name, x in offered.items() if name in self.parameters}
        for name, value in options.items():
            key = self.keys.get(name, Key() if self.takes_any_key else None)
            if key and isinstance(key.default, tuple) and isinstance(value, list):
                value = tuple(value)
            # A subclass may fix a parent's keyword, and would then be given it twice.
            if key and not (key.forwarded and _same(value, key.default)):
                found[name] = value
        return found

    def _key(self, parameter: Parameter, forwarded: bool) -> Key:
        """The key for one parameter.

        A parameter of one of torch's own constructors is never batched. Those may accept a tensor,
        but they read its value in Python, which a batch of runs does not allow.
        """
        key, owners = Key.of(parameter.annotation, parameter.default), _constructors(self.maker)
        owner = next(
            x for x, own in zip(owners, self._signatures, strict=False) if parameter.name in own
        )
        batched = key.batched and not getattr(owner, "__module__", "").startswith("torch.")
        return replace(key, forwarded=forwarded, batched=batched)

    @cached_property
    def _signatures(self) -> list[Mapping[str, Parameter]]:
        found: list[Mapping[str, Parameter]] = []
        for function in _constructors(self.maker):
            try:
                found.append(inspect.signature(function, eval_str=True).parameters)
            except NameError:  # An annotation names what only a type checker imports.
                found.append(inspect.signature(function, **_UNEVALUATED).parameters)
            if not _passes_on(found[-1]):
                break
        return found or [{}]


def _constructors(maker: Any) -> Iterator[Any]:
    if not inspect.isclass(maker):
        yield maker
        return
    for each in maker.__mro__[:-1]:
        if "__init__" in vars(each) and each.__module__ != "torch.nn.modules.module":
            yield each


def _passes_on(parameters: Mapping[str, Parameter]) -> bool:
    return any(x.kind is Parameter.VAR_KEYWORD for x in parameters.values())


def _is_named(parameter: Parameter) -> bool:
    return parameter.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)


def _same(value: Any, default: Any) -> bool:
    return not hasattr(value, "shape") and bool(value == default)
