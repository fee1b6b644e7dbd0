"""Runs a sweep from its file to its report."""

import fcntl
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from joblib import cpu_count  # type: ignore[import-untyped]
from rich.console import Console

from byzmarina.errors import UserError
from byzmarina.records import FORMAT
from byzmarina.records.folder import holds_run
from byzmarina.settings import to_toml
from byzmarina_cli.report import write_report
from byzmarina_cli.report.files import text_file, write_csv, writing
from byzmarina_cli.report.labels import DEFENCE_SECTIONS
from byzmarina_cli.report.results import MANIFEST, Results, load_results
from byzmarina_cli.report.runs import FINISHED, LOST, Run, read_versioned
from byzmarina_cli.sweep import terminal
from byzmarina_cli.sweep.plan import Planned, by_data, check_tasks, plan, select
from byzmarina_cli.sweep.pool import Order, train_all
from byzmarina_cli.sweep.spec import Sweep, read_sweep


def run_sweep(
    path: Path,
    out: Path,
    *,
    overrides: Sequence[str] = (),
    only: Sequence[str] = (),
    seeds: Sequence[int] = (),
    jobs: int | None = None,
    shard: int = 0,
    shards: int = 1,
    engine: Literal["inprocess", "grpc"] = "inprocess",
    dry_run: bool = False,
    report: bool = True,
    quiet: bool = True,
) -> Results:
    """Trains the runs asked for that have not finished, and returns the whole sweep's results.

    Their `unfinished` lists those asked for that failed or stalled.
    """
    if not 0 <= shard < shards:
        raise UserError(f"--shard counts from 0 and must be below --shards = {shards}, not {shard}")
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs must be at least 1, not {jobs}")
    _check_folder(out)
    sweep = read_sweep(path, overrides)
    planned = plan(sweep, out, engine)
    chosen = select(sweep, planned, only, seeds)
    # Shares depend on the plan alone, never on what has finished, so all shards agree on them.
    mine = list({item.run.folder: item for item in chosen if item.config}.values())[shard::shards]
    to_train = by_data([item for item in mine if item.run.status not in FINISHED])
    check_tasks(to_train)

    console = terminal.make_console(quiet)
    terminal.show_refusals(console, [item.run for item in chosen])
    console.print(
        f"{terminal.plural(len(to_train))} to train, {len(mine) - len(to_train):,} already "
        f"finished, of {len(planned):,} in the sweep."
    )
    if dry_run:
        return Results(path.stem, [item.run for item in planned], [], [], [], [])
    _write_manifest(sweep, planned, out)
    _train(to_train, out, engine, jobs or cpu_count(), console)
    awaited = [item.run.folder for item in chosen if item.config and shards > 1]
    with _alone_in(out):
        results = load_results(out)
        write_csv(out / "results.csv", results.rows())
        write_csv(out / "best.csv", results.best_rows())
        # The page is the costly part, so a shard leaves it to whichever ends last.
        last = all(Run(folder).status in ("completed", *LOST) for folder in awaited)
        if report and last:
            write_report([out], out / "report.html")
    asked = {item.run.folder for item in mine}
    results.unfinished = [r for r in results.runs if r.folder in asked and r.status not in FINISHED]

    terminal.show_results(console, results)
    console.print(f"Wrote {out / 'results.csv'}.")
    if report:
        console.print(f"{'Wrote' if last else 'The last shard will write'} {out / 'report.html'}.")
    if results.unfinished:
        console.print(
            f"{terminal.plural(len(results.unfinished))} did not finish; see {out / 'logs'}. "
            "The same command tries again.",
            style="red",
        )
    return results


def _check_folder(out: Path) -> None:
    if out.is_file():
        raise UserError(f"{out} is a file; --out names the sweep's folder")
    if (out / MANIFEST).exists():
        read_versioned(out / MANIFEST)
    elif holds_run(out):
        raise UserError(f"{out} holds a run; give the sweep another --out")


def _write_manifest(sweep: Sweep, planned: list[Planned], out: Path) -> None:
    attack_axes = sweep.axes_setting(("attack",))
    manifest = {
        "format": FORMAT,
        "title": sweep.look.title or sweep.path.stem,
        "by": sweep.best.by,
        "across": sweep.best.across,
        "lines": sweep.look.lines,
        "attack_axes": attack_axes,
        "defence_axes": [a for a in sweep.axes_setting(DEFENCE_SECTIONS) if a not in attack_axes],
        "runs": [
            {"name": run.folder.name}
            | {key: getattr(run, key) for key in ("labels", "tuned", "seed", "refusal")}
            for run in (item.run for item in planned)
        ],
    }
    with _alone_in(out), text_file(out / MANIFEST) as file:
        file.write(json.dumps(manifest, default=str))


def _train(items: list[Planned], out: Path, engine: str, jobs: int, console: Console) -> None:
    def order(index: int) -> Order:
        run, config = items[index].run, items[index].config
        assert config
        settings = to_toml(config.model_copy(update={"seed": run.seed}))
        log = (out / "logs" / f"{run.folder.name}.log").absolute()
        with writing(log):
            log.touch()
        return Order(settings, run.folder.absolute(), log, engine)

    with terminal.progress(console, len(items)) as advance:
        train_all(len(items), order, jobs, lambda index: advance(Run(items[index].run.folder)))


@contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    """One shard at a time, so that an older view of the folder never replaces a newer one."""
    with writing(out / ".lock"), (out / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
