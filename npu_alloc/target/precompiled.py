"""Models that are compiled already: their memory is whatever the file asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tflite_frontend.errors import damaged
from tflite_frontend.graph import Model, Operator, Tensor

from ..limits import MAX_WORKING_BYTES
from .accelerators import ACCELERATORS

_PLAN_METADATA = "OfflineMemoryAllocation"
_PLAN_HEADER_WORDS = 3
_PRODUCTS = {0: 55, 1: 65, 2: 85}
FIRST_DATA_INPUT = 4
"""An ethos-u operator reads: command stream, weights, scratch, fast scratch, then its data."""


@dataclass(frozen=True, slots=True)
class FilePlan:
    """All by tensor id."""

    offsets: Mapping[int, int]
    """Places in the arena. The runtime chooses for any tensor that has none."""
    scratch: frozenset[int]
    """The spans of the arena that command streams work in."""
    fast_scratch: frozenset[int]
    command_streams: frozenset[int]
    accelerator: str | None
    """The one that it was compiled for, if the first command stream says."""


def is_ethos_u(op: Operator) -> bool:
    return op.custom_code == "ethos-u"


def read_file_plan(model: Model) -> FilePlan | None:
    """None for a model that is not compiled. A plan in such a model is simply replaced."""
    operands: list[list[int]] = []
    for index, graph in enumerate(model.subgraphs):
        for op in filter(is_ethos_u, graph.operators):
            if len(op.inputs) < FIRST_DATA_INPUT or None in op.inputs:
                raise damaged("an ethos-u operator lacks its command stream or scratch tensors")
            operands.append([model.first_tensor_id(index) + i for i in op.present_inputs])
    if not operands:
        return None
    streams, _, scratch, fast = (
        frozenset(inputs[n] for inputs in operands) for n in range(FIRST_DATA_INPUT)
    )
    tensors = model.tensors_by_id()
    accelerator = _accelerator(tensors[operands[0][0]].data or b"")
    return FilePlan(_offsets(model, tensors), scratch, fast, streams, accelerator)


def _accelerator(payload: bytes) -> str | None:
    """The third word holds the product in its top four bits, and log2 of the MACs in its lowest."""
    word = int.from_bytes(payload[8:12], "little")
    name = f"ethos-u{_PRODUCTS.get(word >> 28)}-{1 << (word & 15)}"
    return name if payload.startswith(b"COP1") and name in ACCELERATORS else None


def _offsets(model: Model, tensors: list[Tensor]) -> dict[int, int]:
    entries = [data for name, data in model.metadata if name == _PLAN_METADATA]
    if not entries:
        raise damaged(f"the model is compiled but has no {_PLAN_METADATA} metadata")
    words = np.frombuffer(entries[-1], "<i4", len(entries[-1]) // 4).tolist()
    offsets = words[_PLAN_HEADER_WORDS:][: len(tensors)]
    if len(offsets) != len(tensors) or words[_PLAN_HEADER_WORDS - 1] != len(tensors):
        raise damaged(f"its {_PLAN_METADATA} does not list the model's {len(tensors)} tensors")
    if max(offsets) > MAX_WORKING_BYTES:
        raise damaged(f"its plan has an offset over the limit of {MAX_WORKING_BYTES:,} B")
    return {i: at for i, at in enumerate(offsets) if at >= 0 and not tensors[i].is_constant}
