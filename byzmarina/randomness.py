"""All randomness derives, one-way, from (secret, purpose, slot, round)."""

import secrets
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence


def make_secret(seed: int | None, owner: str) -> bytes:
    """Fixed by `seed` for experiments, and otherwise drawn."""
    if seed is None:
        return secrets.token_bytes(32)
    return blake2b(f"{seed}/{owner}".encode(), digest_size=32).digest()


def derive(secret: bytes, purpose: str, round_number: int) -> int:
    """A 64-bit seed that tells nothing about the secret or any other seed."""
    digest = blake2b(f"{purpose}/{round_number}".encode(), key=secret, digest_size=8).digest()
    return int.from_bytes(digest, "little")


def coin(secret: bytes, round_number: int, probability: float) -> bool:
    return derive(secret, "coin", round_number) < probability * 2**64


def generator(seed: int, stream: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_Hashed(seed, stream)))  # type: ignore[arg-type]


class _Hashed(ISeedSequence):
    """Spreads a seed over a generator's state in a third of the time that SeedSequence takes."""

    def __init__(self, seed: int, stream: int) -> None:
        self._text = b"%d/%d" % (seed, stream)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(blake2b(self._text).digest(), dtype, n_words)
