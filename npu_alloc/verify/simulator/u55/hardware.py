"""This module lists the sizes of the U55 and U65, and decodes their kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import VerificationError
from .. import kernels
from ..hardware import TABLE_BYTES, Commands, DecodedTransfer, Fetched, Hardware
from ..kernels import DecodedKernel, DecodedTable, InnerOperand, Operand, Shape
from ..registers import ACTIONS, LONG_REGISTERS, SHORT_REGISTERS, Registers, numbered
from . import arithmetic, weights
from .shram import BANK_BYTES, check_shram

_MODES = {
    "CONV": ["conv"],
    "DEPTHWISE": ["depthwise"],
    "POOL": ["max pool", "average pool", "sum over depth"],
    "ELEMENTWISE": ["mul", "add", "sub", "min", "max", "leaky relu", "abs", "clz", "shr", "shl"],
}
_SHORT = {
    0x10D: "IFM_IB_END",
    0x123: "PARALLEL_MODE",
    0x12D: "AB_START",
    0x181: "IFM2_SCALAR",
    0x18D: "IFM2_IB_START",
}
_LONG = numbered({0x25: "OPA_SCALE OPB_SCALE", 0x92: "SCALE1_BASE SCALE1_LENGTH"})
_LARGEST_BLOCK = (32, 64, 128)
_FIRST_TABLE, _SLOT_BYTES = 16, 256


class U55(Hardware):
    commands = Commands(ACTIONS, SHORT_REGISTERS | _SHORT, LONG_REGISTERS | _LONG)

    def __init__(self, banks: int, microblock: Shape, cores: int = 1, transfers: int = 1) -> None:
        self._banks, self._microblock, self._cores = banks, microblock, cores
        self.transfers_in_flight, self.own_bytes = transfers, banks * BANK_BYTES
        self.kernels_reach_tables = banks == 16

    def read_kernel(self, action: str, mode: int, live: Registers) -> DecodedKernel:
        registers = Registers(live)
        if mode >= len(_MODES[action]):
            raise VerificationError("command stream", f"{action} has no mode {mode}")
        kind, is_elementwise = _MODES[action][mode], action == "ELEMENTWISE"
        rows, columns, shape = kernels.read_window(kind, registers, is_elementwise)
        inputs: list[Operand] = [kernels.read_feature_map(registers, "IFM", shape)]
        if is_elementwise and kind not in kernels.UNARY:
            inputs.append(_second_operand(registers, shape))
        output = kernels.read_feature_map(registers, "OFM", kernels.read_sizes(registers, "OFM"))
        widest = 16 if kernels.is_part_kernel_first(kind, registers) else 32
        streams: list[tuple[kernels.Extent, ...]] = [(), ()]
        if kind in ("conv", "depthwise"):  # A core that has no channel to work on has no streams.
            cores = registers.count("PARALLEL_MODE") if self._cores > 1 else 1
            count = min(cores, output.shape[2])
            streams = [kernels.read_streams(registers, n, count) for n in ("WEIGHT", "SCALE")]
        return DecodedKernel(
            *(kind, is_elementwise, tuple(inputs), output, rows, columns, registers["UPSCALE"]),
            block=self._block(registers, output.shape[2]),
            microblock=self._microblock,
            depth_at_once=min(widest, 32 // inputs[0].dtype.itemsize),
            registers=registers,
            weights=streams[0],
            scales=streams[1],
            table=self._table(registers, output.dtype),
        )

    def _block(self, registers: Registers, depth: int) -> Shape:
        y, x, c = block = kernels.read_sizes(registers, "BLOCK")
        sizes = zip(block, self._microblock, _LARGEST_BLOCK, strict=True)
        if any(size % step or size > most for size, step, most in sizes) or (c < depth and c % 16):
            raise VerificationError("block", f"the hardware has no block of {y}x{x}x{c}")
        return block

    def _table(self, registers: Registers, output: np.dtype[Any]) -> DecodedTable | None:
        if (slot := registers.bits("ACTIVATION", 0, 12) - _FIRST_TABLE) < 0:
            return None
        address = self.own_bytes - TABLE_BYTES + slot * _SLOT_BYTES
        if arithmetic.clamp_type(registers, output).itemsize == 2:
            return DecodedTable(address, np.dtype("<i2"), 1024)
        return DecodedTable(address, output, 256)

    def check_buffers(self, kernel: DecodedKernel) -> None:
        has_tables = kernel.table or not self.kernels_reach_tables
        check_shram(kernel, self._banks - (TABLE_BYTES // BANK_BYTES if has_tables else 0))

    def read_transfer(self, registers: Registers) -> DecodedTransfer:
        source, destination, length = (registers[f"DMA_{n}"] for n in ("SRC", "DST", "LENGTH"))
        is_strict = self.transfers_in_flight == 1  # Only the U55 needs aligned transfers.
        if is_strict and (source | destination | length) % 16:
            raise VerificationError(
                "alignment", f"it moves {length} B from {source} to {destination}"
            )
        return DecodedTransfer(length)

    def read_weights(self, kernel: DecodedKernel, streams: Sequence[bytes]) -> NDArray[np.int16]:
        return weights.read_weights(kernel, streams)

    def compute(self, kernel: DecodedKernel, fetched: Fetched) -> NDArray[Any]:
        if fetched.weights is not None:
            records = weights.scale_records(fetched.scales, kernel.output.shape[2])
            values = arithmetic.convolve(kernel, fetched.operands[0], fetched.weights, records)
        elif kernel.is_elementwise:
            values = arithmetic.elementwise(kernel, fetched.operands)
        else:
            values = arithmetic.pool(kernel, fetched.operands[0])
        return arithmetic.finish(kernel, values, fetched.table)


def _second_operand(registers: Registers, shape: Shape) -> Operand:
    if not registers.bits("IFM2_BROADCAST", 7):
        shape = kernels.broadcast_shape(registers, "IFM2", shape)
        return kernels.read_feature_map(registers, "IFM2", shape)
    dtype = kernels.element_type(registers, "IFM2")
    zero, scalar = (
        kernels.as_value(registers[f"IFM2_{n}"], dtype) for n in ("ZERO_POINT", "SCALAR")
    )
    return InnerOperand(dtype, (1, 1, 1), zero, scalar)


U55_SIZES = {
    0x1005: U55(16, (1, 1, 4)),
    0x1006: U55(16, (1, 1, 8)),
    0x1807: U55(24, (1, 2, 8)),
    0x3008: U55(48, (2, 2, 8)),
    0x10003008: U55(48, (2, 2, 8), transfers=2),
    0x10006009: U55(48, (2, 2, 8), cores=2, transfers=2),
}
"""The keys are the configuration words of payloads."""
