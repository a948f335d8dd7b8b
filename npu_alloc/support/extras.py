"""The remedy for an optional library that is missing."""

from __future__ import annotations

import sys

# The newest Python that an extra's libraries are published for, as in pyproject.toml.
_NEWEST = {"verify": (3, 14), "exact": (3, 14)}


def how_to_install(extra: str) -> str:
    newest = _NEWEST.get(extra, sys.version_info[:2])
    where = f" and with Python {newest[0]}.{newest[1]} or older" * (sys.version_info[:2] > newest)
    return f'In a checkout of npu-alloc{where}, run: pip install ".[{extra}]"'
