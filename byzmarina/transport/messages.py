"""Turns calls, steps, snapshots and feeds into chunked protobuf messages, and back."""

import math
import zlib
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message

from byzmarina.arrays import Floats
from byzmarina.compressors import Payload
from byzmarina.config import Config
from byzmarina.errors import Reason, Refusal
from byzmarina.methods import Call
from byzmarina.randomness import generator
from byzmarina.settings import joining_settings
from byzmarina.tasks.base import Task
from byzmarina.training.feed import Feed
from byzmarina.training.replica import Replica, Step
from byzmarina.transport.summaries import as_json
from byzmarina_proto import byzmarina_pb2 as pb

CHUNK_BYTES = 1 << 20
MAX_LOGGED, MAX_NAME = 64, 64
"""How many values a script may log, and how long their names may be."""


class Packet(NamedTuple):
    """A serialised message, and how many of its bytes are payload."""

    data: bytes
    payload: int = 0

    def merged_with(self, more: bytes) -> Packet:
        """One message with the fields of both, since protobuf merges what is concatenated."""
        return Packet(more + self.data, self.payload)


def agreement(config: Config, task: Task, agreed: Any = None) -> dict[str, str]:
    """All that must be equal at both ends for their vectors to mean the same."""
    # NumPy may change how it draws between releases, and masks are never sent.
    rng = generator(1)
    masks = [rng.choice(10**5, count, False, shuffle=False) for count in (10, 10**4)]
    draws = zlib.crc32(np.concatenate([*masks, rng.permutation(100)]).astype("<i8").tobytes())
    # Shared data is cut into as many pieces as there are slots.
    is_cut = task.has_training_data and config.task.partition != "full"
    pieces = {"cluster.workers": repr(config.cluster.workers)} if is_cut else {}
    return (
        joining_settings(config)
        | pieces
        | {
            "the model's size": f"{task.dimension} + {task.buffer_size}",
            "the fingerprint of task.data": task.fingerprint(),
            "the fingerprint of the model's layers and frozen weights": task.model_fingerprint(),
            "the fingerprint of what the slots agreed on": f"{zlib.crc32(as_json(agreed)):08x}",
            "NumPy's random draws": f"{draws:08x}",
        }
    )


def is_loggable(name: str, value: float) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and math.isfinite(value)


def chunks(payload: Payload) -> Iterator[tuple[Payload, int]]:
    """At least one chunk, all of them full but the last, each with the bytes that follow it."""
    for start in range(0, len(payload), CHUNK_BYTES) or [0]:
        end = min(start + CHUNK_BYTES, len(payload))
        yield payload[start:end], len(payload) - end


class Envelope[Carrier: Message]:
    """Writes and reads a message that carries a chunk, at the path of fields given.

    protobuf copies a chunk twice each way, which for a large model is most of a round's work. But
    it merges concatenated messages. So a full chunk is appended to the rest as a message of its
    own, and recognised there by its constant opening bytes. Any protobuf library reads the result.
    """

    def __init__(self, kind: type[Carrier], path: str) -> None:
        self._kind = kind
        self.vector = attrgetter(path)

    @cached_property
    def _opening(self) -> bytes:
        alone = self._kind()
        self.vector(alone).data = bytes(CHUNK_BYTES)
        return alone.SerializeToString()[:-CHUNK_BYTES]

    def write(self, message: Carrier, data: Payload, remaining: int) -> Packet:
        vector = self.vector(message)
        vector.remaining = remaining
        if len(data) == CHUNK_BYTES:
            return Packet(b"".join([message.SerializeToString(), self._opening, data]), len(data))
        vector.data = bytes(data)
        return Packet(message.SerializeToString(), len(data))

    def read(self, raw: bytes) -> tuple[Carrier, Payload]:
        if len(raw) > CHUNK_BYTES and (head := raw[:-CHUNK_BYTES]).endswith(self._opening):
            message = self._kind.FromString(head.removesuffix(self._opening))
            return message, memoryview(raw)[-CHUNK_BYTES:]
        message = self._kind.FromString(raw)
        return message, self.vector(message).data


UPDATE = Envelope(pb.Update, "vector")
STEP = Envelope(pb.Broadcast, "step.change")
_SNAPSHOT = Envelope(pb.Broadcast, "snapshot.vector")
_FEED = Envelope(pb.Feed, "rows")


class Assembler:
    """Puts untrusted chunks together, allocating no more than the limit."""

    def __init__(self) -> None:
        self._buffer: memoryview | None = None
        self._filled = 0

    @property
    def is_midway(self) -> bool:
        return self._buffer is not None

    def add(self, data: Payload, remaining: int, limit: int) -> Payload | None:
        """The whole payload once its last chunk has come."""
        total = self._filled + len(data) + remaining
        expected = total if self._buffer is None else len(self._buffer)
        # Short chunks would let a sender keep a stream busy for as long as it liked.
        if total > limit or total != expected or (remaining and len(data) != CHUNK_BYTES):
            raise Refusal(Reason.WRONG_LENGTH)
        if self._buffer is None:
            if not remaining:
                # A copy of a view, which could begin at an address unfit for floats.
                return bytes(data)
            self._buffer = np.empty(total, np.uint8).data
        self._buffer[self._filled : self._filled + len(data)] = data
        self._filled += len(data)
        if remaining:
            return None
        whole, self._buffer, self._filled = self._buffer, None, 0
        return whole


def call_message(call: Call) -> pb.Call:
    return pb.Call(**call._asdict())


def read_call(message: pb.Call) -> Call:
    keep = tuple(message.keep) if message.kind else ()
    return Call(message.round, message.kind, message.key, message.phase, message.dense, keep)


def step_packets(step: Step, size_changed: bool, checksum: int | None) -> list[Packet]:
    packets = []
    for data, remaining in chunks(step.change):
        ending = pb.Step(size=step.size if size_changed else None, checksum=checksum)
        packets.append(
            STEP.write(pb.Broadcast(step=None if remaining else ending), data, remaining)
        )
    return packets


def snapshot_packets(replica: Replica, own: dict[str, Floats], accepted: int) -> Iterator[Packet]:
    """`own` is what the slot is to take over besides the replica."""
    vectors = replica.vectors | own
    for position, (name, vector) in enumerate(vectors.items(), 1):
        for data, remaining in chunks(vector.view(np.uint8).data):
            message = pb.Snapshot(
                name=name,
                round=replica.round,
                step_size=replica.step_size,
                accepted_round=accepted,
                last=position == len(vectors) and not remaining,
            )
            yield _SNAPSHOT.write(pb.Broadcast(snapshot=message), data, remaining)


def feed_packets(round_number: int, feed: Feed) -> list[Packet]:
    extras = [vector for vector in (feed.base, feed.start) if vector is not None]
    matrix = np.vstack([feed.honest, *extras]) if extras else feed.honest
    packets = []
    for data, remaining in chunks(matrix.ravel().view(np.uint8).data):
        message = pb.Feed(round=round_number)
        if not remaining:
            message.end, message.rule_seed = True, feed.rule_seed
            message.has_base, message.has_start = feed.base is not None, feed.start is not None
            message.slots.extend(feed.slots)
        packets.append(_FEED.write(message, data, remaining))
    return packets


def read_feed(end: pb.Feed, matrix: Floats) -> Feed:
    extras = iter(matrix[len(end.slots) :])
    base = next(extras) if end.has_base else None
    start = next(extras) if end.has_start else None
    return Feed(list(end.slots), matrix[: len(end.slots)], base, start, end.rule_seed)
