"""Reports of odd, damaged and very long runs."""

import json
import tracemalloc

import pytest
from lab_support import Page, read_csv
from made_up_runs import record, write_run

from byzmarina.errors import UserError
from byzmarina_cli.report import write_report
from byzmarina_cli.report.bands import band_over
from byzmarina_cli.report.files import write_csv
from byzmarina_cli.report.measures import VARIANCE
from byzmarina_cli.report.results import load_results
from byzmarina_cli.report.runs import Run

pytestmark = pytest.mark.filterwarnings("error")


def page_of(*folders):
    out = folders[0].parent / "page.html"
    write_report(folders, out)
    return Page(out)


def test_a_run_of_no_rounds_says_why(tmp_path):
    page = page_of(write_run(tmp_path / "run", [], "stalled", message="no answer from slot 3"))
    assert {"stalled", "no answer from slot 3", "No round has been evaluated."} <= set(page.texts)


def test_an_unfinished_run_is_shown_up_to_its_torn_line(tmp_path):
    folder = write_run(tmp_path / "run", [0.5, 0.25], status=None)
    with (folder / "rounds.jsonl").open("a") as log:
        log.write(json.dumps(record(3, 0.125))[:-1])
    assert Run(folder).curve()["objective"][1:].tolist() == [0.75, 0.5]
    page = page_of(folder)
    assert "unfinished" in page.texts
    assert page.figures[0].startswith("Objective against")


def test_nulls_and_overflow_in_a_diverged_run_of_500_slots(tmp_path):
    folder = write_run(tmp_path / "run", [1, 1e30, 1e308], "diverged", slots=500, objective=None)
    nulls = dict.fromkeys(record(4, 0)) | {"round": 4, "distances": [None] * 499 + [1e308]}
    with (folder / "rounds.jsonl").open("a") as log:
        log.write(json.dumps(nulls) + "\n")
    assert {"diverged", "attacker 499"} <= set(page_of(folder).texts)
    assert (tmp_path / "page.html").stat().st_size < 300_000


@pytest.mark.parametrize("rounds", [60_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_a_long_run_is_thinned_evenly_in_little_memory(tmp_path, rounds):
    folder = write_run(tmp_path / "run", [])
    plain, evaluated = (json.dumps(record(1, 0.5, evaluated=flag)) for flag in (False, True))
    with (folder / "rounds.jsonl").open("w") as log:
        for index in range(1, rounds + 1):
            line = plain if index % 10 else evaluated
            log.write(line.replace('"round": 1', f'"round": {index}') + "\n")
    tracemalloc.start()
    kept = Run(folder).curve()["round"]
    sampled, _ = Run(folder).trace(400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 < (folder / "rounds.jsonl").stat().st_size / 3
    assert (kept[1], kept[-1], sampled[-1]["round"]) == (10, rounds, rounds)
    assert 200 <= len(kept) <= 401
    assert len(set(kept[2:-1] - kept[1:-2])) == 1


def test_occasional_full_rounds_are_left_out_of_the_variance(tmp_path):
    def variances(name, full):
        folder = write_run(tmp_path / name, [])
        lines = [
            json.dumps(record(n, 0.5) | {"full": f}) for n, f in zip([1, 2], full, strict=True)
        ]
        (folder / "rounds.jsonl").write_text("\n".join(lines))
        return band_over([Run(folder)], VARIANCE, "round").median.tolist()

    assert variances("marina", [True, False]) == [0.5]
    assert variances("ef21", [True, True]) == [1.0, 0.5]


def test_separate_runs_are_named_by_what_differs_and_seeds_are_pooled(tmp_path):
    settings = [
        {"method": {"step_size": 0.5}},
        {"method": {"step_size": 0.5}, "seed": 1},
        {"method": {"step_size": 0.1}},
        {"method": {"name": "sgd", "step_size": 0.1}, "attack": {"name": "ipm"}},
    ]
    folders = [write_run(tmp_path / str(n), [0.5], settings=s) for n, s in enumerate(settings)]
    results = load_results(*folders)
    assert [(results.name(c, results.line_axes), len(c.runs)) for c in results.cells] == [
        ("byz-vr-marina, step_size=0.5 · alie", 2),
        ("byz-vr-marina, step_size=0.1 · alie", 1),
        ("sgd, step_size=0.1 · ipm", 1),
    ]


def test_a_users_text_stays_text(tmp_path):
    text = r"<script>&$\frac{$ 名"
    named = {"method": {"name": text}, "attack": {"name": f"_{text}\x01"}}
    first = write_run(tmp_path / "<b>", [0.5, 0.1], "diverged", named, message=text)
    page = page_of(first, write_run(tmp_path / "plain", [0.5, 0.2]))
    assert not {"script", "b"} & {tag for tag, _ in page.elements}
    assert text in page.texts
    assert f"{text} · _{text}" in page.texts


def test_csv_cells_are_never_formulas(tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\tx", "-1.5", -2, 'a,"b', None]
    write_csv(tmp_path / "t.csv", [{"=head": cell, "n": 0} for cell in cells])
    assert [row["'=head"] for row in read_csv(tmp_path / "t.csv")] == [
        *("'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =1", "'\tx"),
        *("-1.5", "-2", 'a,"b', ""),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("summary.json", '{"format": 2}', "format 2.*upgrade"),
        ("sweep.json", '{"format": 2}', "format 2.*upgrade"),
        ("sweep.json", '{"format": 1}', "damaged"),
        ("summary.json", '{"format": ', "damaged"),
        ("summary.json", "[]", "names no format"),
        ("config.toml", "= 1", "not valid"),
        ("rounds.jsonl", '{"objective": \n{}\n', "line 1, is damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_and_the_old_page_kept(tmp_path, name, content, message):
    folder = write_run(tmp_path / "run", [0.5])
    (folder / name).write_text(content)
    (tmp_path / "page.html").write_text("old")
    with pytest.raises(UserError, match=message):
        page_of(folder)
    assert (tmp_path / "page.html").read_text() == "old"


def test_a_folder_that_holds_nothing_is_refused(tmp_path):
    with pytest.raises(UserError, match="neither a run nor a sweep"):
        page_of(tmp_path)
    with pytest.raises(UserError, match="not a folder"):
        page_of(tmp_path / "lost")
