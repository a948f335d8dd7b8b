"""This module checks a statement's values, which TOML or a caller may give in any type."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, TypeVar

from ..support.errors import InputError, match_choice, with_location
from ..support.sizes import parse_size

T = TypeVar("T")
Reader = Callable[[Any], object]

_OFFSET_LIMIT = 1 << 28
"""Offsets stay below this limit. A larger number is surely an address."""
_FRAMES_TO_THE_CALLER = 3  # The frames are this module's, __post_init__ and __init__.


def normalise_fields(statement: Any, readers: Mapping[str, Reader]) -> None:
    """Pass a frozen record's fields through their readers, and default its origin to the caller."""
    if not statement.origin:
        frame = inspect.currentframe()
        for _ in range(_FRAMES_TO_THE_CALLER):
            frame = frame and frame.f_back
        origin = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "the constraints"
        object.__setattr__(statement, "origin", origin)
    for key, read in readers.items():
        if (value := getattr(statement, key)) is not None:
            with with_location(f"{statement.origin}: {key}"):
                object.__setattr__(statement, key, read(value))


def text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{value!r} is not text. Write it in quotes.")
    return value


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{value!r} is neither true nor false. Write one of those, unquoted.")
    return value


def whole_number(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{value!r} is not a whole number. Write it like 1, unquoted.")
    return int(value)


def offset(value: Any) -> int:
    if (size := parse_size(value)) >= _OFFSET_LIMIT:
        raise InputError(
            f"{size:#x} is beyond the limit of {_OFFSET_LIMIT >> 20} MiB. Count from the start "
            "of the memory, not from address 0."
        )
    return size


def distance(value: object) -> int:
    spelt = str(value).strip()
    return -offset(spelt[1:]) if spelt.startswith("-") else offset(value)


def one_of(choices: Iterable[str], what: str) -> Callable[[object], str]:
    return lambda value: match_choice(text(value), choices, what)


def several(read: Callable[[Any], T]) -> Callable[[object], tuple[T, ...]]:
    """Return a reader of a list of values. A single value stands for a list of one."""

    def read_all(value: Any) -> tuple[T, ...]:
        is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        values = tuple(map(read, value if is_list else [value]))
        if not values:
            raise InputError("the list is empty. Fill it, or leave the key out.")
        return values

    return read_all


def ranges(value: object) -> tuple[tuple[int, int], ...]:
    form = 'Write it like [[0, 256], ["60K", "64K"]]: the start and the end of each range.'
    if not isinstance(value, list | tuple):
        raise InputError(f"{value!r} is not a list. {form}")
    pairs = []
    for pair in value:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"{pair!r} is not a range. {form}")
        pairs.append((offset(pair[0]), offset(pair[1])))
        if pairs[-1][0] >= pairs[-1][1]:
            raise InputError(f"{list(pair)} does not end after it starts. {form}")
    return tuple(pairs)
