"""Turns calls, steps, snapshots and feeds into chunked protobuf messages, and back."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from byzmarina.arrays import Floats
from byzmarina.compressors import Payload
from byzmarina.config import Config
from byzmarina.errors import Reason, Refusal
from byzmarina.methods import Call
from byzmarina.randomness import generator
from byzmarina.rounds.adversary import Feed
from byzmarina.rounds.replica import Replica, Step
from byzmarina.settings import shared_settings
from byzmarina.tasks.base import Task
from byzmarina_proto import byzmarina_pb2 as pb

CHUNK_BYTES = 1 << 20


class Packet(NamedTuple):
    """A serialised message, and how many of its bytes are payload."""

    data: bytes
    payload: int = 0

    def followed_by(self, more: bytes) -> "Packet":
        """One message with the fields of both, since protobuf merges what is concatenated."""
        return Packet(self.data + more, self.payload)


def agreement(config: Config, task: Task) -> dict[str, str]:
    """All that must be equal at both ends for their vectors to mean the same."""
    # NumPy may change how it draws between releases, and masks are never sent.
    rng = generator(1)
    masks = [rng.choice(10**5, count, False, shuffle=False) for count in (10, 10**4)]
    draws = zlib.crc32(np.concatenate([*masks, rng.permutation(100)]).astype("<i8").tobytes())
    return shared_settings(config) | {
        "the model's size": f"{task.dimension} + {task.buffer_size}",
        "NumPy's random draws": f"{draws:08x}",
    }


def chunks(payload: Payload) -> Iterator[pb.CompressedVector]:
    """At least one chunk, all of them full but the last."""
    for start in range(0, len(payload) or 1, CHUNK_BYTES):
        end = min(start + CHUNK_BYTES, len(payload))
        yield pb.CompressedVector(data=bytes(payload[start:end]), remaining=len(payload) - end)


class Assembler:
    """Puts untrusted chunks together, allocating no more than the limit."""

    def __init__(self) -> None:
        self._buffer: memoryview | None = None
        self._filled = 0

    @property
    def is_midway(self) -> bool:
        return self._buffer is not None

    def add(self, data: bytes, remaining: int, limit: int) -> Payload | None:
        """The whole payload once its last chunk has come."""
        total = self._filled + len(data) + remaining
        expected = total if self._buffer is None else len(self._buffer)
        # Short chunks would let a sender keep a stream busy for as long as it liked.
        if total > limit or total != expected or (remaining and len(data) != CHUNK_BYTES):
            raise Refusal(Reason.WRONG_LENGTH)
        if self._buffer is None:
            if not remaining:
                return data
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
    return Call(message.round, message.kind, message.key, message.phase, message.dense)


def packet(message: pb.Broadcast | pb.Feed, payload: int = 0) -> Packet:
    return Packet(message.SerializeToString(), payload)


def step_packets(step: Step, size_changed: bool, checksum: int | None) -> list[Packet]:
    packets = []
    for chunk in chunks(step.change):
        message = pb.Step(change=chunk)
        if not chunk.remaining:
            message.MergeFrom(pb.Step(size=step.size if size_changed else None, checksum=checksum))
        packets.append(packet(pb.Broadcast(step=message), len(chunk.data)))
    return packets


def snapshot_packets(replica: Replica, mirror: Floats | None, accepted: int) -> Iterator[Packet]:
    vectors = replica.vectors | ({} if mirror is None else {"mirror": mirror})
    for position, (name, vector) in enumerate(vectors.items(), 1):
        for chunk in chunks(vector.view(np.uint8).data):
            message = pb.Snapshot(
                name=name,
                vector=chunk,
                round=replica.round,
                step_size=replica.step_size,
                accepted_round=accepted,
                last=position == len(vectors) and not chunk.remaining,
            )
            yield packet(pb.Broadcast(snapshot=message), len(chunk.data))


def feed_packets(round_number: int, feed: Feed) -> list[Packet]:
    extras = [vector for vector in (feed.base, feed.start) if vector is not None]
    matrix = np.vstack([feed.honest, *extras]) if extras else feed.honest
    packets = []
    for chunk in chunks(matrix.ravel().view(np.uint8).data):
        message = pb.Feed(round=round_number, rows=chunk)
        if not chunk.remaining:
            message.end, message.rule_seed = True, feed.rule_seed
            message.has_base, message.has_start = feed.base is not None, feed.start is not None
            message.slots.extend(feed.slots)
        packets.append(packet(message, len(chunk.data)))
    return packets


def read_feed(end: pb.Feed, matrix: Floats) -> Feed:
    extras = iter(matrix[len(end.slots) :])
    base = next(extras) if end.has_base else None
    start = next(extras) if end.has_start else None
    return Feed(list(end.slots), matrix[: len(end.slots)], base, start, end.rule_seed)
