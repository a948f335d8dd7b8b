"""This module encodes kernels, weights and scales for an Ethos-U55 or U65."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Frame, Upscale

from ...lowering.arithmetic import OperandScaling, Rescale, Rounding
from ...target.families.family import TABLE_BYTES
from ...target.families.u55 import BANK_BYTES, OUTPUT_BANKS, U55
from ...target.work import Work
from . import codec
from . import registers as r
from .commands import TABLE_SLOT_BYTES, AddressRange, Command, Footprint, Kernel
from .encoder import Encoder
from .registers import IFM, IFM2, LONG, OFM, Settings
from .scaling import clamp_of, left_shift, scale_value, sum_factors

_VERSION = 0x1006_0000
_IB_END, _PARALLEL_MODE, _AB_START, _IFM2_IB_START = 0x10D, 0x123, 0x12D, 0x18D
_OPA_SCALE, _OPB_SCALE = LONG | 0x25, LONG | 0x26
_WEIGHT_BASES, _SCALE_BASES = (r.WEIGHT_BASE, LONG | 0x90), (r.SCALE_BASE, LONG | 0x92)
_STARTS = {
    "CONV_2D": (r.CONV, 0),
    "DEPTHWISE_CONV_2D": (r.DEPTHWISE, 0),
    "MAX_POOL_2D": (r.POOL, 0),
    "AVERAGE_POOL_2D": (r.POOL, 1),
    "COPY": (r.POOL, 1),
    "SUM_OVER_DEPTH": (r.POOL, 2),
    **{kind: (r.ELEMENTWISE, mode) for kind, mode in r.ELEMENTWISE_MODES.items()},
}
_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "COPY")
_SCALED = ("AVERAGE_POOL_2D", "COPY", "SUM_OVER_DEPTH", "ADD", "SUB", "MUL", "LEAKY_RELU", "ABS")
_UPSCALES = {None: 0, Upscale.REPEAT: 1, Upscale.ZEROS: 2}
_ROUNDINGS = {Rounding.DOUBLE: 0, Rounding.NATURAL: 2 << 14}
_FUNCTIONS = {None: 0, "TANH": 3, "LOGISTIC": 4}
_FIRST_TABLE, _AS_INT8 = 16, 3 << 12
_SWAPPED = 1 << 6


class U55Encoder(Encoder):
    def __init__(self, family: U55) -> None:
        self._family, self._cores, core = family, family.weight_streams, family.core
        size = core.banks * self._cores << 8 | family.macs.bit_length() - 1
        self.identity = family.is_u65 << 28 | size, _VERSION
        self.transfers_in_flight = 2 if family.is_u65 else 1
        self.table_address = core.banks * BANK_BYTES - TABLE_BYTES
        self.keeps_tables = core.keeps_tables

    def weight_streams(self, weights: NDArray[np.int16], work: Work, block: Frame) -> list[bytes]:
        """The cores take the channels in turn, and share a block's depth."""
        form = self._family.core.microblock[2], block[2] // self._cores
        shares = (weights[core :: self._cores] for core in range(self._cores))
        return [codec.order_and_compress(share, work, *form) for share in shares if len(share)]

    def scale_streams(self, records: NDArray[np.int64], work: Work, block: Frame) -> list[bytes]:
        """A record has a 40-bit bias, a 32-bit multiplier and a shift."""
        fields = np.ascontiguousarray(records, "<i8").view(np.uint8).reshape(-1, 3, 8)
        packed = np.hstack([fields[:, 0, :5], fields[:, 1, :4], fields[:, 2, :1]])
        return [packed[n :: self._cores].tobytes() for n in range(min(self._cores, len(packed)))]

    def first_settings(self) -> Settings:
        return {_PARALLEL_MODE: self._cores - 1} if self._family.is_u65 else {}

    def footprint(self, command: Command) -> Footprint:
        """In the smallest SHRAM, a kernel that has no table takes the tables' banks."""
        plain = super().footprint(command)
        if self.keeps_tables or not isinstance(command, Kernel) or command.table:
            return plain
        return Footprint(plain.reads, [*plain.writes, self.tables])

    def may_overlap(self, before: Kernel, kernel: Kernel) -> bool:
        loses_table = before.table and not kernel.table and not self.keeps_tables
        return not loses_table and super().may_overlap(before, kernel)

    def kernel_settings(self, kernel: Kernel) -> tuple[Settings, int, int]:
        work, arithmetic, source = kernel.work, kernel.arithmetic, kernel.inputs[0]
        is_scaled = work.kind in _SCALED and not work.window.is_padded
        flags = r.GLOBAL_SCALE * is_scaled | _ROUNDINGS[arithmetic.rounding]
        settings = IFM.settings(source, arithmetic.inputs[0].zero_point)
        settings |= OFM.settings(kernel.output, arithmetic.output.zero_point, flags)
        settings |= r.size_settings(kernel.output.shape, kernel.block)
        settings[r.IFM_DEPTH_M1] = source.shape[2] - 1
        settings[r.UPSCALE] = _UPSCALES[work.window.upscale]
        settings[r.ACTIVATION] = self._activation(kernel)
        settings[r.ACTIVATION_MIN], settings[r.ACTIVATION_MAX] = clamp_of(kernel)
        settings |= self._shram_settings(kernel)
        if not work.is_elementwise:
            settings |= r.window_settings(work.window, work.part_kernel_first)
        for second in kernel.inputs[1:]:
            settings |= IFM2.settings(second, arithmetic.inputs[1].zero_point)
            broadcast = r.broadcast_bits(second.shape, source.shape)
            settings[r.IFM2_BROADCAST] = broadcast | _SWAPPED * arithmetic.swapped
        if kernel.weights:
            settings |= self._stream_settings(r.WEIGHT_REGION, _WEIGHT_BASES, kernel.weights)
            settings |= self._stream_settings(r.SCALE_REGION, _SCALE_BASES, kernel.scales)
        elif work.kind in ("ADD", "SUB"):
            _set_sum_scales(settings, kernel)
        elif is_scaled or work.is_elementwise:
            settings[r.OFM_SCALE] = scale_value(_output_rescale(kernel))
        return settings, *_STARTS[work.kind]

    def _activation(self, kernel: Kernel) -> int:
        if not kernel.table:
            return _FUNCTIONS[kernel.arithmetic.function]
        slot = (kernel.table.address - self.table_address) // TABLE_SLOT_BYTES
        return _FIRST_TABLE + slot | _AS_INT8 * (kernel.output.dtype.bits == 32)

    def _shram_settings(self, kernel: Kernel) -> Settings:
        """The input's banks follow the output's, and the accumulators end at the tables. An
        elementwise kernel has none of those, and gives the rest to its second operand."""
        family, work, block = self._family, kernel.work, kernel.block
        end, top = OUTPUT_BANKS + family.input_banks(work, block), family.usable_banks(work)
        settings = {r.ACC_FORMAT: int(work.input_bits == 16 and work.kind not in _POOLS)}
        if work.is_elementwise:
            second = {_IFM2_IB_START: end} if kernel.inputs[1:] else {}
            return settings | {_IB_END: top, _AB_START: top} | second
        if work.output[0] == work.window.rows.size == 1 and family.core.microblock[0] == 2:
            block = 1, *block[1:]  # A single row accumulates alone.
        return settings | {_IB_END: end, _AB_START: top - family.accumulator_banks(work, block)}

    def _stream_settings(
        self, region: int, bases: tuple[int, ...], streams: tuple[AddressRange, ...]
    ) -> Settings:
        """A core that has no channel to work on gets an empty stream."""
        settings = {region: streams[0].region}
        for core, base in enumerate(bases[: self._cores]):
            has_work = core < len(streams)
            settings[base] = streams[core * has_work].address
            settings[base + 1] = streams[core].length if has_work else 0
        return settings


