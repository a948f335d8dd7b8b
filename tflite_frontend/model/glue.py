"""This module defines the two custom operators whose kernels are in the generated C file.

A firmware without those kernels fails as it allocates its tensors, so it can never run such a model
on bytes that nothing has filled. Their options are little-endian words, the first of which is
`FORMAT`.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .errors import damaged
from .graph import BANDS, Model, Operator, Subgraph

BUFFERS = "npu-alloc-buffers"
"""This operator points tensors at the application's own buffers. It has a pair of words for each:
the tensor's index and the buffer's number."""
FORMAT = 1
RUN, FILL = range(2)
"""A `BANDS` operator has the operands of an ethos-u operator, but several streams in the first. Its
second word is the bytes in a row. Four words follow for each action: `RUN` with a stream's offset
and size, or `FILL` with a `Band`."""
_STREAM_ALIGNMENT = 32


class Band(NamedTuple):
    """A `Band` asks the application for some rows, at an offset in the arena."""

    offset: int
    first_row: int
    rows: int


def pack_bands(actions: Sequence[bytes | Band], row_bytes: int) -> tuple[bytes, bytes]:
    """Return the streams end to end, and the options of the operator that runs them."""
    streams, offsets, words = bytearray(), dict[bytes, int](), [FORMAT, row_bytes]
    for action in actions:
        if isinstance(action, Band):
            words += FILL, *action
            continue
        if action not in offsets:
            offsets[action] = len(streams)
            streams += action + bytes(-len(action) % _STREAM_ALIGNMENT)
        words += RUN, offsets[action], len(action), 0
    return bytes(streams), struct.pack(f"<{len(words)}I", *words)


def actions_of(op: Operator, graph: Subgraph) -> list[bytes | Band]:
    """Return what an operator that runs streams does, in order."""
    streams = graph.tensors[op.present_inputs[0]].data or b""
    if op.custom_code != BANDS:
        return [streams]
    return [
        Band(offset, count, rows) if kind == FILL else streams[offset : offset + count]
        for kind, offset, count, rows in _entries(op, 2, 4)
    ]


def payloads_of(op: Operator, graph: Subgraph) -> list[bytes]:
    return [action for action in actions_of(op, graph) if isinstance(action, bytes)]


def row_bytes_of(op: Operator) -> int:
    return int.from_bytes(op.custom_options[4:8], "little")


def buffers_operator(numbers: Mapping[int, int], outputs: Sequence[int]) -> Operator:
    """Return the operator that gives each tensor, by its index, the buffer of that number."""
    words = [FORMAT, *(word for pair in numbers.items() for word in pair)]
    options = struct.pack(f"<{len(words)}I", *words)
    return Operator("CUSTOM", (), tuple(outputs), custom_code=BUFFERS, custom_options=options)


def buffer_numbers(model: Model) -> dict[int, int]:
    """Map each tensor of the main subgraph that lies in an application's buffer to its number."""
    operators = (op for op in model.subgraphs[0].operators[:1] if op.custom_code == BUFFERS)
    return {index: number for op in operators for index, number in _entries(op, 1, 2)}


def _entries(op: Operator, header_words: int, words: int) -> list[tuple[int, ...]]:
    data, start = op.custom_options, 4 * header_words
    if (
        data[:4] != struct.pack("<I", FORMAT)
        or len(data) < start
        or len(data[start:]) % (4 * words)
    ):
        raise damaged(f"the options of {op.label} are of no format that this release knows")
    return list(struct.iter_unpack(f"<{words}I", data[start:]))
