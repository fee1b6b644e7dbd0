"""Feeds arbitrary bytes to all that the server does with an update. Only a refusal may come of it.

`make fuzz` runs this under atheris; test_wire_decoder.py runs it on seeded inputs.
"""

import sys
from functools import cache

import numpy as np
from google.protobuf.message import DecodeError

SHAPES = [
    (name, bits, dimension, dtype)
    for name, bits in [
        ("none", None),
        ("rand-k", None),
        ("rand-k", 2),
        ("top-k", None),
        ("top-k", 5),
        ("quantize", 3),
    ]
    for dimension, dtype in [(7, "float32"), (300, "float64")]
]


@cache
def encoding_for(choice):
    from byzmarina.compressors import compressor_class
    from byzmarina.config import CompressorConfig

    name, bits, dimension, dtype = SHAPES[choice % len(SHAPES)]
    config = CompressorConfig(name=name, bits=bits)
    return compressor_class(name)(config, dimension, np.dtype(dtype)).encoding(1, 0), dimension


def decode(choice, message):
    """Returns whether the update was accepted."""
    from byzmarina.errors import Refusal
    from byzmarina.methods import Call
    from byzmarina.training.cohort import Cohort
    from byzmarina.training.exchange import Exchange, Form
    from byzmarina.transport.messages import UPDATE, Assembler

    encoding, dimension = encoding_for(choice)
    try:
        update, chunk = UPDATE.read(message)
        payload = Assembler().add(chunk, update.vector.remaining, encoding.limit)
    except DecodeError, Refusal:
        return False
    form = Form(dimension, encoding.codec.dtype, lambda slot: encoding)
    exchange = Exchange(Call(1), form, Cohort([0], 0), lambda *_: True)
    with np.errstate(all="ignore"):
        refused = exchange.submit(0, payload)
    _, rows = exchange.close()
    assert len(rows) == (refused is None) and np.isfinite(rows).all()
    return refused is None


def valid_payload(choice):
    encoding, dimension = encoding_for(choice)
    return bytes(encoding.nearest(np.sin(np.arange(dimension)).astype(encoding.codec.dtype)))


def wrapped(payload):
    from byzmarina_proto.byzmarina_pb2 import CompressedVector, Update

    return Update(round=1, vector=CompressedVector(data=payload)).SerializeToString()


def fuzz_one(data):
    """Tries the bytes as a whole message, as a payload, and written over part of a valid one."""
    if len(data) >= 2:
        choice, position, rest = data[0], data[1], data[2:]
        valid = valid_payload(choice)
        decode(choice, rest)
        decode(choice, wrapped(rest))
        decode(choice, wrapped(valid[:position] + rest + valid[position + len(rest) :]))


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["byzmarina"]):
        fuzz_one(b"\0\0")
    atheris.Setup(sys.argv, fuzz_one)
    atheris.Fuzz()
