"""Turns a TOML or JSON file and `--set` overrides into a checked `Config`, and back."""

import json
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from byzmarina.config import ClusterConfig, Config, Section, Table, plugins
from byzmarina.config.defaults import DEMO
from byzmarina.config.schema import AS_STORED
from byzmarina.config.script import is_script
from byzmarina.config.section import merge as merge
from byzmarina.errors import SettingError, UserError, suggestion

BUILT_IN_DATA = ("breast-cancer", "digits", "iris", "wine")
PATH_KEYS = ("data", "test_data", "worker_data")
MAX_DEPTH = 32
_TOO_DEEP = f"tables and lists may be nested at most {MAX_DEPTH} deep"
AUTOMATIC_KEYS = ("method.step_size", "method.p")

# These may differ between the machines of a run, and between a run and its resumption.
_LOCAL: dict[str, Any] = {
    **dict.fromkeys(("device", "aggregate_on_device", "threads"), True),
    **dict.fromkeys(("rounds", "code", "start_from", "checkpoint", "output"), True),
    "task": set(PATH_KEYS),
    "cluster": ClusterConfig.model_fields.keys()
    - {"workers", "byzantine", "participation", "sampling"},
}


def read_toml(path: Path) -> Table:
    """The table in a TOML file, or in a JSON one if its name says so."""
    kind, parse = (
        ("JSON", _from_json) if path.suffix.lower() == ".json" else ("TOML", tomllib.loads)
    )
    try:
        table = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid UTF-8 {kind}: {error}") from error
    except RecursionError:
        raise UserError(f"{path}: {_TOO_DEEP}") from None
    if not isinstance(table, dict):
        raise UserError(f"{path} must hold a table of settings")
    _check_storable(table, str(path))
    return table


def _from_json(text: str) -> Any:
    """A null, which TOML lacks, stands for a key that is not given."""
    return json.loads(
        text, object_hook=lambda table: {k: v for k, v in table.items() if v is not None}
    )


def _check_storable(value: Any, where: str, depth: int = 0) -> None:
    """Refuses what a run's config.toml could not hold."""
    if depth > MAX_DEPTH:
        raise UserError(f"{where}: {_TOO_DEEP}")
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(item, where, depth + 1)
    elif isinstance(value, str) and value != value.encode(errors="ignore").decode():
        raise UserError(f"{where}: {value!r} is not UTF-8; rename it, or link to it")


def nest(dotted: str, value: Any) -> Table:
    """("a.b", 1) as {"a": {"b": 1}}."""
    head, _, rest = dotted.partition(".")
    return {head: nest(rest, value) if rest else value}


def flatten(table: Table, prefix: str = "") -> Table:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: Table = {}
    for key, value in table.items():
        is_table = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def parse_overrides(overrides: Iterable[str]) -> Table:
    """KEY=VALUE pairs as a table. A value is read as TOML, or else as a bare string."""
    table: Table = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not (key and equals):
            raise UserError(f"--set takes KEY=VALUE, such as rounds=100, but got {override!r}")
        try:
            # TOML would read these two as numbers, but they are the names of attacks.
            value = text if text in ("nan", "inf") else tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            # TOML wants a digit before the point, which people leave out.
            value = float(text) if re.fullmatch(r"[+-]?\.[0-9]+", text) else text
        except RecursionError:
            raise UserError(f"--set {key}: {_TOO_DEEP}") from None
        _check_storable(value, f"--set {key}", key.count("."))
        table = merge(table, nest(key, value))
    return table


def anchor_paths(table: Table, folder: Path) -> Table:
    """`table` with its relative paths made absolute, starting from `folder`."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        if not isinstance(value, str):
            return value
        if "\0" in value:
            raise UserError(f"{value!r} is no path, since it holds a NUL character")
        # Unlike pathlib, this leaves alone a name such as ~train.svm, which is nobody's home.
        path = folder.absolute() / os.path.expanduser(value)  # noqa: PTH111
        name = value.replace("_", "-")
        return name if name in BUILT_IN_DATA and not path.exists() else str(path)

    changes: Table = {key: anchor(table[key]) for key in ("code", "start_from") if key in table}
    if isinstance(task := table.get("task"), dict):
        changes["task"] = {key: anchor(task[key]) for key in PATH_KEYS if key in task}
    return merge(table, changes)


def load_config(
    path: Path | None, overrides: Iterable[str] = (), more: Table | None = None
) -> Config:
    """Reads a config file, or the demo's settings when there is none. `more` overrides too."""
    changes = merge(parse_overrides(overrides), more or {})
    if path is not None:
        table = read_toml(path)
        # A run without an attack stored this count, which would disarm one that is named now.
        if isinstance(attack := table.get("attack"), dict) and attack.get("name") == "none":
            table["attack"] = {k: v for k, v in attack.items() if (k, v) != ("count", 0)}
        return build_config(merge(table, changes), path.parent)
    task = changes.get("task")
    own_task = isinstance(task, dict) and not task.keys().isdisjoint(["data", "worker_data"])
    own_task |= isinstance(task, dict) and is_script(str(task.get("name")))
    return build_config(merge({} if own_task else DEMO, changes))


