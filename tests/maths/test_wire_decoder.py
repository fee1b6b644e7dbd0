import tracemalloc

import numpy as np
import pytest
import zstandard
from fuzz_wire import SHAPES, decode, fuzz_one, valid_payload, wrapped
from hypothesis import given, settings
from hypothesis import strategies as st

from byzmarina.compressors.quantize import Quantized
from byzmarina.errors import Refusal
from byzmarina.transport.messages import CHUNK_BYTES, UPDATE, Assembler, chunks
from byzmarina_proto import byzmarina_pb2 as pb


@settings(max_examples=500)
@given(st.binary(max_size=80))
def test_arbitrary_bytes_are_refused_or_give_a_finite_row(data):
    fuzz_one(data)


@pytest.mark.parametrize("choice", range(len(SHAPES)))
def test_a_valid_update_is_accepted_but_not_a_byte_more_or_less(choice):
    payload = valid_payload(choice)
    assert decode(choice, wrapped(payload))
    assert not decode(choice, wrapped(payload[:-1]))
    assert not decode(choice, wrapped(payload + b"\0"))


@pytest.mark.parametrize("claims_a_size", [True, False])
def test_a_compression_bomb_is_refused_unopened(claims_a_size):
    codec = Quantized(np.dtype("float32"), 2)
    frame = zstandard.ZstdCompressor(write_content_size=claims_a_size).compress(bytes(10**7))[4:]
    tracemalloc.start()
    with pytest.raises(Refusal):
        codec.decode(bytes(5) + frame, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize("size", [0, 5, CHUNK_BYTES, 2 * CHUNK_BYTES + 3])
def test_chunks_come_together_again(size):
    payload, assembler = (b"abc" * size)[:size], Assembler()
    *partial, whole = (assembler.add(*chunk, size) for chunk in chunks(payload))
    assert partial == [None] * len(partial)
    assert bytes(whole) == payload


@pytest.mark.parametrize(
    "pieces",
    [[(0, 2**60)], [(1, 5)], [(CHUNK_BYTES, 5), (6, 0)], [(CHUNK_BYTES, 5), (CHUNK_BYTES, 5)]],
    ids=["vast", "dripping", "overrun", "endless"],
)
def test_false_lengths_are_refused(pieces):
    assembler = Assembler()
    for size, remaining in pieces[:-1]:
        assembler.add(bytes(size), remaining, 4 * CHUNK_BYTES)
    with pytest.raises(Refusal):
        assembler.add(bytes(pieces[-1][0]), pieces[-1][1], 4 * CHUNK_BYTES)


@pytest.mark.parametrize("size", [0, 9, CHUNK_BYTES - 1, CHUNK_BYTES])
def test_envelopes_are_plain_protobuf_both_ways(size):
    data = (b"abc" * size)[:size]
    whole = pb.Update(round=7, microseconds=3, vector=pb.CompressedVector(data=data, remaining=5))
    written = UPDATE.write(pb.Update(round=7, microseconds=3), data, 5).data
    assert pb.Update.FromString(written) == whole
    for raw in (written, whole.SerializeToString()):
        message, chunk = UPDATE.read(raw)
        assert (message.round, message.vector.remaining, bytes(chunk)) == (7, 5, data)
