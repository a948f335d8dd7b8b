"""This module reads what a compiled file says about its memory and its accelerator."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tflite_frontend.model.errors import damaged
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.glue import payloads_of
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


@frozen
class Contents:
    """A `Contents` lists the tensors of a compiled file by their ids and their roles."""

    offsets: Mapping[int, int]
    """Offsets are in the arena. The runtime places any tensor that has none."""
    command_streams: frozenset[int]
    npu_constants: frozenset[int]
    scratch: frozenset[int]
    """Command streams work inside these tensors, which include the fast scratch."""
    fast_bytes: int | None
    """The size is None unless the fast scratch is a memory of its own."""
    accelerator: str | None
    """The name is None if the first command stream does not give it."""


NO_CONTENTS = Contents({}, frozenset(), frozenset(), frozenset(), None, None)
"""These are the contents of a file that has no NPU operator."""


def read_contents(model: Model) -> Contents | None:
    """Return the contents, or None for an uncompiled model, whose plan is simply replaced."""
    operands: list[list[int]] = []
    payloads: list[list[bytes]] = []
    for index, graph in enumerate(model.subgraphs):
        for op in (op for op in graph.operators if op.runs_streams):
            if len(op.inputs) < _FIRST_DATA_INPUT or None in op.inputs:
                raise damaged("an ethos-u operator lacks its command stream or scratch tensors")
            operands.append([model.first_tensor_id(index) + i for i in op.present_inputs])
            payloads.append(payloads_of(op, graph) or [b""])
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
        for some, (_, _, scratch, fast, *_) in zip(payloads, operands, strict=True)
        if fast != scratch
        if tensors[fast].size_bytes != tensors[scratch].size_bytes
        or any(map(_uses_fast_region, some))
    ]
    streams, constants, scratches, fasts = (
        frozenset(inputs[n] for inputs in operands) for n in range(_FIRST_DATA_INPUT)
    )
    fast_bytes = max(fast_sizes, default=None)
    accelerator = _accelerator(payloads[0][0])
    return Contents(
        offsets_of(model), streams, constants, scratches | fasts, fast_bytes, accelerator
    )


def offsets_of(model: Model) -> dict[int, int]:
    """Return the offsets that a file's offline plan gives its tensors, if it has one."""
    tensors = model.tensors_by_id()
    return {
        tensor: offset
        for tensor, offset in enumerate(read_offline_plan(model) or ())
        if offset >= 0 and tensors[tensor].size_bytes and not tensors[tensor].is_constant
    }


def _accelerator(payload: bytes) -> str | None:
    """Return the name of the accelerator that a stream's header gives, if it is a known one."""
    # The third word holds the product in its top four bits, and log2 of the MACs in its lowest.
    word = int.from_bytes(payload[8:12], "little")
    name = f"ethos-u{_PRODUCTS.get(word >> 28)}-{1 << (word & 15)}"
    return name if payload.startswith(b"COP1") and name in ACCELERATORS else None


def _uses_fast_region(payload: bytes) -> bool:
    """Return whether a stream points any region register at the fast scratch."""
    words = iter(np.frombuffer(payload, "<u4", len(payload) // 4)[_HEADER_WORDS:].tolist())
    for word in words:
        if word & _HAS_DATA:
            next(words, None)
        elif word & 0xFFFF in _REGION_REGISTERS and word >> 16 == _FAST_REGION:
            return True
    return False
