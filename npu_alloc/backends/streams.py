"""`Streams` is what a hardware family's encoder hands to a container. Neither knows the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.glue import Band

from ..records.placement import Placement
from ..records.plan import FilePart, KernelOrigin

Stretch = tuple[Pass, ...]
"""A stretch is either the passes of one command stream, or one pass of the CPU."""


@frozen
class Streams:
    payloads: Mapping[Stretch, Sequence[bytes | Band]]
    """A payload is a command stream as the driver takes it. A stretch has one, unless it asks for
    the bands of an input between them."""
    origins: Mapping[Stretch, tuple[KernelOrigin, ...]]
    constants: bytes
    constant_parts: Sequence[FilePart]


def find_stretches(body: Sequence[Pass]) -> list[Stretch]:
    """Cut a subgraph's passes into stretches, by grouping neighbours that run on the NPU."""
    groups = groupby(body, key=lambda item: item.operation.engine is Engine.NPU or item)
    return [tuple(group) for _, group in groups]


def is_npu(stretch: Stretch) -> bool:
    return stretch[0].operation.engine is Engine.NPU


def external_tensors(stretch: Stretch, placement: Placement) -> list[int]:
    """Return the application's own tensors that a stretch uses. Each is a region of the NPU's, in
    this order, after the constants, the arena and the cache."""
    tensors = (t for item in stretch if item.operation.writes for t in item.operation.tensors)
    return [tensor for tensor in dict.fromkeys(tensors) if tensor in placement.external]
