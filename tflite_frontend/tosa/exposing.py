"""This module gives a .tosa file more outputs, and leaves every other byte of it as it is."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from .reader import main_block


def output_names(data: bytes) -> list[str]:
    return main_block(data).texts("Outputs")


def with_outputs(data: bytes, names: Sequence[str]) -> bytes:
    """Append a list of those tensors' names, and point the graph's outputs at it."""
    place = main_block(data).place("Outputs")
    assert place is not None
    file = bytearray(data + bytes(-len(data) % 4))
    struct.pack_into("<I", file, place, len(file) - place)
    first = len(file) + 4
    file += struct.pack("<I", len(names)) + bytes(4 * len(names))
    for slot, name in zip(range(first, len(file), 4), names, strict=True):
        struct.pack_into("<I", file, slot, len(file) - slot)
        text = name.encode("utf-8", "surrogateescape")
        file += struct.pack("<I", len(text)) + text + bytes(4 - len(text) % 4)
    return bytes(file)