def build_config(given: Table, folder: Path = Path()) -> Config:
    """Checks a table of settings and completes it. Relative paths start from `folder`."""
    given = anchor_paths({"code": "."} | given, folder)
    _check_storable(given, "settings")
    # Checked one by one first, so that an error names its table.
    for name, section in Config.sections().items():
        validate(section, given.get(name, {}), (name,))
    config: Config = validate(Config, given, ())
    plugins.search_in(config.code)
    return config


def as_stored(table: Table) -> Config:
    """A stored run's settings. Keys that have been added since keep the behaviour of then."""
    config: Config = validate(Config, table, (), AS_STORED)
    return config


def to_table(config: Config) -> Table:
    # Without an attack its count is 0, which must not disarm one that is added to a saved file.
    unused = {"attack": {"count"}} if config.attack.name == "none" else None
    return config.model_dump(exclude=unused, exclude_none=True)


def to_toml(config: Config) -> str:
    return tomli_w.dumps(to_table(config))


def shared_table(config: Config) -> Table:
    """The settings on which all parties to a run must agree."""
    return config.model_dump(exclude=_LOCAL, exclude_none=True)


def shared_settings(config: Config) -> dict[str, str]:
    """The same, as text by dotted key."""
    return {key: repr(value) for key, value in flatten(shared_table(config)).items()}


def lasting_settings(config: Config) -> dict[str, str]:
    """Those that cannot change while a run lasts. Without an attack, n and f can."""
    changing = () if config.attack.count else ("cluster.workers", "cluster.byzantine")
    return {key: text for key, text in shared_settings(config).items() if key not in changing}


def joining_settings(config: Config) -> dict[str, str]:
    """Those that a worker must have too. A warm-up's default follows the rounds, which may grow."""
    # Each site may call its script what it likes, and give it arguments of its own.
    own = ("method.warmup", *["task."] * is_script(config.task.name))
    return {key: text for key, text in lasting_settings(config).items() if not key.startswith(own)}


def first_difference(ours: dict[str, str], theirs: dict[str, str]) -> tuple[str, str, str] | None:
    """The first key on which two sets of settings differ, with both values."""
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            return key, ours.get(key, "unset"), theirs.get(key, "unset")
    return None


def _known_keys() -> list[str]:
    dotted = [
        f"{name}.{key}" for name, model in Config.sections().items() for key in model.model_fields
    ]
    return [*Config.model_fields, *dotted]


def validate(model: type[Section], table: Any, where: tuple[str, ...], context: Any = None) -> Any:
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        problems = error.errors()
    first = problems[0]
    key = ".".join([*where, *map(str, first["loc"][:1])])
    if first["type"] == "extra_forbidden":
        misplaced = [known for known in _known_keys() if known.endswith(f".{first['loc'][0]}")]
        nearby = [known for known in _known_keys() if known.split(".")[:-1] == list(where)]
        hint = f"did you mean {misplaced[0]!r}?" if misplaced else suggestion(key, nearby)
        raise SettingError(f"unknown key {key!r}; {hint}")
    if first["type"] == "model_type":
        raise SettingError(f"{key} is a table of settings; write, for example, {key}.name = ...")
    if not key:
        raise UserError(first["msg"].removeprefix("Value error, "))
    # A key that takes a number or a word fails once for each.
    wanted = [
        problem["msg"].removeprefix("Input should be ").removeprefix("String should ")
        for problem in problems
        if problem["loc"][:1] == first["loc"][:1]
    ]
    raise SettingError(f"{key} = {first['input']!r}: expected {' or '.join(dict.fromkeys(wanted))}")
