"""This module rounds byte counts, and reads them as people write them."""

from __future__ import annotations

import re

from .errors import InputError

_SIZE = re.compile(r"(?:(0x[0-9a-f]{1,16})|(\d{1,20}(?:\.\d{1,9})?)\s*(?:([kmg])(?:i?b)?|b)?)")
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def least(*sizes: int | None) -> int | None:
    """Return the smallest of the limits. None stands for no limit."""
    return min((size for size in sizes if size is not None), default=None)


def parse_size(size: int | str) -> int:
    """Read 262144, 0x40000, 256KiB or 256K. As in Vela, KB too means 1,024 bytes."""
    if match := _SIZE.fullmatch(str(size).strip().lower()):
        hexadecimal, number, unit = match.groups()
        if hexadecimal:
            return int(hexadecimal, 16)
        if unit or "." not in number:
            places = len(number.partition(".")[2])
            return int(number.replace(".", "")) * _UNITS[unit] // int(10**places)
    raise InputError(f"{size!r} is not a size. Write it like 262144, 0x40000, 256KiB or 256K.")
