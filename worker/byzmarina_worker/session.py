"""One connection of a worker's, from joining until it breaks."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import chain
from queue import SimpleQueue
from typing import Any

import grpc

from byzmarina.compressors import Payload
from byzmarina.transport.channel import SERVICE
from byzmarina.transport.messages import STEP
from byzmarina_proto import byzmarina_pb2 as pb
from byzmarina_proto.byzmarina_pb2_grpc import ParameterServerStub
from byzmarina_worker.link import Link

JOIN_SECONDS = 60.0
PARTING_SECONDS = 1.0
LAST_WORDS_SECONDS = 2.0
"""Once the upload has ended, the time for the server to say why on the other stream."""


class Session:
    """Reads on the caller's thread, and hands what it sends to gRPC's."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._channels = ExitStack()
        self._channel = self.new_channel()
        self._outbox: SimpleQueue[Iterable[bytes] | None] = SimpleQueue()
        self._is_open = self._is_reading = False
        self._uploaded, self._closed = threading.Event(), threading.Event()
        self.metadata = link.metadata()

    def new_channel(self) -> Any:
        """A further connection, which ends with the session."""
        return self._channels.enter_context(self._link.channel())

    def join(self, request: pb.JoinRequest) -> pb.JoinReply:
        stub = ParameterServerStub(self._channel)
        reply: pb.JoinReply = stub.Join(request, metadata=self.metadata, timeout=JOIN_SECONDS)
        self.metadata = self._link.metadata(reply.session)
        return reply

    def open(self, request: pb.PullRequest) -> None:
        # These two pass as bytes, for `Envelope` to read and write.
        pull = self._channel.unary_stream(f"/{SERVICE}/Pull")
        self._broadcasts = pull(request.SerializeToString(), metadata=self.metadata)
        self._is_open = True
        threading.Thread(target=self._upload, name="upload", daemon=True).start()

    def read(self) -> tuple[pb.Broadcast, Payload]:
        self._is_reading = True
        data = next(self._broadcasts, None)
        self._is_reading = False
        if data is None:
            raise ConnectionError("the server ended the session")
        return STEP.read(data)

    def _upload(self) -> None:
        answers = chain.from_iterable(iter(self._outbox.get, None))
        # The other stream tells why this one ended. A closed channel raises ValueError.
        with suppress(grpc.RpcError, ValueError):
            self._channel.stream_unary(f"/{SERVICE}/Push")(answers, metadata=self.metadata)
        self._uploaded.set()
        # gRPC or a proxy may end the upload alone. The server would then wait for ever for an
        # answer, and the worker for a call. What has already arrived is read first.
        while not self._closed.wait(LAST_WORDS_SECONDS):
            if self._is_reading:
                self._broadcasts.cancel()

    def send(self, messages: Iterable[bytes]) -> None:
        self._outbox.put(messages)

    def say_goodbye(self, last_words: Iterable[bytes], seconds: float = PARTING_SECONDS) -> None:
        if self._is_open:
            self.send(last_words)
            self._outbox.put(None)
            self._uploaded.wait(seconds)

    def close(self) -> None:
        self._closed.set()
        self._outbox.put(None)
        self._channels.close()
