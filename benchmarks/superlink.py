"""Runs a Flower app as Flower deploys it today: a SuperLink and five SuperNodes, on loopback."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from benchmarks.cluster import free_ports, wait_until

NODES = 5


def run_app(python: Path, app: Path, folder: Path, settings: str) -> None:
    """With the Flower that `python` has. Each node's config holds its `number`."""
    port, *others = free_ports(1 + NODES)
    address = f"127.0.0.1:{port}"
    (folder / "config.toml").write_text(
        f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{address}"\ninsecure = true\n'
    )
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "FLWR_HOME": str(folder)}

    with ExitStack() as stack:

        def start(program: str, own_port: int, *arguments: str) -> subprocess.Popen[bytes]:
            command = [program, "--insecure", "--host=127.0.0.1", f"--port={own_port}", *arguments]
            own = environment | {"FLWR_HOME": str(folder / str(own_port))}
            process = subprocess.Popen(command, env=own, stdout=2, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            return process

        link = start("flower-superlink", port, "--disable-runtime-dependency-installation")
        wait_until(lambda: _listens(port) or link.poll() is not None)
        if link.returncode is not None:
            raise RuntimeError(f"the SuperLink ended with status {link.returncode}")
        for node, own in enumerate(others):
            start("flower-supernode", own, f"--superlink={address}", f"--node-config=number={node}")
        command = ["flwr", "run", str(app), "here", "--stream", f"-c{settings}"]
        subprocess.run(command, env=environment, stdout=2, check=True, timeout=600)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
