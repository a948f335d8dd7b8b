"""This module builds the read-only tensor that all of a model's command streams share."""

from __future__ import annotations

from ...records.placement import Purpose
from ...records.plan import FilePart
from ...target.memory import BUFFER_ALIGNMENT
from .commands import CONSTANTS, AddressRange


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % BUFFER_ALIGNMENT)


class ConstantPool:
    """A `ConstantPool` gives each constant an address, and stores equal ones once."""

    def __init__(self) -> None:
        self.contents: list[FilePart] = []
        self._ranges: dict[bytes, AddressRange] = {}
        self._size = 0

    def add(self, name: str, purpose: Purpose, data: bytes) -> AddressRange:
        if data not in self._ranges:
            length = len(padded(data))
            self._ranges[data] = AddressRange(CONSTANTS, self._size, length)
            self.contents.append(FilePart(name, purpose, length))
            self._size += length
        return self._ranges[data]

    @property
    def data(self) -> bytes:
        return b"".join(map(padded, self._ranges))
