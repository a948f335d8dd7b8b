"""This module has the base of the enumerations that searches use as keys."""

from __future__ import annotations

from enum import Enum


class KeyEnum(Enum):
    """Its members are hashed by identity, which takes no call into Python as `Enum`'s hash does."""

    __hash__ = object.__hash__
