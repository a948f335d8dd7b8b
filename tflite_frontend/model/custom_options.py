"""This module reads the options of custom operators that keep theirs in a flexbuffer map."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType


@lru_cache(maxsize=256)
def integer_options(data: bytes) -> Mapping[str, int]:
    """Return the map's entries that are whole numbers. Bytes in any other format have none."""
    from flatbuffers import flexbuffers  # Few models need it.

    try:
        entries = flexbuffers.GetRoot(data).AsMap
        keys, values = entries.Keys, entries.Values
        count = min(len(values), len(data))
        options = {keys[n].AsKey: values[n].AsInt for n in range(count) if values[n].IsInt}
    except (struct.error, LookupError, TypeError, ValueError, OverflowError):
        options = {}
    return MappingProxyType(options)
