"""This module says how much of a tensor a buffer holds, and how many bytes that takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..model.graph import Tensor
from .operations import frame_of


class Part(NamedTuple):
    """A `Part` is what the buffer of a tensor inside a cascade holds at one time.

    Without a halo store, row r lies in slot r % rows. If the part has fewer channels than the
    tensor, the slices of that many channels take turns in it.
    """

    rows: int
    channels: int
    halo: int = 0
    """A store of its own keeps this many rows, while the `rows` are in a shared work buffer."""

    @property
    def store(self) -> Part:
        """Return what the halo store holds."""
        return Part(self.halo, self.channels)

    def holds(self, other: Part) -> bool:
        """Return whether stripes that need the other part can run in this one."""
        is_alike = self.channels == other.channels and bool(self.halo) == bool(other.halo)
        return is_alike and self.rows >= other.rows and self.halo >= other.halo


def stored_bytes(tensor: Tensor, part: Part | None = None, lanes: int = 1) -> int:
    """Return the bytes of a tensor or a part, with its channels in groups of so many `lanes`."""
    rows, columns, channels = frame_of(tensor.shape)
    if part:
        rows, channels = part.rows, part.channels
    return (rows * columns * (channels + -channels % lanes) * tensor.dtype.bits + 7) // 8


class Turn(NamedTuple):
    """A `Turn` saves the rows of a tensor that are still needed, and so frees its work buffer."""

    before: int
    """The turn comes before the cascade's stripe with this index."""
    tensor: int
    kept: range
    """From now on the halo store holds these rows, from its start."""
    body: range
    """The work buffer gets these rows next, from its start."""


class Move(NamedTuple):
    """A `Move` copies rows into a halo store. Both places count rows from a buffer's start."""

    is_from_store: bool
    source: int
    destination: int
    rows: int


def moves_between(old: Turn, new: Turn) -> Iterator[Move]:
    """Yield the copies that a turn takes. None overwrites rows that it or a later one reads."""
    staying, saved = _common(old.kept, new.kept), _common(old.body, new.kept)
    if shift := new.kept.start - old.kept.start:
        for start in staying[:: abs(shift)][:: 1 if shift > 0 else -1]:
            rows = min(abs(shift), staying.stop - start)
            yield Move(True, start - old.kept.start, start - new.kept.start, rows)
    if saved:
        yield Move(False, saved.start - old.body.start, saved.start - new.kept.start, len(saved))


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
