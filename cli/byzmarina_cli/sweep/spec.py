"""Reads a sweep file."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from byzmarina.config import Config, Section, Table
from byzmarina.config.section import Whole
from byzmarina.errors import UserError, suggestion
from byzmarina.results.best import CHOICES, SIGNS, STEP
from byzmarina.results.measures import GRADIENT
from byzmarina.settings import anchor_paths, flatten, merge, nest, parse_overrides, read_toml

SWEEP_DEFAULTS: Table = {
    "output": {"report": False, "tensorboard": False, "rounds": "evaluated"},
    "checkpoint": {"enabled": False},
}


class Best(Section):
    """How the best step is chosen."""

    over: list[str] = [STEP]  # noqa: RUF012
    by: str = "auto"
    direction: Literal["lowest", "highest"] | None = Field(None, alias="is")
    across: list[str] = []  # noqa: RUF012


class Look(Section):
    """How the report is arranged."""

    lines: list[str] = []  # noqa: RUF012
    title: str | None = None


class OwnKeys(Section):
    """The keys of a sweep file that are not settings of a run."""

    config: str | None = None
    seeds: Annotated[list[Whole], Field(min_length=1)] | None = None
    grid: Table = Field(default_factory=dict)
    variants: dict[str, Annotated[dict[str, Table], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    best: Best = Best()
    report: Look = Look()


@dataclass(frozen=True)
class Layer:
    """Settings with one value and with several, both by dotted key."""

    fixed: Table
    grid: dict[str, list[Any]]

    @property
    def keys(self) -> list[str]:
        return [*self.fixed, *self.grid]

    def under(self, later: Layer) -> Layer:
        grid = {key: values for key, values in self.grid.items() if key not in later.fixed}
        return Layer(self.fixed | later.fixed, grid | later.grid)


@dataclass(frozen=True)
class Sweep:
    """What a sweep file and its overrides ask for."""

    path: Path
    base: Layer
    variants: dict[str, dict[str, Layer]]
    overrides: Layer
    seeds: list[int]
    best: Best
    look: Look

    @property
    def grid_keys(self) -> list[str]:
        layers = [self.base, *(layer for axis in self.variants.values() for layer in axis.values())]
        return list(dict.fromkeys(key for layer in layers for key in layer.grid))

    @property
    def axes(self) -> list[str]:
        """The axes that are compared rather than tuned."""
        return [*self.variants, *(key for key in self.grid_keys if key not in self.best.over)]

    def axes_setting(self, sections: tuple[str, ...]) -> list[str]:
        """The axes that are mainly about these sections of the config."""

        def about(axis: str) -> bool:
            entries = self.variants[axis].values() if axis in self.variants else []
            keys = [key for layer in entries for key in layer.keys] or [axis]
            # An axis of data sets may also adjust the batch size, and one of clusters the attack.
            if any(key in ("task.data", "task.name", "cluster.workers") for key in keys):
                return False
            return any(key.partition(".")[0] in sections for key in keys)

        return list(filter(about, self.axes))


def unflatten(flat: Table) -> Table:
    return reduce(merge, (nest(key, value) for key, value in flat.items()), {})


def read_sweep(path: Path, overrides: Iterable[str] = ()) -> Sweep:
    changes, table = parse_overrides(overrides), read_toml(path)
    own_changes = {key: changes.pop(key) for key in OwnKeys.model_fields if key in changes}
    own_table = {key: table.pop(key) for key in OwnKeys.model_fields if key in table}
    own = _validate(merge(own_table, own_changes), path)
    for key in [*table, *changes]:
        if key.partition(".")[0] not in Config.model_fields:
            _refuse_stray_key(key, path)

    base: Table = {"code": "."}
    if own.config:
        config = path.parent / Path(own.config).expanduser()
        base = anchor_paths(base | read_toml(config), config.parent)
    fixed = flatten(SWEEP_DEFAULTS) | flatten(base)
    if (fixed.get("attack.name"), fixed.get("attack.count")) == ("none", 0):
        # A run without an attack stored this count, which would disarm the sweep's attacks.
        del fixed["attack.count"]
    if CHOICES.get(own.best.by) is GRADIENT:
        fixed["output.gradient_norm"] = True
    fixed |= flatten(table)
    seeds = [changes.pop("seed")] if "seed" in changes else own.seeds or [fixed.get("seed", 0)]
    variants = {
        axis: {label: _variant(entry, f"variants.{axis}.{label}") for label, entry in table.items()}
        for axis, table in own.variants.items()
    }
    sweep = Sweep(
        path,
        Layer(fixed, _grid(own.grid, "grid")),
        variants,
        Layer(flatten(changes), {}),
        list(dict.fromkeys(_validate({"seeds": seeds}, path).seeds or [])),
        own.best,
        own.report,
    )
    _check_axes(sweep)
    _check_best(sweep.best)
    return sweep


def _validate(table: Table, path: Path) -> OwnKeys:
    try:
        return OwnKeys.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
    where = [str(part) for part in problem["loc"] if isinstance(part, str)]
    key, complaint = ".".join(where), problem["msg"].lower()
    if problem["type"] == "extra_forbidden":
        fields = (Best if where[0] == "best" else Look).model_fields
        known = [field.alias or name for name, field in fields.items()]
        complaint = f"unknown key; {suggestion(where[-1], known)}"
    elif where[0] == "variants":
        complaint = "write each entry as a table of settings, [variants.AXIS.LABEL]"
    raise UserError(f"{path}: {key}: {complaint}")


def _refuse_stray_key(key: str, path: Path) -> None:
    """Catches a misspelt key of the sweep. The config's own check explains any other."""
    hint = suggestion(key, [*OwnKeys.model_fields, *Config.model_fields])
    if any(hint.endswith(f"{own!r}?") for own in OwnKeys.model_fields):
        raise UserError(f"{path}: unknown key {key!r}; {hint}")


