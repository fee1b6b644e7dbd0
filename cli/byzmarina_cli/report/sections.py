"""The sections of a report that hold figures. One with nothing to show is empty."""

import math

from byzmarina_cli.report import tables
from byzmarina_cli.report.best import group
from byzmarina_cli.report.canvas import Gallery
from byzmarina_cli.report.costs import cost_figure
from byzmarina_cli.report.curves import curve_figure, measured
from byzmarina_cli.report.labels import slug
from byzmarina_cli.report.layout import MAX_PANELS, Layout
from byzmarina_cli.report.markup import Markup, join, note, tabs
from byzmarina_cli.report.measures import (
    ACCURACY,
    BUDGETS,
    GAP,
    GRADIENT,
    OBJECTIVE,
    VARIANCE,
    Measure,
)
from byzmarina_cli.report.results import Results
from byzmarina_cli.report.runs import Run
from byzmarina_cli.report.slots import Distances, distance_detail, distance_grid, distances_of

_FEW_PANELS = 12
_MAX_SLOT_PANELS = 120


def convergence(layout: Layout, gallery: Gallery) -> Markup:
    judged = [cell.measure for cell in layout.cells]
    with_gap = all(run.summary.get("optimum") is not None for run in _ended(layout))
    wanted = [*judged, GAP, *([] if with_gap and GAP in judged else [OBJECTIVE])]
    measures = [m for m in dict.fromkeys([*wanted, GRADIENT, ACCURACY]) if measured(layout, m)]
    if not measures:
        return note("No round has been evaluated.")
    panes = {}
    for measure in measures:
        if len(layout.panels) == 1:
            panes[measure.title] = _curves(layout, gallery, measure, list(BUDGETS))
            continue
        in_full = measure in judged or len(layout.panels) <= _FEW_PANELS
        budgets = list(BUDGETS) if in_full else ["round"]
        by_budget = {BUDGETS[b]: _curves(layout, gallery, measure, [b]) for b in budgets}
        panes[measure.title] = tabs(measure.key, by_budget)
    return join([_caption(layout), tabs("measure", panes)])


def _ended(layout: Layout) -> list[Run]:
    return [run for cell in layout.cells for run in cell.runs if run.status != "failed"]


def _caption(layout: Layout) -> Markup:
    remarks = []
    if any(len(cell.runs) > 1 for cell in layout.cells):
        remarks.append("Lines are medians over seeds, and bands reach from the least to the most.")
    if any(cell.tuned for cell in layout.cells):
        remarks.append("Each line is at its best step.")
    if any(cell.loss == math.inf for cell in layout.cells):
        remarks.append("× marks where a line diverged or failed, on half its seeds or more.")
    if layout.left_out:
        remarks.append(f"{layout.left_out:,} more combinations are only in the CSV files.")
    return note(" ".join(remarks)) if remarks else Markup()


def _curves(layout: Layout, gallery: Gallery, measure: Measure, budgets: list[str]) -> Markup:
    name = measure.key if len(budgets) > 1 else f"{measure.key}-by-{budgets[0]}"
    description = f"{measure.title} against {', '.join(BUDGETS[b].lower() for b in budgets)}"
    return gallery.show(name, description, curve_figure(layout, measure, budgets))


def variance(layout: Layout, gallery: Gallery) -> Markup:
    if not measured(layout, VARIANCE):
        return Markup()
    text = (
        "The mean squared distance of the honest vectors from their mean, between the rounds of "
        "full gradients if the method has any. "
        "This is the room in which an attacker can hide; variance reduction takes it away."
    )
    return join([note(text), _curves(layout, gallery, VARIANCE, ["round"])])


def costs(results: Results, layout: Layout, gallery: Gallery) -> Markup:
    apart = [a for a in results.varying if a in results.line_axes or a not in results.attack_axes]
    apart.sort(key=lambda axis: axis in results.line_axes)
    runs = [run for cell in layout.cells for run in cell.runs if run.final["bytes"] > 0]
    bars = {}
    for name, members in list(group(runs, lambda r: results.name(r, apart)).items())[:MAX_PANELS]:
        completed = [run for run in members if run.status == "completed"]
        bars[name if completed or not name else f"{name} ({members[0].status})"] = (
            completed or members
        )
    if not bars:
        return Markup()
    text = "Totals over all slots. Transfer includes waiting."
    if len(runs) > len(bars):
        text += " Each part is a median over the completed runs of all seeds and attacks."
    if any(run.byte_level == "payload" for run in runs):
        text += " The in-process engine counts payload alone; gRPC adds framing."
    figure = gallery.show("costs", "Where the bytes and the time went", cost_figure(bars))
    return join([note(text), figure, tables.byte_table(runs[0]) if len(results.runs) == 1 else ""])


def distances(layout: Layout, gallery: Gallery) -> Markup:
    plots: dict[str, dict[str, Distances]] = {}
    alone = len(layout.cells) == 1
    for line in list(layout.styles)[: max(1, _MAX_SLOT_PANELS // max(len(layout.panels), 1))]:
        for title, lines in layout.panels.items():
            run = lines[line].runs[0] if line in lines else None
            if run and (found := distances_of(run, alone)):
                plots.setdefault(line, {})[title] = found
    if not plots:
        return Markup()
    panes = {}
    for index, (line, by_title) in enumerate(plots.items(), 1):
        if len(layout.panels) == 1:
            figure = distance_detail(*by_title.values())
        else:
            figure = distance_grid(by_title, layout.columns)
        name = "distances" if alone else f"distances-{index}-{slug(line)}"
        panes[line] = gallery.show(name, f"Each slot's distance from the aggregate: {line}", figure)
    text = (
        "Attackers are marked from the settings; the rule never learns who they are. A crude one "
        "lies far out, while one that hides, such as ALIE, stays among the honest slots."
    )
    if len(layout.panels) == 1:
        text += " Grey means no valid update."
    if any(len(cell.runs) > 1 for cell in layout.cells):
        text += " These are the first seed's."
    return join([note(text), tabs("slots", panes)])
