"""This module compares records that may hold NaN, which is not equal to itself."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def nan_safe_key(value: Any) -> Hashable:
    """Return a dictionary key for a record. Equal records have equal keys, even with NaN."""
    if isinstance(value, int | float):
        return "NaN" if math.isnan(value) else value
    if isinstance(value, tuple):
        return tuple(map(nan_safe_key, value))
    if isinstance(value, Mapping):
        return frozenset(map(nan_safe_key, value.items()))
    if is_dataclass(value):
        return tuple(nan_safe_key(getattr(value, f.name)) for f in fields(value) if f.compare)
    key: Hashable = value
    return key


def nan_safe_equal(first: object, second: object) -> bool:
    return first is second or first == second or nan_safe_key(first) == nan_safe_key(second)
