"""The random numbers from which a handler makes up a request's inputs."""

from hashlib import shake_128
from random import Random
from typing import Any


class Inputs(Random):
    """Takes its bits from hashes of the seed.

    Each request has its own, and to seed a Mersenne Twister costs more than most handlers do.
    """

    __slots__ = ("_bits", "_hashes", "_left", "_seed")

    def seed(self, a: Any = None, version: int = 2) -> None:
        self._seed, self.gauss_next = a, None
        self._hashes = self._bits = self._left = 0

    def getrandbits(self, k: int, /) -> int:
        if k < 0:
            raise ValueError("number of bits must be non-negative")
        if self._left < k:
            digest = shake_128(f"{self._seed}:{self._hashes}".encode()).digest(k // 8 + 64)
            self._bits, self._left = int.from_bytes(digest), 8 * len(digest)
            self._hashes += 1
        bits = self._bits
        self._bits, self._left = bits >> k, self._left - k
        return bits & ((1 << k) - 1)

    def random(self) -> float:
        return self.getrandbits(53) * 2.0**-53

    def getstate(self) -> tuple[Any, ...]:
        return self._seed, self._hashes, self._bits, self._left, self.gauss_next

    def setstate(self, state: tuple[Any, ...]) -> None:
        self._seed, self._hashes, self._bits, self._left, self.gauss_next = state
