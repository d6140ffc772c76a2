"""Hashes that are the same in every process and on every machine."""

from collections.abc import Callable
from hashlib import blake2s
from operator import index
from struct import Struct
from typing import Any, TypeAlias, TypeVar

from ._checks import whole

Key: TypeAlias = str | bytes | int | tuple["Key", ...]
Words = TypeVar("Words", bound=Any)
"""An integer, or a NumPy array of unsigned 64-bit ones."""

_MASK = (1 << 64) - 1
_first_word: Callable[[bytes], tuple[int, ...]] = Struct("<Q").unpack_from


def stable_hash(key: Key) -> int:
    """Hash a string, bytes, an integer or a tuple of those to 64 bits. Not for secrets."""
    if isinstance(key, int):
        if key >> 64:
            return stable_hash(b"\xff%x" % key)
        return mixed(key)
    if isinstance(key, str):
        return _first_word(blake2s(key.encode()).digest())[0]
    if isinstance(key, tuple):
        word = 0xCBF29CE484222325
        for part in key:
            word = word * 0x100000001B3 + stable_hash(part) & _MASK
        return mixed(word)
    if isinstance(key, bytes):
        return _first_word(blake2s(key).digest())[0]
    if hasattr(key, "__index__"):
        return stable_hash(index(key))
    raise ValueError(f"a key must be a str, bytes, an int or a tuple of those, not {key!r}")


def mixed(word: Words) -> Words:
    """SplitMix64's output function, which is the `stable_hash` of a 64-bit integer."""
    word = word + 0x9E3779B97F4A7C15 & _MASK
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _MASK
    word ^= word >> 31
    return word


def jump_hash(key: int, buckets: int) -> int:
    """Lamping and Veach's jump consistent hash of a 64-bit key: a bucket in 0..buckets-1."""
    whole("buckets", buckets)
    bucket = target = 0
    while target < buckets:
        bucket = target
        key = key * 2862933555777941757 + 1 & _MASK
        target = int((bucket + 1) * (2147483648.0 / ((key >> 33) + 1)))
    return bucket
