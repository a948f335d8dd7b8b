"""`Rng` makes random choices that are the same on every machine and in every version of Python."""

from __future__ import annotations

from collections.abc import Sequence


class Rng:
    def __init__(self) -> None:
        import random  # Most searches end before they need it.

        self.random = random.Random(0).random  # No other method is promised to keep its stream.

    def pick(self, choices: Sequence[int]) -> int:
        return choices[int(self.random() * len(choices))]
