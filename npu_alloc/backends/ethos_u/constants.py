"""The read-only tensor that all of a model's command streams share."""

from __future__ import annotations

from ...records.placement import Purpose
from ...records.plan import Stored
from ...target.memory import BUFFER_ALIGNMENT
from .commands import CONSTANTS, Span


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % BUFFER_ALIGNMENT)


class ConstantPool:
    """Equal constants are stored once."""

    def __init__(self) -> None:
        self.contents: list[Stored] = []
        self._spans: dict[bytes, Span] = {}
        self._size = 0

    def add(self, name: str, purpose: Purpose, data: bytes) -> Span:
        if data not in self._spans:
            length = len(padded(data))
            self._spans[data] = Span(CONSTANTS, self._size, length)
            self.contents.append(Stored(name, purpose, length))
            self._size += length
        return self._spans[data]

    @property
    def data(self) -> bytes:
        return b"".join(map(padded, self._spans))
