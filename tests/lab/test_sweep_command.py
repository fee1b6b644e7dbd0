"""`byzmarina sweep` and `byzmarina report` as real processes, on real training runs."""

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from lab_support import BYZMARINA, FAULTY_RULE, Page, byzmarina, read_csv, write_sweep

from byzmarina.report.layout import arrange
from byzmarina.settings import load_config
from byzmarina_cli.api import run
from byzmarina_cli.sweep import load_results, run_sweep

pytestmark = pytest.mark.xdist_group("sweeps")

STUDY = """
seeds = [0, 1, 2]
grid.attack.name = ["alie", "label-flip"]
grid.method.step_size = [1e6, 2.0, 0.01]
[variants.method.page]
method = { name = "byz-page", p = 0.5 }
[variants.method."[bold]sgd"]
method.name = "sgd"
aggregator.name = "mean"
grid.method.step_size = [0.5]
[variants.method.unsound]
method.name = "sgd"
compressor.name = "top-k"
grid.method.step_size = [0.5]
"""


def stamps(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("runs/*/summary.json")}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A subset first, then the whole sweep as two shards at once."""
    folder = tmp_path_factory.mktemp("study")
    path, out = write_sweep(folder, STUDY), folder / "out"
    run_sweep(path, out, only=["attack.name=alie", "method=page"], seeds=[1], jobs=1, report=False)
    subset = stamps(out)
    command = [BYZMARINA, "sweep", path, "--out", out, "--jobs=1", "--shards=2"]
    shards = [
        subprocess.Popen([*command, f"--shard={index}"], stdout=subprocess.PIPE, text=True)
        for index in range(2)
    ]
    printed = [shard.communicate()[0] for shard in shards]
    assert [shard.returncode for shard in shards] == [0, 0], printed
    return out, subset, printed


def test_shards_train_each_run_once_and_keep_the_subset(study):
    out, subset, printed = study
    trained = re.findall(r"^\[\d+/\d+\] (\S+)", "".join(printed), re.MULTILINE)
    assert len(subset) == 3
    assert subset.items() <= stamps(out).items()
    assert sorted([*trained, *subset]) == sorted(stamps(out))
    assert len(stamps(out)) == 4 * 2 * 3


def test_results_hold_every_run_with_its_status_and_own_numbers(study):
    out, _, printed = study
    rows = read_csv(out / "results.csv")
    assert len(rows) == 5 * 2 * 3
    for row in rows:
        if row["method"] == "unsound":
            assert row["status"] == "refused"
            assert f"Refused 6 runs of unsound: {row['message']}" in printed[0]
        elif float(row["method.step_size"]) == 1e6:
            assert row["status"] == "diverged"
        else:
            summary = json.loads((Path(row["folder"]) / "summary.json").read_text())
            assert (row["status"], float(row["gap"])) == ("completed", summary["gap"])


def test_the_best_step_is_the_same_in_the_csv_the_terminal_and_the_page(study):
    out, _, printed = study
    gaps = {}
    for row in read_csv(out / "results.csv"):
        if (row["method"], row["method.step_size"]) == ("page", "2.0"):
            gaps.setdefault(row["attack.name"], []).append(float(row["gap"]))
    medians = [statistics.median(values) for values in gaps.values()]
    best = [row for row in read_csv(out / "best.csv") if row["method"] == "page"]
    assert [(row["method.step_size"], float(row["median"])) for row in best] == [
        ("2.0", median) for median in medians
    ]
    shown = [f"{value:.1e}" for value in [*medians, max(medians)]]
    assert ["page", "bucketing+median", *shown] in Page(out / "report.html").rows
    line = r"page +{} \(2.0\) +{} \(2.0\) +{}".format(*map(re.escape, shown))
    assert re.search(line, "".join(printed))
    assert "[bold]sgd" in printed[0]


def test_the_page_has_a_panel_for_each_attack_and_a_line_for_each_method(study):
    page = Page(study[0] / "report.html")
    for measure in ("Gap f − f*", "Squared gradient norm", "Accuracy"):
        for budget in (
            "rounds",
            "gradient evaluations per worker",
            "bytes, up plus down",
            "seconds",
        ):
            assert f"{measure} against {budget}" in page.figures
    assert ["diverged", "6", "method: page · method.step_size: 1000000.0"] in [
        row[:3] for row in page.rows
    ]
    layout = arrange(load_results(study[0]))
    assert {title: list(lines) for title, lines in layout.panels.items()} == {
        "alie": ["page", "[bold]sgd"],
        "label-flip": ["page", "[bold]sgd"],
    }


def test_sweeps_and_runs_share_panels_and_keep_their_own_lines(study, tmp_path):
    shutil.copytree(study[0], tmp_path / "other")
    separate = load_results(study[0]).cells[0].runs[0].folder
    layout = arrange(load_results(study[0], tmp_path / "other", separate))
    assert list(layout.panels["alie"]) == [
        f"{sweep} · {method}" for sweep in ("out", "other") for method in ("page", "[bold]sgd")
    ] + ["separate runs · byz-page"]


def test_a_run_in_a_reused_process_equals_one_made_alone(study, tmp_path):
    last = [run for run in load_results(study[0]).runs if run.status == "completed"][-1]
    run(load_config(last.folder / "config.toml"), tmp_path / "alone", engine="inprocess")
    model = "model.safetensors"
    assert (tmp_path / "alone" / model).read_bytes() == (last.folder / model).read_bytes()


def test_report_puts_runs_side_by_side_with_exports_and_needs_no_network(study, tmp_path):
    runs = [cell.runs[0] for cell in load_results(study[0]).cells][:2]
    byzmarina("report", *(run.folder for run in runs), "--out", tmp_path / "new")
    page, files = Page(tmp_path / "new/report.html"), tmp_path / "new/report-files"
    assert (
        len(page.figures) == len(list(files.glob("*.pdf"))) == len(list(files.glob("*.png"))) == 7
    )
    assert (files / "gap.pdf").read_bytes().startswith(b"%PDF")
    assert (files / "gap.png").read_bytes().startswith(b"\x89PNG")
    links = [v for _, a in page.elements for k, v in a.items() if k.endswith(("href", "src"))]
    assert links
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not {"script", "link"} & {tag for tag, _ in page.elements}

    records = list(map(json.loads, (runs[0].folder / "rounds.jsonl").read_text().splitlines()))
    curve = [row for row in read_csv(files / "curves.csv") if row["attack"] == "alie"][1:]
    assert [float(row["objective"]) for row in curve] == [r["objective"] for r in records]
    marked = [
        float(row["distance"])
        for row in read_csv(files / "distances.csv")
        if (row["attack"], row["attacker"]) == ("alie", "True")
    ]
    assert marked == [record["distances"][4] for record in records]


def faulty_sweep(folder, *faults):
    (folder / "faulty_rule.py").write_text(FAULTY_RULE)
    (folder / "trouble").touch()
    settings = f"""
    method = {{ name = "sgd", step_size = 0.5 }}
    aggregator.name = "faulty_rule:Faulty"
    checkpoint = {{ enabled = true, every_rounds = 10 }}
    grid.aggregator.options.fault = {list(faults)}
    """
    return write_sweep(folder, settings)


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def all_gone(folder):
    def gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(gone, map(int, (folder / "pids").read_text().split()))))


@pytest.mark.slow
def test_a_sweep_outlives_errors_and_crashes_and_later_resumes_those_runs(tmp_path):
    path, out = faulty_sweep(tmp_path, "raise", "kill", "sound"), tmp_path / "out"
    printed = byzmarina("sweep", path, "--out", out, "--jobs", 2, status=6)
    raised, killed, sound = read_csv(out / "results.csv")
    assert [row["status"] for row in (raised, killed, sound)] == ["failed", "failed", "completed"]
    assert "a bug in the rule" in raised["message"]
    assert "signal 9" in killed["message"]
    assert "2 runs did not finish" in printed
    assert all_gone(tmp_path)

    (tmp_path / "trouble").unlink()
    results = run_sweep(path, out, jobs=1, report=False)
    assert [row["objective"] for row in results.rows()] == [float(sound["objective"])] * 3
    logs = [(run.folder / "rounds.jsonl").read_text() for run in results.runs]
    assert ["resumed from round" in log for log in logs] == [True, True, False]


@pytest.mark.parametrize(
    ("stop", "fault", "status", "left"),
    [
        (signal.SIGTERM, "crawl", 5, "interrupted"),
        pytest.param(signal.SIGINT, "crawl", 5, "interrupted", marks=pytest.mark.slow),
        (signal.SIGKILL, "hang", -9, "unfinished"),
        pytest.param(signal.SIGTERM, "hang", 5, "unfinished", marks=pytest.mark.slow),
    ],
)
def test_no_process_outlives_the_sweep(tmp_path, stop, fault, status, left):
    path, out = faulty_sweep(tmp_path, fault), tmp_path / "out"
    command = [BYZMARINA, "sweep", path, "--out", out, "--set", "checkpoint.enabled=false"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        started = eventually((tmp_path / "pids").exists)
        sweep.send_signal(stop)
        assert started
        assert "Traceback" not in sweep.stderr.read()
    assert sweep.returncode == status
    assert all_gone(tmp_path)
    assert [run.status for run in load_results(out).runs] == [left]

    (tmp_path / "trouble").unlink()
    [folder] = out.glob("runs/*")
    (folder / "notes.txt").write_text("mine")
    again = run_sweep(path, out, overrides=["checkpoint.enabled=false"], report=False)
    assert [(row["status"], row["rounds"]) for row in again.rows()] == [("completed", 40)]
    assert (out / f"abandoned/{folder.name}-1/notes.txt").read_text() == "mine"


def test_an_error_while_resuming_keeps_the_checkpoints(tmp_path):
    path, out = faulty_sweep(tmp_path, "raise"), tmp_path / "out"
    run_sweep(path, out, report=False)
    saved = {file: file.read_bytes() for file in out.rglob("round-*.safetensors")}
    (tmp_path / "trouble").rename(tmp_path / "unmounted")
    results = run_sweep(path, out, report=False)
    assert (results.exit_code, results.runs[0].status) == (2, "failed")
    assert "is not mounted" in results.runs[0].message
    assert saved
    assert all(file.read_bytes() == content for file, content in saved.items())


@pytest.mark.parametrize(
    "redirection",
    ["| true", *(pytest.param(r, marks=pytest.mark.slow) for r in (">&- <&- 2>&-", "> /dev/full"))],
)
def test_output_that_nobody_reads_loses_no_work(tmp_path, redirection):
    write_sweep(tmp_path, "seeds = [0, 1]")
    (tmp_path / "random.py").write_text("raise SystemExit('not the one that Python means')")
    line = f"set -o pipefail; '{BYZMARINA}' sweep sweep.toml --out out --jobs 1 {redirection}"
    done = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert [row["status"] for row in read_csv(tmp_path / "out/results.csv")] == ["completed"] * 2
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.slow
def test_the_grpc_engine_gives_the_same_result_and_counts_sockets(tmp_path):
    path = write_sweep(tmp_path, "attack.name = 'alie'\ngrid.method.step_size = [0.5, 1.0]")
    over_grpc, in_process = (
        run_sweep(path, tmp_path / "out", engine=engine, jobs=1, report=False).rows()
        for engine in ("grpc", "inprocess")
    )
    assert [row["objective"] for row in over_grpc] == [row["objective"] for row in in_process]
    assert all(row["up_socket"] > row["up_payload"] for row in over_grpc)
    assert all(row["up_socket"] is None for row in in_process)


@pytest.mark.parametrize(
    ("options", "message"), [(["--shard=0"], "go together"), (["--seeds=a"], "whole numbers")]
)
def test_bad_options_get_one_message(tmp_path, options, message):
    assert message in byzmarina("sweep", tmp_path / "s.toml", "--out", tmp_path, *options, status=2)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 0.3])
def test_ctrl_c_while_the_jobs_start_leaves_no_traceback_and_no_process(tmp_path, delay):
    path, out = faulty_sweep(tmp_path, "hang", "crawl"), tmp_path / "out"
    command = [BYZMARINA, "sweep", path, "--out", out, "--jobs=2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as sweep:
        # The first two are the pool's helpers.
        assert eventually(lambda: len(psutil.Process(sweep.pid).children()) > 2)
        time.sleep(delay)
        children = psutil.Process(sweep.pid).children()
        os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.stderr.read().startswith("Stopped.")
    assert sweep.returncode == 5
    (tmp_path / "pids").write_text(" ".join(str(child.pid) for child in children))
    assert all_gone(tmp_path)


@pytest.mark.slow
def test_a_metric_of_a_real_network_chooses_the_step(tmp_path):
    study = """
    rounds = 30
    task = { name = "mlp", data = "digits" }
    attack.name = "backdoor"
    aggregator.name = "mean"
    grid.method.step_size = [1e-7, 0.01]
    best = { by = "backdoor_success", is = "lowest" }
    """
    path, out = write_sweep(tmp_path, study, base=""), tmp_path / "out"
    for direction, pick in [("lowest", min), ("highest", max)]:
        results = run_sweep(path, out, overrides=[f"best.is={direction}"], jobs=1)
        rates = {run.summary["metrics"]["backdoor_success"] for run in results.runs}
        assert len(rates) == 2
        assert results.cells[0].score == pick(rates)
    assert Page(out / "report.html").figures[0].startswith("backdoor_success against")
