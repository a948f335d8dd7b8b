"""Blocks are priced all at once, as a grid. These helpers take arrays as well as plain numbers, on
which NumPy is slow."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

Grid = tuple[tuple[Any, ...], Any]
"""A `Grid` has arrays of block heights, widths and depths that broadcast together, and a mask of
the blocks that are legal."""


def grid_of(heights: list[int], widths: list[int], depths: list[int]) -> tuple[Any, ...]:
    return np.array(heights)[:, None, None], np.array(widths)[:, None], np.array(depths)


def even_cuts(size: int, step: int, most: int) -> list[int]:
    """Return, for each number of blocks along an axis, the smallest block size that gives it."""
    smallest = {-(-size // length): length for length in range(most // step * step, 0, -step)}
    return sorted(smallest.values())


def larger(a: Any, b: Any) -> Any:
    return np.maximum(a, b) if type(a) is ndarray or type(b) is ndarray else b if b > a else a


def smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if type(a) is ndarray or type(b) is ndarray else b if b < a else a


def either(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b) if type(condition) is ndarray else a if condition else b
