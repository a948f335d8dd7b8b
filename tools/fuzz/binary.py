"""This module mutates a file's bytes: anywhere, at the fields of its tables, or in its command
streams."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from random import Random

from tflite_frontend.model.flatbuffer import LAYOUTS, Flatbuffer, Table
from tflite_frontend.model.formats import is_tosa
from tflite_frontend.tosa import schema

from .graphs import edited, integer

_HEADER_WORDS = 8
_HAS_DATA = 1 << 14


def anywhere(rng: Random, data: bytes) -> bytes:
    result = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        at, size = rng.randrange(len(result) or 1), rng.choice((1, 2, 4, 16, 200))
        way = rng.choice(["flip"] * 8 + ["noise", "zero", "copy", "drop", "cut"])
        if way == "flip" and result:
            result[at] ^= 1 << rng.randrange(8)
        elif way == "copy":
            result[at : at + size] = data[rng.randrange(len(data)) :][:size]
        elif way == "cut":
            del result[at:]
        else:
            pieces = {"noise": rng.randbytes(size), "zero": bytes(size)}
            result[at : at + size] = pieces.get(way, b"")
    return bytes(result)


def at_fields(rng: Random, data: bytes) -> bytes:
    """Change numbers, lengths, references, and the entries that say which fields a table has."""
    root = Flatbuffer(data, schema.LAYOUTS if is_tosa(data) else LAYOUTS).root()
    result, places = bytearray(data), list(_places(root))
    for at, size in rng.choices(places, k=rng.choice((1, 1, 2, 3))):
        old = int.from_bytes(data[at : at + size], "little", signed=True)
        value = integer(rng, old) % (1 << 8 * size)
        result[at : at + size] = value.to_bytes(size, "little")
    return bytes(result)


def _places(table: Table) -> Iterator[tuple[int, int]]:
    """List the places that can be changed, each with its size."""
    if table.offsets:
        vtable = table.start - table.file.number("i", table.start)
        yield vtable + 4 + 2 * (table.start // 4 % len(table.offsets)), 2
    layouts = table.file.layouts
    if table.kind == "Other":
        yield from ((table.start + at, 1 if at % 4 else 4) for at in table.offsets if at)
    for name, field in layouts[table.kind].items():
        if (place := table.place(name)) is None:
            continue
        yield place, 4 if field.is_reference else struct.calcsize(field.type)
        if field.is_list and (target := table.target(name)):
            yield target, 4
            if field.type == "i":
                yield from ((target + 4 + 4 * n, 4) for n in range(min(table.length(name, 4), 8)))
            elif field.type in layouts and field.type != "Other":
                for item in table.tables(name):
                    yield from _places(item)
        elif field.is_reference and (child := table.table(name)):
            yield from _places(child)


def in_stream(rng: Random, payload: bytes) -> bytes:
    """Whole commands change, go, come or move, and the header keeps the stream's true length."""
    words = struct.unpack(f"<{len(payload) // 4}I", payload)
    header, rest = list(words[:_HEADER_WORDS]), iter(words[_HEADER_WORDS:])
    commands: tuple[tuple[int, ...], ...] = tuple(
        (word, next(rest)) if word & _HAS_DATA else (word,) for word in rest
    )

    def changed(command: tuple[int, ...]) -> tuple[int, ...]:
        word, *data = command
        if data and rng.random() < 0.9:
            return word, integer(rng, data[0]) % (1 << 32)
        if rng.random() < 0.3:
            return word ^ 1 << rng.randrange(32), *data
        return word & 0xFFFF | integer(rng, word >> 16) % (1 << 16) << 16, *data

    for _ in range(rng.choice((1, 1, 2, 4))):
        commands = edited(rng, commands, changed, (rng.getrandbits(32),)) or commands
    body = [word for command in commands for word in command]
    header[-1] = header[-1] & 0xFFFF | len(body) % (1 << 16) << 16
    if rng.random() < 0.05:
        header[rng.randrange(_HEADER_WORDS)] ^= 1 << rng.randrange(32)
    return struct.pack(f"<{len(header) + len(body)}I", *header, *body)
