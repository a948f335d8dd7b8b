"""This module reads and writes the metadata that tells TFLite Micro where each tensor lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .errors import damaged
from .graph import Model

_NAME = "OfflineMemoryAllocation"
_HEADER_WORDS = 3  # The header has a version, and the numbers of subgraphs and of tensors.


def read_offline_plan(model: Model) -> list[int] | None:
    """Return each tensor's offset in the arena, by id. The runtime places those that have -1."""
    data = dict(model.metadata).get(_NAME)  # The last entry wins.
    if data is None:
        return None
    count = sum(len(graph.tensors) for graph in model.subgraphs)
    words: list[int] = np.frombuffer(data, "<i4", len(data) // 4).tolist()
    if len(words) < _HEADER_WORDS + count or words[_HEADER_WORDS - 1] != count:
        raise damaged(f"its {_NAME} does not list the model's {count} tensors")
    return words[_HEADER_WORDS:][:count]


def without_offline_plan(model: Model) -> Model:
    return replace(model, metadata=tuple(entry for entry in model.metadata if entry[0] != _NAME))


def with_offline_plan(model: Model, offsets: Sequence[int]) -> Model:
    """Return the model with this plan in place of any that it had."""
    words = np.array([0, len(model.subgraphs), len(offsets), *offsets], "<i4")
    others = without_offline_plan(model).metadata
    return replace(model, metadata=(*others, (_NAME, words.tobytes())))
