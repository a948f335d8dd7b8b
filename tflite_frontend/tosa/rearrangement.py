"""This module does the algebra of transposes and reshapes, which only put elements in an order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from ..model.graph import Shape

Rearrangement = tuple[tuple[int, int], ...]
"""A `Rearrangement` lists the axes of a result, outermost first, each as its size and its stride in
the source. No axis has size 1, and no two could be joined, so equal orders give equal lists. A
reshape changes no order, and is the empty list."""
Route = tuple[Rearrangement, ...]
"""A `Route` is rearrangements in a row, each of which takes a copy."""
MOVES = ("RESHAPE", "TRANSPOSE", "IDENTITY")
"""These operators only put elements in an order."""


def permutation(shape: Shape, order: Sequence[int]) -> Rearrangement:
    return _reduced((shape[axis], math.prod(shape[axis + 1 :])) for axis in order)


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def as_transpose(axes: Rearrangement) -> tuple[Shape, Shape]:
    """Return the shape in which to see the source, and the order in which to take those axes."""
    by_stride = sorted(range(len(axes)), key=lambda n: -axes[n][1])
    return tuple(axes[n][0] for n in by_stride), inverse(by_stride)


def followed(route: Route, *steps: Rearrangement) -> Route:
    """Return a route with more steps. Neighbours become one copy where they can, or none."""
    for step in steps:
        while step and route and (both := _composed(route[-1], step)) is not None:
            route, step = route[:-1], both
        route += (step,) * bool(step)
    return route


def within_channels(axes: Rearrangement, channels: int) -> list[int] | None:
    """Return the place in its own pixel from which each channel comes, if none leaves its pixel."""
    size, stride = axes[0] if axes else (1, 1)
    is_outermost = size * stride == math.prod(size for size, _ in axes)
    if is_outermost and channels % stride == 0 and size % (channels // stride) == 0:
        axes = (channels // stride, stride), *axes[1:]
    if math.prod(size for size, _ in axes) != channels:
        return None
    places = [0]
    for size, stride in axes:
        places = [place + n * stride for place in places for n in range(size)]
    return places


def _reduced(axes: Iterable[tuple[int, int]]) -> Rearrangement:
    joined: list[tuple[int, int]] = []
    for size, stride in axes:
        if size > 1:
            outer = joined.pop()[0] if joined and joined[-1][1] == size * stride else 1
            joined.append((outer * size, stride))
    return tuple(joined) if len(joined) > 1 else ()


@lru_cache(maxsize=4096)
def _composed(first: Rearrangement, second: Rearrangement) -> Rearrangement | None:
    """Return the two as one. That needs axes of the tensor between that both can be made of."""
    between, step = {}, 1  # Each axis of the first has a stride in the tensor between.
    for size, stride in reversed(first):
        between[step], step = stride, step * size
    cuts = sorted({*between, *(stride for _, stride in second), step})
    if any(high % low for low, high in pairwise(cuts)):
        return None
    pieces = {}
    for low, high in pairwise(cuts):
        start = max(cut for cut in between if cut <= low)
        pieces[low] = high // low, low // start * between[start]
    return _reduced(
        pieces[low]
        for size, stride in second
        for low in reversed(pieces)
        if stride <= low < size * stride
    )
