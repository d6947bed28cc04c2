"""Digests of what a config only names: a file, a trained agent, or a user's code.

A run is extended only while these are unchanged, so that no learning curve mixes two experiments.
"""

import ast
import hashlib
import inspect
import json
import os
import pkgutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from torchtd import naming
from torchtd.blame import is_users
from torchtd.building.problems import environment
from torchtd.building.trained import Agent, find_policy
from torchtd.config.flat import Config
from torchtd.config.grid import grid
from torchtd.store.sameness import DIGESTS


def with_digests(config: Config) -> Config:
    config = {key: value for key, value in config.items() if key not in DIGESTS.values()}
    for key, digest in DIGESTS.items():
        names = (config[key] or ()) if key == "metrics" else [config.get(key)]
        parts = [x for name in names if isinstance(name, str) for x in _content(key, name, config)]
        if parts:
            config[digest] = hashlib.sha256(b"".join(parts)).hexdigest()
    return config


def _content(key: str, name: str, config: Config) -> Iterator[bytes]:
    if key == "env.file":
        if os.path.isfile(name):
            yield Path(name).read_bytes()
    elif key == "env.id":
        source: Any = environment(grid(config)[0])
        code = getattr(source, "code", ())
        if own := list(
            _Code().of(pkgutil.resolve_name(x) if isinstance(x, str) else x for x in code)
        ):
            yield from own
            yield json.dumps(
                source.arguments, default=lambda x: type(x).__name__, skipkeys=True
            ).encode()
    elif key == "env.policy" or naming.short(name) != name:
        found = find_policy(key, name) if key == "env.policy" else naming.locate(key, name)
        if isinstance(found, Agent) and os.path.isdir(name):
            yield from (w.numpy(force=True).tobytes() for w in found.network.parameters())
            return
        code = _Code()
        yield from code.of([naming.code_of(found)])
        module, _, attribute = name.replace(":", ".").rpartition(".")
        if not inspect.isroutine(found) and not inspect.isclass(found) and module in sys.modules:
            yield from code.named(sys.modules[module], attribute)


class _Code:
    """Collects the source of functions and classes, and of what they name in users' own modules.

    Comments, docstrings, layout and the rest of the file do not count. Nor do installed
    packages, so that a run can still be extended after an upgrade.
    """

    def __init__(self) -> None:
        self.seen: set[Any] = set()

    def of(self, objects: Iterable[Any]) -> Iterator[bytes]:
        for each in objects:
            each = each if inspect.isroutine(each) or inspect.isclass(each) else type(each)
            module = inspect.getmodule(each)
            if _is_users(module) and each not in self.seen:
                self.seen.add(each)
                try:
                    tree = ast.parse(textwrap.dedent(inspect.getsource(each)))
                except (OSError, TypeError, SyntaxError):
                    yield from self._without_source(each, module)
                else:
                    yield from self._tree(tree, module)

    def _without_source(self, code: Any, module: Any) -> Iterator[bytes]:
        """What stands for code whose source cannot be read.

        A notebook, for one, keeps the source of a class's methods, but not that of the class.
        """
        if inspect.isclass(code):
            members = {k: x for k, x in vars(code).items() if k == "__init__" or k[:2] != "__"}
            yield from self.of([*code.__bases__, *filter(inspect.isfunction, members.values())])
            yield naming.digest(
                {k: x for k, x in members.items() if not inspect.isfunction(x)}
            ).encode()
        elif inspect.isfunction(code):
            yield naming.digest(code).encode()
            for name in code.__code__.co_names:
                yield from self.named(module, name)

    def named(self, module: Any, name: str) -> Iterator[bytes]:
        """The code and data behind one global name of a user's module."""
        if not _is_users(module) or (module, name) in self.seen or name not in vars(module):
            return
        self.seen.add((module, name))
        value = vars(module)[name]
        yield from self.of([value])
        yield from _numbers(value)
        if not hasattr(module, "__file__") and isinstance(value, int | float | str | tuple):
            yield naming.digest(value).encode()  # A notebook has no statement to read.
        if not (inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)):
            for statement in _statements(module):
                if name in _names(statement, ast.Store):
                    yield from self._tree(statement, module)
            for x in (x for x in _statements(module) if isinstance(x, ast.ImportFrom)):
                origin = resolve_name("." * x.level + (x.module or ""), module.__package__)
                for alias in x.names:
                    if alias.name == "*" or name == (alias.asname or alias.name):
                        own = name if alias.name == "*" else alias.name
                        yield from self.named(sys.modules.get(origin), own)

    def _tree(self, tree: ast.AST, module: Any) -> Iterator[bytes]:
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                node.body = node.body[1:]
        yield ast.unparse(tree).encode()
        for name in _names(tree, ast.Load):
            yield from self.named(module, name)
        for node in ast.walk(tree):  # As in helpers.scale
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                yield from self.named(vars(module).get(node.value.id), node.attr)


def _names(tree: ast.AST, use: type) -> list[str]:
    return [x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and isinstance(x.ctx, use)]


def _statements(module: Any) -> list[ast.stmt]:
    """The module's top-level statements, other than definitions of functions and classes."""
    with suppress(OSError, TypeError, SyntaxError):
        body = ast.parse(inspect.getsource(module)).body
        return [x for x in body if not isinstance(x, ast.FunctionDef | ast.ClassDef)]
    return []


def _numbers(value: Any) -> Iterator[bytes]:
    """The bytes of an array, tensor or network, such as weights that a module loads on import."""
    for each in value.state_dict().values() if isinstance(value, nn.Module) else [value]:
        if isinstance(each, torch.Tensor):
            each = each.detach().cpu().double().numpy()
        if isinstance(each, np.ndarray) and each.dtype != object:
            yield each.tobytes()


def _is_users(module: Any) -> bool:
    """Whether a module is a user's own. A notebook's is called `__main__`, and has no file."""
    if not inspect.ismodule(module):
        return False
    file = getattr(module, "__file__", None)
    return is_users(file) if file else module.__name__ == "__main__"
