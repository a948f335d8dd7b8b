"""This module words the remedy for an optional library that is missing."""

from __future__ import annotations

import sys

# These are the newest Pythons that each extra is published for, as in pyproject.toml.
_NEWEST = {"verify": (3, 14), "exact": (3, 14)}


def how_to_install(extra: str) -> str:
    major, minor = newest = _NEWEST.get(extra, sys.version_info[:2])
    python = f" and with Python {major}.{minor} or older" if sys.version_info[:2] > newest else ""
    return f'In a checkout of npu-alloc{python}, run: pip install ".[{extra}]"'
