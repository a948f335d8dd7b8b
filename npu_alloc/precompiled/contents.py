"""What a compiled file says about its memory and its accelerator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tflite_frontend.model.errors import damaged
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import read_offline_plan

from ..lowering.limits import MAX_WORKING_BYTES
from ..target.accelerators import ACCELERATORS

_PRODUCTS = {0: 55, 1: 65, 2: 85}
_FIRST_DATA_INPUT = 4
_HEADER_WORDS = 8
_HAS_DATA = 0x4000
_REGION_REGISTERS = (0x10F, 0x11F, 0x128, 0x129, 0x130, 0x131, 0x18F)
_FAST_REGION = 2


@dataclass(frozen=True, slots=True)
class Contents:
    """Tensors are named by id."""

    offsets: Mapping[int, int]
    """Places in the arena. The runtime chooses for any tensor that has none."""
    command_streams: frozenset[int]
    npu_constants: frozenset[int]
    scratch: frozenset[int]
    """The spans in which command streams work, fast scratch included."""
    fast_bytes: int | None
    """None unless the fast scratch is a memory of its own."""
    accelerator: str | None
    """None if the first command stream does not say."""


NO_CONTENTS = Contents({}, frozenset(), frozenset(), frozenset(), None, None)
"""For a file that has no NPU operator."""


def read_contents(model: Model) -> Contents | None:
    """None for a model that is not compiled. A plan in such a model is simply replaced."""
    operands: list[list[int]] = []
    for index, graph in enumerate(model.subgraphs):
        for op in (op for op in graph.operators if op.is_ethos_u):
            if len(op.inputs) < _FIRST_DATA_INPUT or None in op.inputs:
                raise damaged("an ethos-u operator lacks its command stream or scratch tensors")
            operands.append([model.first_tensor_id(index) + i for i in op.present_inputs])
    if not operands:
        return None
    tensors, plan = model.tensors_by_id(), read_offline_plan(model)
    if plan is None:
        raise damaged("the model is compiled but has no OfflineMemoryAllocation metadata")
    if max(plan) > MAX_WORKING_BYTES:
        raise damaged(f"its plan has an offset over the limit of {MAX_WORKING_BYTES:,} B")
    # With one SRAM, Vela names the scratch tensor twice, or used to write an unused twin of it.
    fast_sizes = [
        tensors[fast].size_bytes
        for stream, _, scratch, fast, *_ in operands
        if fast != scratch
        if tensors[fast].size_bytes != tensors[scratch].size_bytes
        or _uses_fast_region(tensors[stream].data or b"")
    ]
    streams, constants, scratches, fasts = (
        frozenset(inputs[n] for inputs in operands) for n in range(_FIRST_DATA_INPUT)
    )
    return Contents(
        {
            tensor: offset
            for tensor, offset in enumerate(plan)
            if offset >= 0 and tensors[tensor].size_bytes and not tensors[tensor].is_constant
        },
        streams,
        constants,
        scratches | fasts,
        max(fast_sizes, default=None),
        _accelerator(tensors[operands[0][0]].data or b""),
    )


def _accelerator(payload: bytes) -> str | None:
    """The third word holds the product in its top four bits, and log2 of the MACs in its lowest."""
    word = int.from_bytes(payload[8:12], "little")
    name = f"ethos-u{_PRODUCTS.get(word >> 28)}-{1 << (word & 15)}"
    return name if payload.startswith(b"COP1") and name in ACCELERATORS else None


def _uses_fast_region(payload: bytes) -> bool:
    words = iter(np.frombuffer(payload, "<u4", len(payload) // 4)[_HEADER_WORDS:].tolist())
    for word in words:
        if word & _HAS_DATA:
            next(words, None)
        elif word & 0xFFFF in _REGION_REGISTERS and word >> 16 == _FAST_REGION:
            return True
    return False
