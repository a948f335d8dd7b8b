"""This module simulates all memory as one array of bytes, each either written or noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...support.errors import VerificationError


@dataclass(frozen=True, slots=True)
class MappedRegion:
    """A `MappedRegion` is a part of the memory. Two may overlap, as a tensor and the arena do."""

    name: str
    start: int
    size: int
    is_writable: bool = True

    def part(self, name: str, offset: int, size: int) -> MappedRegion:
        return MappedRegion(name, self.start + offset, size, self.is_writable)


class TouchedBytes:
    """`TouchedBytes` are pieces of `size` bytes at addresses that must lie in one region."""

    def __init__(self, region: MappedRegion, addresses: ArrayLike, size: int) -> None:
        self.region = region
        self.starts = np.asarray(addresses, np.int64) + region.start
        self.size = size
        self.low, self.high = int(self.starts.min()), int(self.starts.max()) + size
        if self.low < region.start or self.high > region.start + region.size:
            raise VerificationError("bounds", f"{self} lie outside its {region.size} B")

    def __str__(self) -> str:
        first, last = self.low - self.region.start, self.high - self.region.start - 1
        return f"bytes {first} to {last} of {self.region.name}"

    def part(self, index: Any) -> TouchedBytes:
        return TouchedBytes(self.region, self.starts[index] - self.region.start, self.size)

    def touched_by(self, other: TouchedBytes) -> NDArray[np.bool_]:
        """Say for each piece whether it shares a byte with `other`."""
        if self.low >= other.high or other.low >= self.high:
            return np.zeros(self.starts.shape, bool)
        theirs = np.append(np.sort(other.starts, axis=None, kind="stable"), self.high)
        # A piece is touched if the first of `other` to end after its start begins before its end.
        nearest = theirs[:-1].searchsorted(self.starts - other.size, "right")
        return np.asarray(theirs[nearest] < self.starts + self.size)

    def meets(self, other: TouchedBytes) -> bool:
        is_near = self.low < other.high and other.low < self.high
        return is_near and bool(self.touched_by(other).any())


class SimulatedMemory:
    def __init__(self, size: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._bytes = np.frombuffer(bytearray(self._random.bytes(size)), np.uint8)
        self._written = np.zeros(size, np.uint8)
        self._touched = np.zeros(size, bool)

    def highest_touched(self, region: MappedRegion) -> int:
        """Return the offset just after the last byte of a region that was ever written."""
        touched = np.flatnonzero(self._touched[region.start : region.start + region.size])
        return int(touched[-1]) + 1 if touched.size else 0

    def read(self, place: TouchedBytes, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Read pieces of one element each, or one piece of many. Reading noise is a fault."""
        unit, index = self._index(place)
        flags = self._written.view(unit)[index]
        if (missing := flags != np.ones(unit.itemsize, np.uint8).view(unit)).any():
            piece = int(missing.argmax())
            first = place.starts.flat[piece] if place.starts.ndim else place.low + piece
            raise VerificationError(
                "unwritten",
                f"byte {first - place.region.start} of {place.region.name} is read, but holds "
                "nothing that was written for this run",
            )
        return np.array(self._bytes.view(unit)[index]).view(dtype)

    def peek(self, place: TouchedBytes) -> bytes:
        """Return the bytes of one piece, whether or not they were written."""
        return self._bytes[place.low : place.high].tobytes()

    def write(self, place: TouchedBytes, values: NDArray[Any]) -> None:
        if not place.region.is_writable:
            raise VerificationError("bounds", f"{place} are written, but are constant")
        self.load(place, values)

    def load(self, place: TouchedBytes, values: NDArray[Any]) -> None:
        """Write values, even into a constant region."""
        unit, index = self._index(place)
        ones = np.ones(unit.itemsize, np.uint8).view(unit)
        shape = place.starts.shape or (place.size,)
        self._bytes.view(unit)[index] = values.ravel().view(unit).reshape(shape)
        self._written.view(unit)[index] = ones
        self._touched.view(unit)[index] = ones

    def fill_with_noise(self, place: TouchedBytes) -> None:
        unit, index = self._index(place)
        noise = np.frombuffer(self._random.bytes(place.starts.size * place.size), unit)
        self._bytes.view(unit)[index] = noise.reshape(place.starts.shape or (place.size,))
        self._written.view(unit)[index] = 0

    @staticmethod
    def _index(place: TouchedBytes) -> tuple[np.dtype[Any], Any]:
        """Return a type in which to view the memory, and the index of the pieces in that view."""
        if place.starts.ndim == 0:
            return np.dtype(np.uint8), slice(place.low, place.high)
        return np.dtype(f"<u{place.size}"), place.starts // place.size
