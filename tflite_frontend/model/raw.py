"""This module reads and writes a raw file: one command stream and its constants, in Vela's .npz.

Its runtime gives the stream three regions: the constants, a scratch, and any fast scratch. It
copies each input to its offset in the scratch, runs the stream, and copies each output out.
"""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .errors import ModelError
from .frozen import frozen
from .graph import NPU_OPTIONS, DataType, Model, Operator, Subgraph, Tensor
from .offline_plan import with_offline_plan

RAW_RANK = 6
"""Each shape has this many dimensions, with ones in front."""
_CONSTANTS, _SCRATCH, _FAST = range(3)
_ROLES = ("input", "output", "variable")


@frozen
class RawModel:
    commands: bytes
    constants: bytes
    scratch_bytes: int
    fast_bytes: int
    offsets: Sequence[Sequence[int]]
    """These are the offsets in the scratch of the inputs, of the outputs and of the variables."""


Ends = Sequence[Sequence[Tensor]]
"""`Ends` are a model's inputs, its outputs and its variables."""


def write_raw(raw: RawModel, ends: Ends) -> bytes:
    arrays: dict[str, Any] = {
        # As in Vela's files, these are strings of no dimensions.
        "cmd_data": np.array(raw.commands),
        "weight_data": np.array(raw.constants),
    }
    numbers: dict[str, Any] = {"weight_region": _CONSTANTS}
    for name, size, region in (
        ("scratch", raw.scratch_bytes, _SCRATCH),
        ("scratch_fast", raw.fast_bytes, _FAST if raw.fast_bytes else 0),
    ):
        numbers |= {f"{name}_shape": [size], f"{name}_region": region, f"{name}_size": size}
    for role, tensors, offsets in zip(_ROLES, ends, raw.offsets, strict=True):
        numbers |= {
            f"{role}_shape": [[1] * (RAW_RANK - len(t.shape)) + list(t.shape) for t in tensors],
            f"{role}_elem_size": [tensor.dtype.bits // 8 for tensor in tensors],
            f"{role}_region": [_SCRATCH] * len(tensors),
            f"{role}_offset": offsets,
        }
        arrays[f"{role}_quantization"] = np.array(list(map(_quantization, tensors)))
    arrays |= {key: np.array(value, np.int64) for key, value in numbers.items()}
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _quantization(tensor: Tensor) -> dict[str, Any]:
    stated = tensor.quantization
    scales, zero_points = (stated.scales, stated.zero_points) if stated else ((), ())
    kind = "none" if not scales else "per_tensor" if len(scales) == 1 else "per_channel"
    values = np.array(scales, np.float32), np.array(zero_points, np.int32)
    return {"quant_type": kind, "scale": values[0], "zero_point": values[1]}


def read_raw(data: bytes, ends: Ends) -> RawModel:
    """Read a file that has just been written. As the runtime does, check its tensors' counts and
    sizes of elements. Its quantisations are pickles, and are never loaded."""
    with np.load(io.BytesIO(data)) as file:
        for role, tensors in zip(_ROLES, ends, strict=True):
            counts = map(math.prod, file[f"{role}_shape"].tolist())
            stated = list(zip(counts, file[f"{role}_elem_size"].tolist(), strict=True))
            if stated != [(tensor.elements, tensor.dtype.bits // 8) for tensor in tensors]:
                raise ModelError(f"the raw file has other {role}s than its model. Write it again.")
        offsets = [file[f"{role}_offset"].tolist() for role in _ROLES]
        sizes = (int(file[f"{name}_shape"][0]) for name in ("scratch", "scratch_fast"))
        streams = file["cmd_data"].tobytes(), file["weight_data"].tobytes()
        return RawModel(streams[0], streams[1], next(sizes), next(sizes), offsets)


def as_model(raw: RawModel, ends: Ends) -> Model:
    """Return the model of one ethos-u operator that does what a raw file's runtime does. Its fast
    scratch is a tensor of its own even if it is empty, as the runtime then has no such region."""
    tensors = [
        Tensor("command stream", (len(raw.commands),), DataType.UINT8, data=raw.commands),
        Tensor("read_only", (len(raw.constants),), DataType.UINT8, data=raw.constants),
        Tensor("scratch", (raw.scratch_bytes,), DataType.UINT8),
        Tensor("scratch_fast", (raw.fast_bytes,), DataType.UINT8),
    ]
    offsets, indices = [-1, -1, 0, -1], []
    for role, some, places in zip(_ROLES, ends, raw.offsets, strict=True):
        indices.append(tuple(range(len(tensors), len(tensors) + len(some))))
        tensors += (replace(tensor, is_variable=role == "variable") for tensor in some)
        offsets += places
    inputs, outputs, variables = indices
    operands = *range(4), *inputs, *variables
    op = Operator("CUSTOM", operands, outputs, custom_code="ethos-u", custom_options=NPU_OPTIONS)
    graph = Subgraph("main", tuple(tensors), (op,), inputs, outputs)
    return with_offline_plan(Model((graph,)), offsets)
