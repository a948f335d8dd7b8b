"""This module lists the sizes of the U85, and decodes its kernels and transfers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import VerificationError
from .. import kernels
from ..hardware import TABLE_BYTES, Commands, DecodedTransfer, Fetched, Hardware
from ..kernels import (
    DecodedKernel,
    DecodedTable,
    InnerOperand,
    Operand,
    Sampling,
    Shape,
    WindowAxis,
)
from ..registers import ACTIONS, LONG_REGISTERS, SHORT_REGISTERS, Registers, numbered
from . import arithmetic, weights
from .blocks import RESIZES, Geometry

_MODES = {
    "CONV": numbered({0: "conv product"}),
    "DEPTHWISE": {0: "depthwise"},
    "POOL": dict(
        enumerate(
            [
                *("max pool", "average pool", "sum over depth", "sum pool", "no pool", "min pool"),
                *("place in row", "place in column"),
            ]
        )
    ),
    "ELEMENTWISE": {
        **numbered({0: "mul add sub min max", 6: "abs clz shr shl lsr div", 33: "and or xor not"}),
        **{5: "leaky relu", 16: "==", 17: "!=", 18: ">=", 19: ">", 42: "and not"},
    },
    "RESIZE": {0: "bilinear", 2: "nearest"},
}
_SHORT = numbered(
    {
        0x108: "IFM_BROADCAST",
        0x12A: "RESIZE_X_SCALE RESIZE_Y_SCALE RESIZE_X_OFFSET RESIZE_Y_OFFSET WEIGHT_FORMAT",
        0x132: "DMA_SIZE0 DMA_SIZE1 DMA_IDX_REGION",
    }
)
_LONG = numbered(
    {
        0x25: "IFM_SCALE IFM2_SCALE OP_SCALAR",
        0x33: "DMA_SRC_STRIDE0 DMA_SRC_STRIDE1 DMA_DST_STRIDE0 DMA_DST_STRIDE1",
        0x37: "DMA_IDX DMA_IDX_MAX DMA_IDX_SKIP1",
        0x92: "WEIGHT2_BASE WEIGHT2_LENGTH WEIGHT3_BASE WEIGHT3_LENGTH RESIZE_X_STEP RESIZE_Y_STEP",
    }
)
_TILES, _CHAINED, _NOWHERE = 0, 2, 3
_STEP_FIELDS = (32, 4), (0, 11), (36, 11), (16, 11)
_ORDERS = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
# Each kind of table has the type of its entries, and their number.
_TABLES = {1: ("u1", 256), 4: ("i1", 256), 5: ("<i2", 256), 7: ("<i4", 256)}
_TABLES |= dict.fromkeys((8, 9, 10, 11), ("<i2", 1024))


class U85(Hardware):
    commands = Commands(ACTIONS | {7: "RESIZE"}, SHORT_REGISTERS | _SHORT, LONG_REGISTERS | _LONG)
    transfers_in_flight, own_bytes, kernels_reach_tables = 4, TABLE_BYTES, False

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry

    def read_kernel(self, action: str, mode: int, live: Registers) -> DecodedKernel:
        registers, is_elementwise = Registers(live), action == "ELEMENTWISE"
        if not (kind := _MODES[action].get(mode)):
            raise VerificationError("command stream", f"{action} has no mode {mode}")
        output, rows, columns = _output(registers), WindowAxis(), WindowAxis()
        if action == "RESIZE":
            height, width = (registers.count(f"KERNEL_{n}") for n in ("HEIGHT", "WIDTH"))
            shape = height, width, output.shape[2]
        else:
            rows, columns, shape = kernels.read_window(kind, registers, is_elementwise)
        inputs = _inputs(registers, kind, is_elementwise, shape, output.shape)
        microblock = self._geometry.microblock(registers)
        kernel = DecodedKernel(
            *(kind, is_elementwise, inputs, output, rows, columns, registers["UPSCALE"]),
            block=kernels.read_sizes(registers, "BLOCK"),
            microblock=microblock,
            depth_at_once=self._geometry.depth_at_once(kind, registers, microblock),
            registers=registers,
            table=_table(registers),
        )
        if action == "RESIZE":
            kernel = replace(kernel, sampling=tuple(_samplings(kernel)))
        if kind in ("conv", "depthwise"):
            count = 1 if registers.bits("WEIGHT_FORMAT", 0) else self._geometry.streams
            kernel = replace(kernel, weights=kernels.read_streams(registers, "WEIGHT", count))
        if not (registers.bits("OFM_PRECISION", 8) or registers.bits("ACC_FORMAT", 6)):
            kernel = replace(kernel, scales=kernels.read_streams(registers, "SCALE", 1))
        self._geometry.check_block(kernel)
        return kernel

    def check_buffers(self, kernel: DecodedKernel) -> None:
        self._geometry.check_buffers(kernel)

    def read_transfer(self, registers: Registers) -> DecodedTransfer:
        dimensions, ends = registers.bits("DMA_SRC_REGION", 9, 2), ("DMA_SRC", "DMA_DST")
        indexed = next((end for end in ends if registers.bits(f"{end}_REGION", 11)), None)
        source, destination = (
            (
                registers.signed(f"{end}_STRIDE1", 40) if dimensions == 2 else 0,
                registers.signed(f"{end}_STRIDE0", 40) if dimensions or end == indexed else 0,
            )
            for end in ends
        )
        outer, inner = (registers[f"DMA_SIZE{n}"] if dimensions > n else 1 for n in (1, 0))
        if not (length := registers["DMA_LENGTH"]) * outer * inner:
            raise VerificationError("command stream", "it moves nothing")
        return DecodedTransfer(length, (outer, inner), source, destination, indexed)

    def read_weights(self, kernel: DecodedKernel, streams: Sequence[bytes]) -> NDArray[np.int16]:
        return weights.read_weights(kernel, streams, self._geometry)

    def compute(self, kernel: DecodedKernel, fetched: Fetched) -> NDArray[Any]:
        return arithmetic.compute(kernel, fetched)


def _samplings(kernel: DecodedKernel) -> Iterator[Sampling]:
    """A register has the step from one output to the next, and that across a block."""
    registers = kernel.registers
    if registers["IFM2_ZERO_POINT"] or kernel.upscale:
        raise VerificationError("command stream", "a resize has a second zero point, or upscales")
    for name, outputs in zip(("RESIZE_Y", "RESIZE_X"), kernel.block, strict=False):
        steps, offset = registers.count(f"{name}_SCALE"), registers.signed(f"{name}_OFFSET", 12)
        whole, part, *across = (registers.bits(f"{name}_STEP", *at) for at in _STEP_FIELDS)
        stride = whole * steps + part
        if divmod((outputs - 1) * stride, steps) != tuple(across):
            raise VerificationError("command stream", f"the steps of {name} do not suit its block")
        if not -steps <= offset < steps or part >= steps:
            raise VerificationError("command stream", f"the steps of {name} are out of range")
        yield Sampling(steps, stride, offset)


def _inputs(
    registers: Registers, kind: str, is_elementwise: bool, shape: Shape, output: Shape
) -> tuple[Operand, ...]:
    """The accumulators can start from the second input, which a pool of no kind only scales."""
    if is_elementwise:
        names = ("IFM", "IFM2")[: 1 if kind in kernels.UNARY else 2]
        shapes = (kernels.broadcast_shape(registers, name, shape) for name in names)
        return tuple(map(_operand, [registers] * 2, names, shapes))
    inputs = [] if kind == "no pool" else [_operand(registers, "IFM", shape)]
    if kind == "product":
        inputs.append(_operand(registers, "IFM2", (1, output[2], shape[2])))
    elif kind not in RESIZES and registers.bits("ACC_FORMAT", 4, 2) == arithmetic.FROM_SECOND:
        inputs.append(_operand(registers, "IFM2", output))
    if not inputs:
        raise VerificationError("command stream", "a pool of no kind has nothing to read")
    return tuple(inputs)


def _operand(registers: Registers, name: str, shape: Shape) -> Operand:
    storage, dtype = (
        registers.bits(f"{name}_PRECISION", 14, 2),
        kernels.element_type(registers, name),
    )
    zero = kernels.as_value(registers[f"{name}_ZERO_POINT"], dtype)
    allowed = range(-128, 128) if dtype.kind == "i" else range(256)
    if dtype.itemsize > 1 and name != "OFM":
        allowed = range(1)
    if zero not in allowed and (zero, dtype.str) != (1 << 15, "<u2"):
        raise VerificationError("command stream", f"{name} of {dtype} has the zero point {zero}")
    if storage == _TILES:
        return kernels.read_feature_map(registers, name, shape)
    if storage == _CHAINED:
        return InnerOperand(dtype, shape, zero, buffer=registers[f"{name}_REGION"])
    if storage != _NOWHERE or (name != "OFM" and not registers.bits(f"{name}_BROADCAST", 3)):
        raise VerificationError("command stream", f"{name} has the storage {storage}")
    if name == "OFM":
        return InnerOperand(dtype, shape, zero)
    return InnerOperand(dtype, (1, 1, 1), zero, registers.signed("OP_SCALAR", 32))


def _output(registers: Registers) -> Operand:
    output = _operand(registers, "OFM", kernels.read_sizes(registers, "OFM"))
    turn, axis = registers.bits("OFM_PRECISION", 11, 3), registers.bits("OFM_PRECISION", 9, 2)
    if not (turn or axis):
        return output
    if turn not in _ORDERS or (turn and axis) or isinstance(output, InnerOperand):
        raise VerificationError("command stream", "its output cannot be transposed or reversed so")
    return replace(output, order=_ORDERS[turn], reversed_axis=axis - 1 if axis else None)


def _table(registers: Registers) -> DecodedTable | None:
    if not (kind := registers.bits("ACTIVATION", 0, 5)):
        return None
    if kind not in _TABLES:
        raise VerificationError("command stream", f"there is no activation {kind}")
    entry, count = np.dtype(_TABLES[kind][0]), _TABLES[kind][1]
    return DecodedTable(registers.bits("ACTIVATION", 5, 3) * count * entry.itemsize, entry, count)


U85_SIZES = {
    0x2000_0117: U85(Geometry(128, 1, 8, 8, {(1, 2): 8, (1, 1): 16})),
    0x2000_0118: U85(Geometry(256, 1, 16, 16, {(2, 2): 8, (1, 4): 8, (1, 2): 16})),
    0x2000_1119: U85(Geometry(512, 2, 16, 32, {(2, 2): 16, (1, 4): 16})),
    0x2000_251A: U85(Geometry(1024, 4, 16, 64, {(2, 2): 32, (1, 4): 32, (2, 4): 16})),
    0x2000_261B: U85(Geometry(2048, 4, 32, 128, {(2, 2): 64, (1, 4): 64, (4, 4): 16})),
}
"""The keys are the configuration words of payloads."""
