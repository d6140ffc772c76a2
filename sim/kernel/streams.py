"""Named random streams, so that a change in one place leaves the others' draws alone."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Sampler = Callable[[np.random.Generator, int], NDArray[Any]]

_FIRST_BLOCK, _LARGEST_BLOCK = 64, 4096


class Streams:
    """A stream depends on the seed, the run and its name, and on nothing else."""

    def __init__(self, seed: int, run: int) -> None:
        self._prefix = f"{seed}:{run}:"
        self._open: dict[tuple[str, str], Iterator[Any]] = {}

    def generator(self, name: str) -> np.random.Generator:
        """A generator at the start of the stream."""
        digest = blake2b((self._prefix + name).encode(), digest_size=16).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def draws(self, name: str, sample: Sampler, version: str = "") -> Iterator[Any]:
        """Endless numbers, drawn in blocks. The same name and version give the same iterator."""
        if (name, version) not in self._open:
            self._open[name, version] = chain.from_iterable(self._blocks(name, sample))
        return self._open[name, version]

    def uniforms(self, name: str) -> Iterator[float]:
        return self.draws(name, np.random.Generator.random)

    def _blocks(self, name: str, sample: Sampler) -> Iterator[Iterable[Any]]:
        rng, size = self.generator(name), _FIRST_BLOCK
        while True:
            # An array makes each number only when it is needed, which spares the CPU's cache.
            block = sample(rng, size)
            yield array(block.dtype.char, block.tobytes())
            size = min(2 * size, _LARGEST_BLOCK)
