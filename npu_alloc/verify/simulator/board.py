"""This module simulates a board's arena and fast scratch, in which models can take turns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tflite_frontend.model.graph import Model

from .arena import MemoryMap, SimulatedArena, gaps
from .memory import SimulatedMemory, TouchedBytes


class BoardRange(NamedTuple):
    """A `BoardRange` is some bytes of the fast scratch, or else of the arena."""

    is_fast: bool
    start: int
    stop: int


class Board:
    def __init__(self, models: Sequence[Model], seed: int = 0) -> None:
        self._layout = MemoryMap(models)
        self.arenas = {id(model): SimulatedArena(model, self._layout) for model in models}
        self.memory = SimulatedMemory(self._layout.total, seed)

    def read(self, extent: BoardRange) -> bytes:
        """Return the bytes of a range, written or not, as far as any model reaches."""
        return b"".join(map(self.memory.peek, self._places(extent.is_fast, [extent[1:]])))

    def fill_with_noise(self, is_fast: bool, spared: Iterable[BoardRange]) -> None:
        """Fill the fast scratch, or else the arena, with noise, except for the spared ranges."""
        kept = (extent[1:] for extent in spared if extent.is_fast == is_fast)
        for place in self._places(is_fast, gaps(kept, self._layout.total)):
            self.memory.fill_with_noise(place)

    def _places(self, is_fast: bool, extents: Iterable[tuple[int, int]]) -> Iterator[TouchedBytes]:
        region = self._layout.fast if is_fast else self._layout.head
        for start, stop in extents:
            if start < min(stop, region.size):
                yield TouchedBytes(region, start, min(stop, region.size) - start)
