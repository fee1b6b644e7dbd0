"""The tables of a report."""

import math
from collections.abc import Sequence

from byzmarina_cli.report.best import Cell, group
from byzmarina_cli.report.labels import differing_keys, label_of, rule_of
from byzmarina_cli.report.markup import Markup, join, note, table, tag
from byzmarina_cli.report.measures import ACCURACY, BYTE_LEVELS, GAP, GRADIENT, OBJECTIVE, scaled
from byzmarina_cli.report.results import Results
from byzmarina_cli.report.runs import Run, number
from byzmarina_cli.report.worst_case import Matrix, matrices, step_text

MAX_ROWS = 1000


def capped(header: Sequence[str], rows: Sequence[Sequence[str]], kind: str = "") -> Markup:
    more = len(rows) - MAX_ROWS
    rest = note(f"{more:,} more rows are in the CSV files.") if more > 0 else ""
    return join([table(header, rows[:MAX_ROWS], kind), rest])


def headline(run: Run) -> Markup:
    final = run.final
    facts = {m.title: m.text(final[m.key]) for m in (GAP, OBJECTIVE, GRADIENT, ACCURACY)}
    facts |= {
        "Rounds": "–" if math.isnan(final["round"]) else f"{final['round']:,.0f}",
        "Training time": scaled(final["seconds"], "s"),
        f"{run.byte_level.capitalize()} bytes": scaled(final["bytes"], "B"),
    }
    cards = [tag("div", tag("dt", k), tag("dd", v)) for k, v in facts.items() if v != "–"]
    return tag("dl", *cards, class_="cards")


def byte_table(run: Run) -> Markup:
    names = {"up": "Up", "down": "Down", "feed": "Attackers' feed, counted apart"}
    rows = [
        [name, *(scaled(number(run.totals, "bytes", key, level), "B") for level in BYTE_LEVELS)]
        for key, name in names.items()
        if number(run.totals, "bytes", key, "payload") > 0
    ]
    return table(["", *map(str.capitalize, BYTE_LEVELS)], rows) if rows else Markup()


def worst_case_tables(results: Results) -> Markup:
    found = matrices(results)
    shown = found[: max(1, MAX_ROWS * len(found) // max(len(results.cells), 1))]
    more = len(found) - len(shown)
    return join([*map(_matrix, shown), note(f"{more:,} more are in best.csv.") if more else ""])


def _matrix(matrix: Matrix) -> Markup:
    depths = [_depth(cell) for cell in matrix.cells if math.isfinite(cell.score)] or [0]
    span = min(depths), max(depths)
    several = len(matrix.attacks) > 1
    rows = []
    for defence in matrix.defences:
        started = [run for cell in defence.against.values() for run in cell.runs if run.settings]
        rules = dict.fromkeys(rule_of(run.settings) for run in started)
        scores = [_score(defence.against.get(attack), span) for attack in matrix.attacks]
        if several:
            scores.append(_score(defence.worst, span, defence.worst_attack))
        rows.append([defence.name, ", ".join(rules), *scores])
    header = ["", "Rule", *matrix.attacks, *(["Worst"] if several else [])]
    return join([tag("h3", matrix.heading), capped(header, rows, "matrix")])


def _depth(cell: Cell) -> float:
    floor = cell.measure.floor
    return cell.loss if floor is None else math.log10(max(cell.loss, floor, cell.measure.tie))


def _score(cell: Cell | None, span: tuple[float, float], remark: str = "") -> Markup:
    if cell is None:
        return tag("td", "–", class_="absent")
    if not math.isfinite(cell.score):
        kind = "lost" if cell.lost else "absent"
        return tag("td", cell.text, class_=kind, title=cell.runs[0].message)
    best, worst = span
    merit = (worst - _depth(cell)) / (worst - best) if worst > best else 0.5
    details = [f"at {step_text(cell)}"] if cell.tuned else []
    details += [f"{cell.lost} of {len(cell.runs)} lost"] if cell.lost else []
    seeds = ", ".join(cell.measure.text(run.score(cell.measure)) for run in cell.runs[:20])
    return tag(
        "td",
        cell.text,
        tag("small", remark or "; ".join(details)),
        style=f"background:rgba(0,114,178,{0.03 + 0.4 * merit:.2f})",
        title=f"By seed: {seeds}",
    )


def step_table(results: Results) -> Markup:
    """Every step's score, so that a best step at the edge of its grid can be seen."""
    chosen = set(results.cells)
    rows = []
    for name, cells in group(results.steps, lambda c: results.name(c, results.varying)).items():
        scores = [
            tag("td", cell.text, tag("small", step_text(cell)), class_="best" * (cell in chosen))
            for cell in cells
        ]
        rows.append([name, *scores])
    return capped([], rows)


def trouble_table(results: Results) -> Markup:
    """The runs that did not complete, with one row for each reason."""
    troubled = [run for run in results.runs if run.status not in ("completed", "pending")]
    rows, everywhere = [], _entries(results.runs)
    for (status, _), runs in group(troubled, _reason).items():
        example = "For example: " if len({run.message for run in runs}) > 1 else ""
        reason = example + runs[0].message
        rows.append([status, f"{len(runs):,}", _where(runs, everywhere), reason])
    return capped(["Status", "Runs", "Where", "Why"], rows, "prose") if rows else Markup()


def _entries(runs: Sequence[Run]) -> dict[str, dict[str, None]]:
    """The labels that these runs have on each axis, in order."""
    found: dict[str, dict[str, None]] = {}
    for run in runs:
        for axis, label in (run.labels | run.tuned).items():
            found.setdefault(axis, {})[label_of(label)] = None
    return found


def _where(runs: Sequence[Run], everywhere: dict[str, dict[str, None]]) -> str:
    """The axes on which these runs are confined to some entries."""
    confined = {axis: here for axis, here in _entries(runs).items() if here != everywhere[axis]}
    return (
        " · ".join(f"{axis}: {_some(list(here))}" for axis, here in confined.items()) or "All over"
    )


def _some(values: list[str]) -> str:
    return "; ".join(values[:12]) + "; …" * (len(values) > 12)


def _reason(run: Run) -> tuple[str, str]:
    # Each divergence names its own round.
    return run.status, "" if run.status == "diverged" else run.message


def run_table(results: Results) -> Markup:
    rows = []
    for run in results.runs[: MAX_ROWS + 1]:
        final = run.final
        rows.append(
            [
                *(run.folder.resolve().name, results.name(run, results.varying), run.status),
                *(measure.text(final[measure.key]) for measure in (GAP, OBJECTIVE, ACCURACY)),
                *(scaled(final["round"]), scaled(final["bytes"], "B")),
                scaled(final["seconds"], "s"),
            ]
        )
    header = ["Folder", "Shown as", "Status", "Gap", "Objective", "Accuracy"]
    return capped([*header, "Rounds", "Bytes", "Time"], rows)


def settings_table(runs: Sequence[Run]) -> Markup:
    """Every setting, with the values that it takes. Those that vary come first."""
    tables = [run.settings for run in runs if run.settings]
    varying = differing_keys(tables)
    rows = []
    for key in dict.fromkeys([*varying, *(tables[0] if tables else ())]):
        values = list(dict.fromkeys(label_of(settings.get(key)) for settings in tables))
        rows.append([tag("td", key, class_="best" * (key in varying)), _some(values)])
    return table([], rows, "prose")
