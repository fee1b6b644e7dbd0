"""A cluster started by hand, as on separate machines, so that any part can be slowed or killed."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from prometheus_client.parser import text_string_to_metric_families

from byzmarina.settings import build_config, merge, to_toml
from byzmarina_cli.credentials import issue

COMMAND = [sys.executable, "-m", "byzmarina_cli"]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def read_rounds(folder: Path) -> list[dict[str, Any]]:
    """The whole lines of a run's log, which may still be growing."""
    log = folder / "rounds.jsonl"
    lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines]


def wait_until(condition: Callable[[], Any], seconds: float = 120.0) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(0.02)


class Cluster:
    def __init__(self, folder: Path, settings: dict[str, Any], *, tls: bool = False) -> None:
        self.folder = folder
        self.out = folder / "run"
        self.credentials = folder / "credentials"
        self.port, self.metrics_port, self.health_port = free_ports(3)
        ports = {name: getattr(self, name) for name in ("port", "metrics_port", "health_port")}
        self.config = build_config(merge(settings, {"cluster": ports}))
        self.config_file = folder / "cluster.toml"
        issue(self.credentials, self.config.cluster.workers, [], tls=tls)
        self.config_file.write_text(to_toml(self.config))
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        statuses = [process.poll() for process in self._processes]
        for process in self._processes:
            process.kill()
            process.wait()
        if error:
            # A timeout alone does not say which party failed, and CI does not keep the folder.
            error.add_note(f"exit statuses, in the order of starting: {statuses}")
            for log in sorted(self.folder.glob("*.log")):
                error.add_note(f"the end of {log.name}:\n{log.read_text()[-1000:]}")

    def start_server(self, *options: str) -> subprocess.Popen[bytes]:
        own = [f"--out={self.out}", f"--credentials={self.credentials / 'server'}"]
        self.server = self._start("server", "server", [*own, *options], {})
        return self.server

    def start_client(
        self, slot: int, *options: str, slots: int = 1, port: int | None = None, **variables: str
    ) -> subprocess.Popen[bytes]:
        own = [
            f"--server=127.0.0.1:{port or self.port}",
            f"--slot={slot}",
            f"--slots={slots}",
            f"--credentials={self.credentials / 'slot-{slot}'}",
            f"--state={self.folder / 'state'}",
        ]
        role = "attacker" if slot in self.config.attackers else "worker"
        return self._start(f"slot-{slot}", role, [*own, *options], variables)

    def operate(self, *words: object, role: str = "operator") -> subprocess.CompletedProcess[str]:
        """Runs `byzmarina status` or `byzmarina slots ...` with that party's credential."""
        own = [f"--server=127.0.0.1:{self.port}", f"--credentials={self.credentials / role}"]
        return subprocess.run([*COMMAND, *map(str, words), *own], capture_output=True, text=True)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def metrics(self) -> dict[tuple[str, ...], float]:
        """By name and label values, the labels in alphabetical order. Empty if nothing answers."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=30) as reply:
                families = text_string_to_metric_families(reply.read().decode())
        except OSError:
            return {}
        samples = (sample for family in families for sample in family.samples)
        return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for s in samples}

    def round(self) -> int:
        """The last round in the log. Reading it costs the server nothing, unlike a scrape."""
        log = self.out / "rounds.jsonl"
        if not log.exists():
            return 0
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 2000 - 200 * self.config.cluster.workers))
            return max(map(int, re.findall(rb'"round":(\d+),', file.read())), default=0)

    def wait_for_round(self, number: int, seconds: float = 120.0) -> None:
        """Round 0 is reached once the server listens."""

        def reached() -> bool:
            return self.round() >= number if number else bool(self.metrics())

        wait_until(lambda: reached() or self.server.poll() is not None, seconds)
        if self.server.poll():
            raise RuntimeError(self.log("server"))

    def summary(self, seconds: float = 120.0) -> dict[str, Any]:
        path = self.out / "summary.json"
        wait_until(lambda: path.exists() or self.server.poll() is not None, seconds)
        if not path.exists():
            raise RuntimeError(self.log("server"))
        summary: dict[str, Any] = json.loads(path.read_text())
        return summary

    def _start(
        self, name: str, role: str, options: list[str], variables: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("a") as log:
            command = [*COMMAND, role, str(self.config_file), *options]
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | variables)
        self._processes.append(process)
        return process
