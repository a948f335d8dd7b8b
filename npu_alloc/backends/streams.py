"""`Streams` is what a hardware family's encoder hands to a container. Neither knows the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass

from ..records.plan import FilePart, KernelOrigin

Stretch = tuple[Pass, ...]
"""A stretch is either the passes of one command stream, or one pass of the CPU."""


@dataclass(frozen=True, slots=True)
class Streams:
    payloads: Mapping[Stretch, bytes]
    """Each payload is a command stream as the driver takes it."""
    origins: Mapping[Stretch, tuple[KernelOrigin, ...]]
    constants: bytes
    constant_parts: Sequence[FilePart]


def find_stretches(body: Sequence[Pass]) -> list[Stretch]:
    """Cut a subgraph's passes into stretches, by grouping neighbours that run on the NPU."""
    groups = groupby(body, key=lambda item: item.operation.engine is Engine.NPU or item)
    return [tuple(group) for _, group in groups]


def is_npu(stretch: Stretch) -> bool:
    return stretch[0].operation.engine is Engine.NPU