def _variant(entry: Table, where: str) -> Layer:
    flat = flatten(entry)
    grid = {key.removeprefix("grid."): flat.pop(key) for key in list(flat) if key[:5] == "grid."}
    return Layer(flat, _grid(grid, f"{where}.grid"))


def _grid(table: Table, where: str) -> dict[str, list[Any]]:
    grid = flatten(table)
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise UserError(f"{where}.{key} must be a list of one or more values, such as [1, 2]")
        if any(isinstance(value, dict) for value in values):
            raise UserError(
                f"{where}.{key} lists tables; for settings that change together, "
                "write [variants.AXIS.LABEL]"
            )
        grid[key] = list({repr(value): value for value in values}.values())
    return grid


def _check_axes(sweep: Sweep) -> None:
    layers = [layer for entries in sweep.variants.values() for layer in entries.values()]
    if "seed" in sweep.grid_keys or any("seed" in layer.fixed for layer in layers):
        raise UserError("seeds are not an axis; list them at the top, as seeds = [0, 1, 2]")
    for axis, entries in sweep.variants.items():
        if axis in sweep.grid_keys:
            raise UserError(f"{axis!r} is both a key of a grid and an axis of variants; rename one")
        for name in (axis, *entries):
            if not (name and name.isprintable()):
                raise UserError(f"variants: the name {name!r} must be printable text")
    tuned = sweep.best.over if "over" in sweep.best.model_fields_set else []
    for key, names, known in [
        ("best.over", tuned, sweep.grid_keys),
        ("best.across", sweep.best.across, sweep.axes),
        ("report.lines", sweep.look.lines, sweep.axes),
    ]:
        for name in names:
            require_axis(key, name, known)


def _check_best(best: Best) -> None:
    if best.by not in CHOICES and not best.direction:
        raise UserError(
            f"best.by = {best.by!r} is none of {', '.join(CHOICES)}; if it is one of the task's "
            "metrics, say which way is better with best.is = 'lowest' or 'highest'"
        )
    if best.by in CHOICES and best.direction and SIGNS[best.direction] != CHOICES[best.by].sign:
        raise UserError(f"best.is = {best.direction!r} does not suit best.by = {best.by!r}")


def require_axis(where: str, name: str, known: list[str]) -> None:
    if name not in known:
        hint = suggestion(name, known) if known else "it has none"
        raise UserError(f"{where}: the sweep has no axis {name!r}; {hint}")
