"""Launch a run, or join one as a worker, from Python."""

from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from byzmarina.config import Config
from byzmarina.config.plugins import search_in
from byzmarina.errors import UserError
from byzmarina.records import WORKER_STATE
from byzmarina.records.folder import REPORT
from byzmarina.records.resuming import (
    check_not_past,
    check_same_run,
    check_same_task,
    continuing,
    ended_summary,
    fingerprints,
)
from byzmarina.settings import build_config, load_config
from byzmarina_cli.display import Callback, ProgressBar, Quiet, describe
from byzmarina_cli.folders import new_folder

Settings = Config | dict[str, Any] | str | Path
"""A config file's path, or a table with the same keys."""


def run(
    config: Settings,
    out: str | Path | None = None,
    *,
    engine: Literal["grpc", "inprocess"] = "grpc",
    resume: bool = False,
    quiet: bool = True,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Does what `byzmarina run` does, and returns the summary. Bad input raises `UserError`.

    `callback` gets each evaluation as a dict of its figures and "round", and ends the run by
    returning True.
    """
    config, out = _as_config(config), new_folder() if out is None else Path(out)
    if engine not in ("grpc", "inprocess"):
        raise UserError(f"engine must be 'grpc' or 'inprocess', not {engine!r}")
    config = continuing(config, out) if resume else config
    if resume and (summary := ended_summary(out, config)):
        _check_ended_run(config, out, summary)
        if not (out / REPORT).exists():
            Quiet(config, out).finished(summary)
        if not quiet:
            print(describe(summary, config, out))
        return summary

    with closing((Quiet if quiet else ProgressBar)(config, out, callback)) as observer:
        if engine == "grpc":
            from byzmarina_cli.launch import launch

            return launch(config, out, resume, observer)
        from byzmarina.training.inprocess import run_in_process

        return run_in_process(config, out, resume, observer)


def join(
    config: Settings,
    *,
    server: str,
    slot: int,
    credentials: str | Path,
    state: str | Path | None = WORKER_STATE,
) -> str:
    """Does what `byzmarina worker` does, and returns the status with which the run ended."""
    from byzmarina_worker.work import Place, check_slots, work

    config = _as_config(config)
    check_slots(config, [slot], attackers=False)
    place = Place(lambda: server, Path(credentials), Path(state) if state else None)
    return work(config, [slot], place).status.value


def _check_ended_run(config: Config, out: Path, summary: dict[str, Any]) -> None:
    """Its results must not pass for those of other settings, data or code."""
    from byzmarina.tasks import make_task

    check_same_run(out, config)
    check_not_past(config, summary["rounds"])
    if "fingerprints" in summary:
        search_in(config.code)
        check_same_task(summary["fingerprints"], fingerprints(make_task(config, summary["agreed"])))


def _as_config(config: Settings) -> Config:
    if isinstance(config, Config):
        return config
    return build_config(config) if isinstance(config, dict) else load_config(Path(config))
