"""Makes a worker's process into the user's own script."""

import ctypes
import os
import signal
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import NoReturn

from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.process.threads import thread_variables
from byzmarina.settings import to_toml

_PR_SET_PDEATHSIG = 1


def script_command(config: Config) -> list[str]:
    path, arguments = (
        Path(config.code or ".", config.task.name),
        config.task.options.get("args", []),
    )
    if not path.is_file():
        raise UserError(f"task.name: there is no script {path}")
    if not isinstance(arguments, list):
        raise UserError("task.options.args must be a list of the script's arguments")
    return [sys.executable, str(path), *map(str, arguments)]


def become_script(
    config: Config, slot: int, server: str, credentials: Path, state: Path | None, launched: bool
) -> NoReturn:
    command = script_command(config)
    # The settings as this process has them, overrides included, in a file that is gone with it.
    settings = TemporaryFile(buffering=0)  # noqa: SIM115
    settings.write(to_toml(config).encode())
    os.set_inheritable(settings.fileno(), True)
    own = {
        "SLOT": slot,
        "WORKERS": config.honest,
        "SERVER": server,
        "CREDENTIALS": Path(str(credentials).replace("{slot}", str(slot))).absolute(),
        "CONFIG": f"/proc/{os.getpid()}/fd/{settings.fileno()}",
    } | ({"STATE": state.absolute()} if state else {})
    if launched:
        # Nothing of ours is left in this process to notice that the launcher is gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    variables = {f"BYZMARINA_{name}": str(value) for name, value in own.items()}
    os.execve(command[0], command, os.environ | thread_variables(config.threads) | variables)
