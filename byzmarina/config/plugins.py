"""Finds a built-in part by its name, or a user's by its import path."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from byzmarina.errors import SettingError, suggestion

_searched: list[str] = []


def search_in(folder: str | None) -> None:
    """Lets import paths name the modules in `folder`, which never shadow installed packages.

    It takes the place of the folder before, whose modules are forgotten: two configs in one
    process may each have a `model.py` of their own.
    """
    if folder is None or folder in _searched:
        return
    if _searched:
        _forget(_searched.pop())
    if folder not in sys.path:
        sys.path.append(folder)
        _searched.append(folder)


def _forget(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    for name, module in list(sys.modules.items()):
        own = str(Path(folder, name.partition(".")[0]))
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if file == f"{own}.py" or file.startswith(f"{own}/"):
            del sys.modules[name]


def import_object(path: str, key: str) -> Any:
    """Imports "package.module:name". `key` is the setting that asked for it."""
    module, _, name = path.partition(":")
    try:
        return getattr(import_module(module), name)
    except Exception as error:
        raise SettingError(
            f"{key}: cannot load {path!r}: {type(error).__name__}: {error}"
        ) from error


def lookup[Part](name: str, built_in: Mapping[str, type[Part]], base: type, key: str) -> type[Part]:
    """The class that `name` stands for: one of `built_in`, or a user's subclass of `base`."""
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise SettingError(f"{key}: unknown name {name!r}; {suggestion(name, built_in)}")
    found: type[Part] = import_object(name, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SettingError(f"{key}: {name!r} must subclass {base.__module__}.{base.__name__}")
    return found
