"""Puts the report's page together."""

import math
from importlib.resources import files

from byzmarina_cli.report import tables
from byzmarina_cli.report.canvas import Gallery, house_style
from byzmarina_cli.report.labels import data_of, label_of, rule_of
from byzmarina_cli.report.layout import arrange
from byzmarina_cli.report.markup import Markup, folded, join, note, table, tag
from byzmarina_cli.report.results import Results
from byzmarina_cli.report.runs import Run, number
from byzmarina_cli.report.sections import convergence, costs, distances, variance

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MAX_LISTED_RUNS = 50


def render(results: Results, gallery: Gallery) -> str:
    layout = arrange(results)
    single = results.runs[0] if len(results.runs) == 1 and results.runs[0].settings else None
    with house_style():
        sections = {
            "Convergence": convergence(layout, gallery),
            "Worst case": "" if single else _worst_case(results),
            "Bytes and time": costs(results, layout, gallery),
            "Variance": variance(layout, gallery),
            "Slots": distances(layout, gallery),
            "Incidents": _incidents(single) if single else tables.trouble_table(results),
            "Details": _details(results),
        }
    sections = {title: content for title, content in sections.items() if content}
    anchors = {title: title.lower().replace(" ", "-") for title in sections}
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{results.title} – byzmarina"),
        tag("style", Markup(files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    body = tag(
        "body",
        tag("h1", results.title),
        _about(single) if single else tag("p", f"{len(results.runs):,} runs: {results.counts()}."),
        tag("nav", *(tag("a", title, href=f"#{anchors[title]}") for title in sections)),
        *(
            tag("section", tag("h2", title), content, id=anchors[title])
            for title, content in sections.items()
        ),
    )
    return "<!doctype html>\n" + tag("html", head, body, lang="en")


def _about(run: Run) -> Markup:
    get = run.settings.get
    attack = f"{get('attack.count')} running {get('attack.name')}"
    facts = [
        f"{get('method.name')} at step {_rounded(get('method.step_size'))}",
        f"{get('task.name')} on {data_of(run.settings)}",
        f"rule {rule_of(run.settings)}",
        f"compressor {get('compressor.name')}",
        f"{get('cluster.workers')} slots, {attack if get('attack.count') else 'no attack'}",
    ]
    status = tag("span", run.status, class_="status " + "good" * (run.status == "completed"))
    estimated = "The objective is an estimate: the median of the workers' reports."
    return join(
        [
            tag("p", status, " · ".join(facts)),
            tag("p", run.message) if run.message else "",
            tables.headline(run),
            note(estimated) if run.totals.get("estimated") else "",
        ]
    )


def _rounded(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _worst_case(results: Results) -> Markup:
    if all(math.isnan(cell.score) for cell in results.cells):
        return Markup()
    text = "The median over seeds of the final value. Darker is better, and the best row is first."
    if len(results.steps) > len(results.cells):
        shared = f"One step serves every entry of {', '.join(results.across)}."
        text += " " + (shared if results.across else "Each cell is at its own best step.")
    return join([note(text), tables.worst_case_tables(results)])


def _incidents(run: Run) -> Markup:
    rejected = run.totals.get("rejected") or {}
    rows = [[f"Refused as {reason}", label_of(n)] for reason, n in rejected.items() if n]
    if degraded := run.summary.get("degraded_rounds"):
        rows.append(["Rounds that went ahead without some slot", label_of(degraded)])
    attacked, rounds = number(run.summary, "attacked_rounds"), number(run.summary, "rounds")
    if run.settings.get("attack.count") and attacked < rounds:
        rows.append(["Rounds without an attacker's update", f"{rounds - attacked:.0f}"])
    rows += [[f"Round {r['round']}", label_of(r.get("events"))] for r in run.trace(3)[1]]
    return table([], rows, "prose") if rows else Markup()


def _details(results: Results) -> Markup:
    parts = []
    if len(results.steps) > len(results.cells):
        parts.append(folded("Every step, with the best in bold", tables.step_table(results)))
    if 1 < len(results.runs) <= _MAX_LISTED_RUNS:
        parts.append(folded("Runs", tables.run_table(results)))
    if shown := [cell.runs[0] for cell in results.cells]:
        parts.append(folded("Settings", tables.settings_table(shown)))
    return join(parts)
