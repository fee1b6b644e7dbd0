"""A child's side of `byzmarina run`: news goes up a pipe, and replies come down."""

import json
import os
import queue
import select
import threading
from types import TracebackType
from typing import Any, Self

from byzmarina.errors import UserError
from byzmarina.training.observer import Observer

_STANDARD_INPUT = 0
STOP, GO_ON = b"stop", b"go on"
"""The launcher's replies to an evaluation."""


class Launcher(Observer):
    """Passes a child's news to the launcher, and ends the child when that is gone."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._address = ""
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if isinstance(error, UserError):
            # All children share the pipe, and only a write this short arrives in one piece.
            message = str(error).encode(errors="replace")[: select.PIPE_BUF // 3]
            self._tell("error", message.decode(errors="ignore"), error.exit_code)
            raise SystemExit(error.exit_code)

    def server_address(self) -> str:
        self._address = self._address or self._replies.get().decode()
        return self._address

    def listening(self, address: str, metrics: str) -> None:
        self._tell("listening", address, metrics)

    def began(self, description: dict[str, str]) -> None:
        self._tell("began", description)

    def progress(self, done: int, rounds: int, figures: dict[str, float]) -> None:
        self._tell("progress", done, rounds, figures)

    def evaluated(self, round_number: int, figures: dict[str, float]) -> bool:
        self._tell("evaluated", round_number, figures)
        return self._replies.get() == STOP

    def finished(self, summary: dict[str, Any]) -> None:
        self._tell("finished", summary["status"])

    def _tell(self, *news: Any) -> None:
        os.write(self._pipe, json.dumps(news, ensure_ascii=False).encode() + b"\n")

    def _listen(self) -> None:
        while reply := os.read(_STANDARD_INPUT, 1024):
            self._replies.put(reply)
        # The launcher is gone, and whoever forked this process may be too.
        os._exit(1)
