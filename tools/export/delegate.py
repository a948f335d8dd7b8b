"""This module unpacks an Ethos-U delegate from a .pte file, and runs it as the runtime would."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from npu_alloc.verify.simulator import Simulator
from tflite_frontend.model.graph import DataType, Tensor
from tflite_frontend.model.raw import RAW_RANK, RawModel, as_model

_BLOCK_HEADER = struct.Struct("<16sI12x")
_END = struct.Struct(f"<{RAW_RANK + 3}i")
"""An input or an output has its shape, the size of an element, its offset and its region."""
_TYPES = {1: DataType.INT8, 2: DataType.INT16, 4: DataType.INT32}


class Delegate:
    def __init__(self, data: bytes) -> None:
        blocks, at = {}, 0
        while at < len(data):
            name, size = _BLOCK_HEADER.unpack_from(data, at)
            at += _BLOCK_HEADER.size
            blocks[name.rstrip(b"\0").decode()] = data[at : at + size]
            at += size + -size % 16
        rows = [list(_END.iter_unpack(blocks[role][4:])) for role in ("inputs", "outputs")] + [[]]
        self._ends = [[Tensor("", row[:-3], _TYPES[row[-3]]) for row in some] for some in rows]
        scratch = int.from_bytes(blocks["scratch_size"], "little")
        offsets = [[row[-2] for row in some] for some in rows]
        # With shared SRAM the runtime has no fast scratch, and using one is a fault.
        self.raw = RawModel(blocks["cmd_data"], blocks["weight_data"], scratch, 0, offsets)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        return Simulator(as_model(self.raw, self._ends), lambda model, runs: []).invoke(inputs)
