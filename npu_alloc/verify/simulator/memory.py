"""This module simulates all memory as one array of bytes, each either written or noise."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tflite_frontend.model.frozen import frozen

from ...support.errors import VerificationError


@frozen
class MappedRegion:
    """A `MappedRegion` is a part of the memory. Two may overlap, as a tensor and the arena do."""

    name: str
    start: int
    size: int
    is_writable: bool = True

    def part(self, name: str, offset: int, size: int) -> MappedRegion:
        return MappedRegion(name, self.start + offset, size, self.is_writable)


class TouchedBytes:
    """`TouchedBytes` are elements of `size` bytes that must lie in one region. They lie in runs of
    `count` neighbours along their last axis, and each address is the start of a run."""

    def __init__(
        self, region: MappedRegion, addresses: ArrayLike, size: int, count: int = 1
    ) -> None:
        self.region, self.size, self._count = region, size, count
        self.runs = np.asarray(np.asarray(addresses, np.int64) + region.start)
        self.run_bytes = size * count
        self.shape = (*self.runs.shape[:-1], *(n * count for n in self.runs.shape[-1:]))
        self.low, self.high = int(self.runs.min()), int(self.runs.max()) + self.run_bytes
        if self.low < region.start or self.high > region.start + region.size:
            raise VerificationError("bounds", f"{self} lie outside its {region.size} B")

    def __str__(self) -> str:
        first, last = self.low - self.region.start, self.high - self.region.start - 1
        return f"bytes {first} to {last} of {self.region.name}"

    @property
    def starts(self) -> NDArray[np.int64]:
        """Return the address of each element."""
        return self._spread(self.runs)

    def part(self, box: Sequence[slice]) -> TouchedBytes | None:
        """Return the elements in a box, if it has any."""
        starts = self._spread(self.runs[tuple(box[:-1])])[..., box[-1]] - self.region.start
        return TouchedBytes(self.region, starts, self.size) if starts.size else None

    def meets(self, other: TouchedBytes) -> bool:
        return self._is_near(other) and bool(other._reach(self.runs, self.run_bytes).any())

    def meets_out_of_step(self, other: TouchedBytes) -> bool:
        """Say whether `other` touches an element whose address is not that of its counterpart."""
        if (self.size, self.shape) != (other.size, other.shape) or not self._is_near(other):
            return self.meets(other)
        if self._count == other._count:
            return bool(other._reach(self.runs[self.runs != other.runs], self.run_bytes).any())
        starts = self.starts
        return bool(other._reach(starts[starts != other.starts], self.size).any())

    def meets_itself(self) -> bool:
        return bool((np.diff(self._ordered) < self.run_bytes).any())

    def _spread(self, runs: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._count == 1:
            return runs
        starts = runs[..., None] + np.arange(0, self.run_bytes, self.size)
        return np.asarray(starts.reshape(*runs.shape[:-1], runs.shape[-1] * self._count))

    @cached_property
    def _ordered(self) -> NDArray[np.int64]:
        return np.sort(self.runs, axis=None, kind="stable")

    def _is_near(self, other: TouchedBytes) -> bool:
        return self.low < other.high and other.low < self.high

    def _reach(self, starts: NDArray[np.int64], size: int) -> NDArray[np.bool_]:
        """Say for each piece of `size` bytes at `starts` whether it shares a byte with these."""
        # A piece is touched if more runs begin before its end than end before its start.
        begun = self._ordered.searchsorted(starts + size)
        return np.asarray(begun > self._ordered.searchsorted(starts - self.run_bytes, "right"))


class SimulatedMemory:
    def __init__(self, size: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._bytes = np.frombuffer(bytearray(self._random.bytes(size)), np.uint8)
        self._written = np.zeros(size, np.uint8)
        self._touched = np.zeros(size, np.uint8)

    def highest_touched(self, region: MappedRegion) -> int:
        """Return the offset just after the last byte of a region that was ever written."""
        return self._touched[region.start : region.start + region.size].tobytes().rfind(1) + 1

    def read(self, place: TouchedBytes, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the values in a place, with its pieces joined along the last axis. Reading noise
        is a fault."""
        flags = _gather(self._written, place)
        if not flags.all():
            run, byte = divmod(int(flags.argmin()), place.run_bytes)
            raise VerificationError(
                "unwritten",
                f"byte {place.runs.flat[run] + byte - place.region.start} of {place.region.name} "
                "is read, but holds nothing that was written for this run",
            )
        return _gather(self._bytes, place).view(dtype)

    def peek(self, place: TouchedBytes) -> bytes:
        """Return the bytes of one piece, whether or not they were written."""
        return self._bytes[place.low : place.high].tobytes()

    def write(self, place: TouchedBytes, values: NDArray[Any]) -> None:
        self.load(check_writable(place), values)

    def load(self, place: TouchedBytes, values: NDArray[Any]) -> None:
        """Write values, even into a constant region."""
        _scatter(self._bytes, place, values.tobytes())
        _scatter(self._written, place, b"\1" * place.run_bytes)
        _scatter(self._touched, place, b"\1" * place.run_bytes)

    def fill_with_noise(self, place: TouchedBytes) -> None:
        _scatter(self._bytes, place, self._random.bytes(place.runs.size * place.run_bytes))
        _scatter(self._written, place, bytes(place.run_bytes))


def check_writable(place: TouchedBytes) -> TouchedBytes:
    if not place.region.is_writable:
        raise VerificationError("bounds", f"{place} are written, but are constant")
    return place


def _gather(memory: NDArray[np.uint8], place: TouchedBytes) -> NDArray[np.uint8]:
    if not place.shape:
        return memory[place.low : place.high].copy()
    return np.ascontiguousarray(_every_run(memory, place.run_bytes)[place.runs]).view(np.uint8)


def _scatter(memory: NDArray[np.uint8], place: TouchedBytes, data: bytes) -> None:
    """Store the bytes of every run, or the bytes of one run in each of them."""
    if not place.shape:
        memory[place.low : place.high] = np.frombuffer(data, np.uint8)
        return
    target = _every_run(memory, place.run_bytes)
    runs = np.frombuffer(data, target.dtype)
    target[place.runs] = runs.reshape(place.runs.shape) if runs.size > 1 else runs


def _every_run(memory: NDArray[np.uint8], length: int) -> NDArray[Any]:
    """Return a view whose item n is the `length` bytes from address n on."""
    return np.ndarray((memory.size - length + 1,), f"V{length}", memory, strides=(1,))
