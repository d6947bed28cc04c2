"""Digests of what a config only names: a file, a trained agent, or a user's code.

A run is extended only while they are unchanged, so that no curve holds two problems.
"""

import ast
import hashlib
import inspect
import json
import os
import pkgutil
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from torchtd.experiment.problems import gym_source, locate
from torchtd.experiment.settings import Config

DIGESTS = {
    "env.file": "env_file_sha256",
    "env.id": "env_code_sha256",
    "env.policy": "env_policy_sha256",
    "algo.interest": "algo_interest_sha256",
    "net._target_": "net_code_sha256",
}
"""Each key that names something, and the key that holds its digest."""


def with_digests(config: Config) -> Config:
    config = {key: value for key, value in config.items() if key not in DIGESTS.values()}
    for key, digest in DIGESTS.items():
        if isinstance(config.get(key), str) and (parts := list(_content(key, config))):
            config[digest] = hashlib.sha256(b"".join(parts)).hexdigest()
    return config


def _content(key: str, config: Config) -> Iterator[bytes]:
    name = config[key]
    if key == "env.file":
        if os.path.isfile(name):
            yield Path(name).read_bytes()
    elif key == "env.id":
        source = gym_source(config)
        parts = [pkgutil.resolve_name(x) if isinstance(x, str) else x for x in source.code]
        if own := list(_Code().of(parts)):
            yield from own
            yield json.dumps(
                source.arguments, default=lambda x: type(x).__name__, skipkeys=True
            ).encode()
    elif key == "env.policy" and os.path.isdir(name):
        from torchtd.experiment.trained import load

        yield from (w.numpy(force=True).tobytes() for w in load(name).network.parameters())
    else:
        found, code = locate(key, name), _Code()
        yield from code.of([found])
        module, _, attribute = name.replace(":", ".").rpartition(".")
        if not inspect.isroutine(found) and not inspect.isclass(found) and module in sys.modules:
            yield from code.named(sys.modules[module], attribute)


class _Code:
    """The source of functions and classes, and of whatever they name in users' own modules.

    Comments, docstrings, layout and the rest of the file do not count. Nor do installed
    packages, so that upgrading one strands no run.
    """

    def __init__(self) -> None:
        self.seen: set[Any] = set()

    def of(self, objects: Iterable[Any]) -> Iterator[bytes]:
        for each in objects:
            each = each if inspect.isroutine(each) or inspect.isclass(each) else type(each)
            module = inspect.getmodule(each)
            if _is_users(module) and each not in self.seen:
                self.seen.add(each)
                with suppress(OSError, TypeError, SyntaxError):  # Not all code has a source.
                    tree = ast.parse(textwrap.dedent(inspect.getsource(each)))
                    yield from self._tree(tree, module)

    def named(self, module: Any, name: str) -> Iterator[bytes]:
        if not _is_users(module) or (module, name) in self.seen or name not in vars(module):
            return
        self.seen.add((module, name))
        value = vars(module)[name]
        yield from self.of([value])
        yield from _numbers(value)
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
    """Those at the top of the module that may assign a name."""
    with suppress(OSError, SyntaxError):
        body = ast.parse(inspect.getsource(module)).body
        return [x for x in body if not isinstance(x, ast.FunctionDef | ast.ClassDef)]
    return []


def _numbers(value: Any) -> Iterator[bytes]:
    """Weights that a module loads when it is imported."""
    for each in value.state_dict().values() if isinstance(value, nn.Module) else [value]:
        if isinstance(each, torch.Tensor):
            each = each.detach().cpu().double().numpy()
        if isinstance(each, np.ndarray) and each.dtype != object:
            yield each.tobytes()


def _is_users(module: Any) -> bool:
    file = getattr(module, "__file__", None) if inspect.ismodule(module) else None
    if not file or module.__name__.partition(".")[0] == "torchtd":
        return False
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return not any(Path(file).is_relative_to(folder) for folder in installed)
