"""A TCP relay on loopback that counts what it carries, and can slow it down or cut it."""

import socket
import threading
import time
from contextlib import suppress

_SLICE = 16384


class Relay:
    def __init__(self, target_port: int, bits_per_second: float | None = None) -> None:
        self.bytes = {"up": 0, "down": 0}
        self.cut_upload_at: int | None = None
        """Drops the connection, once, when this many bytes have gone up."""
        self._target = target_port
        self._rate = bits_per_second
        self._counting = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[near], daemon=True).start()

    def _connect(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            down = threading.Thread(target=self._pump, args=[far, near, "down"], daemon=True)
            down.start()
            self._pump(near, far, "up")
            down.join()

    def _pump(self, source: socket.socket, sink: socket.socket, way: str) -> None:
        free_at = 0.0
        with suppress(OSError):
            while data := source.recv(_SLICE):
                if self._rate:
                    # Each direction of each connection is a link of its own. Sleeps overshoot,
                    # so a link that is still busy is given back up to a millisecond of that.
                    free_at = max(free_at, time.monotonic() - 0.001) + 8 * len(data) / self._rate
                    time.sleep(max(0.0, free_at - time.monotonic()))
                with self._counting:
                    self.bytes[way] += len(data)
                    if self.cut_upload_at is not None and self.bytes["up"] >= self.cut_upload_at:
                        self.cut_upload_at = None
                        break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
