"""Compares records that may hold NaN, which a file can and which is not equal to itself."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def key_of(value: Any) -> Hashable:
    """Stands for a record in a dictionary. Unlike the record, it is equal even if it holds NaN."""
    if isinstance(value, int | float):
        return "NaN" if math.isnan(value) else value
    if isinstance(value, tuple):
        return tuple(map(key_of, value))
    if isinstance(value, Mapping):
        return frozenset(map(key_of, value.items()))
    if is_dataclass(value):
        return tuple(key_of(getattr(value, field.name)) for field in fields(value) if field.compare)
    key: Hashable = value
    return key


def same(first: object, second: object) -> bool:
    return first is second or first == second or key_of(first) == key_of(second)
