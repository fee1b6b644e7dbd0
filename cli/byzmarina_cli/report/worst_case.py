"""The table of defences against attacks."""

import math
from dataclasses import dataclass

from byzmarina_cli.report.best import Cell, group
from byzmarina_cli.report.labels import label_of
from byzmarina_cli.report.results import Results


@dataclass(frozen=True)
class Defence:
    name: str
    against: dict[str, Cell]
    worst_attack: str
    """Empty while an attack whose outcome is unknown could be worse."""

    @property
    def worst(self) -> Cell | None:
        return self.against.get(self.worst_attack)


@dataclass(frozen=True)
class Matrix:
    """One data set or cluster. The defence with the best worst case comes first."""

    title: str
    attacks: list[str]
    defences: list[Defence]

    @property
    def cells(self) -> list[Cell]:
        return [cell for defence in self.defences for cell in defence.against.values()]

    @property
    def heading(self) -> str:
        measures = dict.fromkeys(c.measure.title for c in self.cells if math.isfinite(c.score))
        return ": ".join(filter(None, [self.title, " or ".join(measures) or "No result"]))


def matrices(results: Results) -> list[Matrix]:
    attack_axes = [axis for axis in results.axes if axis in results.attack_axes]
    others = [axis for axis in results.varying if axis not in attack_axes]
    rows = [axis for axis in others if axis in results.defence_axes] or others[-1:]
    setting = [axis for axis in others if axis not in rows]

    def attack(cell: Cell) -> str:
        labels = [cell.labels[axis] for axis in attack_axes if axis in cell.labels]
        if len(labels) == 1 and labels[0] == "none":
            return "none"
        return results.name(cell, attack_axes) or "result"

    found = []
    for title, cells in group(results.cells, lambda cell: results.name(cell, setting)).items():
        attacks = list(group(cells, attack))
        defences = []
        for name, members in group(cells, lambda cell: results.name(cell, rows)).items():
            against = {attack(cell): cell for cell in members}
            losses = {key: cell.loss for key, cell in against.items() if not math.isnan(cell.loss)}
            certain = len(losses) == len(attacks) or math.inf in losses.values()
            worst = max(losses, key=losses.__getitem__) if certain else ""
            defences.append(Defence(name or _method_of(members[0]), against, worst))
        defences.sort(key=lambda d: (d.worst is None, d.worst.loss if d.worst else 0))
        found.append(Matrix(title, attacks, defences))
    return found


def step_text(cell: Cell) -> str:
    if math.isnan(cell.score):
        return ""
    return ", ".join(label_of(value) for value in cell.tuned.values())


def _method_of(cell: Cell) -> str:
    return str(cell.runs[0].settings.get("method.name", ""))
