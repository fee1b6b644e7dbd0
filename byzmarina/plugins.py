"""Finds a built-in part by its name, or a user's by its import path."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from byzmarina.errors import UserError, suggestion

Part = TypeVar("Part")


def search_in(folder: Path) -> None:
    """Lets import paths name the modules in `folder`, which never shadow installed packages."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def import_object(path: str, key: str) -> Any:
    """Imports "package.module:name". `key` is the setting that asked for it."""
    module, _, name = path.partition(":")
    try:
        return getattr(import_module(module), name)
    except Exception as error:
        raise UserError(f"{key}: cannot load {path!r}: {type(error).__name__}: {error}") from error


def lookup(name: str, built_in: Mapping[str, type[Part]], base: type, key: str) -> type[Part]:
    """The class that `name` stands for: one of `built_in`, or a user's subclass of `base`."""
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise UserError(f"{key}: unknown name {name!r}; {suggestion(name, built_in)}")
    found: type[Part] = import_object(name, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}: {name!r} must subclass {base.__module__}.{base.__name__}")
    return found
