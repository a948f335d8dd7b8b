"""This module reads a driver payload: which hardware it is for, and the commands in it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...support.errors import VerificationError
from .hardware import Hardware
from .registers import Registers
from .u55.hardware import U55_SIZES
from .u85.hardware import U85_SIZES

_HARDWARE: dict[int, Hardware] = {**U55_SIZES, **U85_SIZES}
_CONFIGURE, _STREAM, _PADDING = 1, 2, 5
_HAS_DATA = 1 << 14


def read_payload(payload: bytes) -> tuple[Hardware, list[int]]:
    """Return the hardware that a payload is for, and the words of its command stream."""
    words = np.frombuffer(payload, "<u4", len(payload) // 4).tolist()
    hardware, at = None, 1
    while payload.startswith(b"COP1") and at < len(words):
        action = words[at] & 0xFF
        if action == _CONFIGURE and at + 2 < len(words):
            hardware, at = _HARDWARE.get(words[at + 1]), at + 3
        elif action == _PADDING:
            at += 1
        elif action == _STREAM and hardware:
            length = words[at] >> 16 | (words[at] >> 8 & 0xFF) << 16
            if (at + 1) % 4 or at + 1 + length > len(words):
                raise VerificationError("payload", "its stream is cut short, or not aligned")
            return hardware, words[at + 1 : at + 1 + length]
        else:
            break
    raise VerificationError("payload", "it holds no stream for a known Ethos-U")


def actions(hardware: Hardware, words: list[int]) -> Iterator[tuple[str, int, Registers]]:
    """Yield each command before STOP that acts, its parameter, and the registers by then."""
    return (action[1:] for action in positioned_actions(hardware, words))


def positioned_actions(
    hardware: Hardware, words: list[int]
) -> Iterator[tuple[int, str, int, Registers]]:
    """Yield what `actions` does, each after the count of words that have been read by then."""
    registers, (starts, short, long) = Registers(), hardware.commands
    stream = enumerate(words, 1)
    for position, word in stream:
        code, parameter = word & 0x3FF, word >> 16
        if word & _HAS_DATA and code in long:
            registers[long[code]] = next(stream, (0, 0))[1] | parameter << 32
        elif word & _HAS_DATA or not (code in short or code in starts):
            raise VerificationError("command stream", f"{word:#010x} is no known command")
        elif code in short:
            registers[short[code]] = parameter
        elif starts[code] == "STOP":
            return
        else:
            yield position, starts[code], parameter, registers
    raise VerificationError("command stream", "it ends without STOP")
