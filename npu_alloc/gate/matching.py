"""This module pairs the layers of two versions of a model, by their structure.

Both lists are in an order that follows the graph. They are aligned as two texts would be, for the
greatest likeness in all. Only layers of one kind can pair, and shapes count for more than names,
because a converter that numbers its layers gives an old name to a new layer.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..records.layer import Layer

Pair = tuple[Layer | None, Layer | None]

_MOST_CELLS = 1 << 24  # Beyond this, both lists are halved. That can misplace a few pairs.
_LIKENESSES: tuple[tuple[int, Callable[[Layer], Hashable]], ...] = (
    (4, lambda layer: layer.kind),
    (2, lambda layer: layer.output),
    (2, lambda layer: layer.output.rpartition("x")[0].partition(" ")[2]),  # All but the channels.
    (1, lambda layer: layer.constants),
    (1, lambda layer: layer.name),
)


def matched(old: Sequence[Layer], new: Sequence[Layer]) -> list[Pair]:
    """List every layer of both models in order, each with its counterpart or with None."""
    if len(old) * len(new) > _MOST_CELLS:
        a, b = len(old) // 2, len(new) // 2
        return matched(old[:a], new[:b]) + matched(old[a:], new[b:])
    best = np.zeros((len(old) + 1, len(new) + 1), np.int32)
    for row, likeness in enumerate(_likenesses(old, new)):
        reached = np.maximum(best[row, 1:], best[row, :-1] + likeness)
        best[row + 1, 1:] = np.maximum.accumulate(reached)
    pairs: list[Pair] = []
    row, column = len(old), len(new)
    while row or column:
        drops_new = column > 0 and best[row, column] == best[row, column - 1]
        drops_old = not drops_new and row > 0 and best[row, column] == best[row - 1, column]
        pairs.append((None if drops_new else old[row - 1], None if drops_old else new[column - 1]))
        row, column = row - (not drops_new), column - (not drops_old)
    return pairs[::-1]


def _likenesses(old: Sequence[Layer], new: Sequence[Layer]) -> Iterator[NDArray[np.int32]]:
    """Yield, for each old layer, how like it each new one is. Another kind scores 0."""
    numbers: dict[Hashable, int] = {}

    def coded(layer: Layer) -> list[int]:
        return [numbers.setdefault(key(layer), len(numbers)) for _, key in _LIKENESSES]

    codes = np.array([coded(layer) for layer in new], np.int32).reshape(-1, len(_LIKENESSES))
    weights = np.array([weight for weight, _ in _LIKENESSES], np.int32)
    for layer in old:
        is_equal = codes == coded(layer)
        yield (is_equal @ weights) * is_equal[:, 0]