def _output_rescale(kernel: Kernel) -> Rescale:
    """An average without padding is a sum, so its scale does the division."""
    taps, rescale = kernel.work.window.taps, kernel.arithmetic.rescale
    if kernel.work.kind == "AVERAGE_POOL_2D" and taps == 1:
        return Rescale()
    return rescale or Rescale.reciprocal(taps, bits=32)


def _set_sum_scales(settings: Settings, kernel: Kernel) -> None:
    """OPA_SCALE serves whichever operand is rescaled. The input's precision says which, and how
    that is rounded."""
    arithmetic = kernel.arithmetic
    scaling, rescale = arithmetic.operand_scaling, arithmetic.rescale
    if rescale is None:
        scaling, rescale = _reference_scaling(kernel)
    scaling = scaling or OperandScaling((Rescale(), Rescale()))
    first, second = scaling.rescales
    mode = 0 if first and second else 1 if first else 2
    settings[IFM.precision] |= mode << 8 | _ROUNDINGS[scaling.rounding]
    scales = [*map(scale_value, filter(None, scaling.rescales)), 0]
    settings[_OPA_SCALE], settings[_OPB_SCALE] = scales[:2]
    settings[r.OFM_SCALE] = scale_value(rescale)


def _reference_scaling(kernel: Kernel) -> tuple[OperandScaling, Rescale]:
    """Return scales that round as the reference kernels do. Operands of one scale are only
    multiplied, unless a factor of 16 bits would then round their sum otherwise."""
    (first, second, result), left = sum_factors(kernel.arithmetic), left_shift(kernel)
    if first == second:
        bits = min(left, 16)
        rescale = Rescale.of(result / (1 << bits))
        if bits == left or not rescale.multiplier & 0xFFF:
            return OperandScaling((Rescale(1 << bits - 1), Rescale(1 << bits - 1))), rescale
    finer = Rescale.of(min(first, second) * (1 << left))
    rescales = (finer, None) if first < second else (None, finer)
    return OperandScaling(rescales), Rescale.of(result / (1 << left))
