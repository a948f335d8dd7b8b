"""This module encodes kernels, transfers and scales for an Ethos-U85.

No encoder of Arm's stands behind it, so it keeps to what Vela is seen to emit. It uses neither
chaining nor the fast format of weights.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Frame, KernelWindow, Slide, Upscale
from tflite_frontend.model.graph import DataType

from ...lowering.arithmetic import Affine, Rescale, Rounding
from ...support.sizes import round_up
from ...target.families.family import SCALE_RECORD_BYTES
from ...target.families.u85 import U85
from ...target.memory import BRICK_CHANNELS
from ...target.work import Work
from . import codec
from . import registers as r
from .commands import AddressRange, FeatureMap, IndexedCopy, Kernel, Transfer
from .encoder import Encoder
from .registers import IFM, IFM2, LONG, OFM, Port, Settings
from .scaling import clamp_of, left_shift, scale_value, sum_factors
from .u85_weights import ordered_weights

_VERSION = 0x2000_7000
_CONFIGURATIONS = {128: 0x117, 256: 0x118, 512: 0x1119, 1024: 0x251A, 2048: 0x261B}
_PRODUCT = 2 << 28
_RESIZE = 7
_IFM_BROADCAST, _WEIGHT_FORMAT, _DMA_SIZE0, _DMA_IDX_REGION = 0x108, 0x12E, 0x132, 0x134
# The registers of a resize come in pairs, with that of the columns first.
_RESIZE_SCALE_M1, _RESIZE_OFFSET, _RESIZE_STEP = 0x12A, 0x12C, LONG | 0x96
_IFM_SCALE, _IFM2_SCALE, _OP_SCALAR = range(LONG | 0x25, LONG | 0x28)
_DMA_SRC_STRIDE0, _DMA_DST_STRIDE0, _DMA_IDX, _DMA_IDX_MAX = (LONG | n for n in (51, 53, 55, 56))
_WEIGHT_BASES = r.WEIGHT_BASE, LONG | 0x90, LONG | 0x92, LONG | 0x94
_SPARSE = 1 << 4
_TWO_DIMENSIONS, _INDEXED = 1 << 9, 1 << 11

_ELEMENTWISE_MODES = r.ELEMENTWISE_MODES | {
    "DIVIDE": 11,
    "IS_EQUAL": 16,
    "IS_UNEQUAL": 17,
    "IS_AT_LEAST": 18,
    "IS_GREATER": 19,
    "AND": 33,
    "OR": 34,
    "XOR": 35,
    "AND_NOT": 42,
}
_AVERAGE, _SUM = 1, 3
_STARTS = {
    "CONV_2D": (r.CONV, 0),
    "MATRIX_PRODUCT": (r.CONV, 1),
    "DEPTHWISE_CONV_2D": (r.DEPTHWISE, 0),
    "MAX_POOL_2D": (r.POOL, 0),
    "SUM_OVER_DEPTH": (r.POOL, 2),
    **dict.fromkeys(("AVERAGE_POOL_2D", "COPY", "TRANSPOSING_COPY"), (r.POOL, _SUM)),
    **{kind: (r.ELEMENTWISE, mode) for kind, mode in _ELEMENTWISE_MODES.items()},
}
_RESIZE_MODES = {Upscale.BILINEAR: 0, Upscale.NEAREST: 2}
_LONGEST_AVERAGE = 8  # The hardware divides by itself up to this many rows and columns.
_RESIZE_FRACTION_BITS = 16
_ROUNDINGS = {Rounding.DOUBLE: 0, Rounding.NATURAL: 1 << 13, Rounding.AWAY: 3 << 13}
_MICROBLOCKS = {(1, 1): 0, (1, 2): 1, (1, 4): 2, (2, 2): 3, (2, 4): 4, (4, 4): 5}
_TABLES = {DataType.UINT8: 1, DataType.INT8: 4, DataType.BOOL: 4, DataType.INT32: 7}
_TABLE_OF_16_BITS = {None: 8, "TANH": 10, "LOGISTIC": 11}
_UNCLAMPED, _NO_LIMITS = 1 << 12, (0x8000, 0xFFFF)
_COLUMNS_FOR_CHANNELS, _IN_REGISTER, _SCALAR = 2 << 11, 3 << 14, 8


class U85Encoder(Encoder):
    transfers_in_flight = 4
    table_address = 0

    def __init__(self, family: U85) -> None:
        self._family = family
        self.identity = _PRODUCT | _CONFIGURATIONS[family.macs], _VERSION

    def weight_streams(self, weights: NDArray[np.int16], work: Work, block: Frame) -> list[bytes]:
        return list(map(codec.compress, ordered_weights(weights, work, block, self._family)))

    def weight_key(self, work: Work, block: Frame) -> Hashable:
        strides = work.window.rows.stride, work.window.columns.stride
        return strides, self._family.microblock(work, block)[2]

    def scale_streams(self, records: NDArray[np.int64], work: Work, block: Frame) -> list[bytes]:
        """A record has a bias and a multiplier that take 8 B together, a shift and a zero."""
        lanes = max(self._family.microblock(work, block)[2], BRICK_CHANNELS)
        fields = np.ascontiguousarray(records, "<i8").view(np.uint8).reshape(-1, 3, 8)
        bias = 6 if self._family.has_wide_sums(work) else 4
        packed = np.zeros((round_up(len(fields), lanes), SCALE_RECORD_BYTES), np.uint8)
        parts = fields[:, 0, :bias], fields[:, 1, : 8 - bias], fields[:, 2, :1]
        packed[: len(fields), :-1] = np.hstack(parts)
        return [packed.tobytes()]

    def transfer_settings(self, transfer: Transfer | IndexedCopy) -> Settings:
        if isinstance(transfer, Transfer):
            return r.transfer_settings(transfer) | {_DMA_SIZE0: 1}
        source, indices, result = transfer.source, transfer.indices, transfer.destination
        length = result.shape[2] * result.strides[2]
        lines = (AddressRange(end.region, end.tiles[0][0], length) for end in (source, result))
        settings = r.transfer_settings(Transfer(*lines))
        settings[r.DMA_SRC_REGION] |= _INDEXED | _TWO_DIMENSIONS
        return settings | {
            _DMA_SIZE0: result.shape[1],
            _DMA_SRC_STRIDE0: source.strides[1],
            _DMA_DST_STRIDE0: result.strides[1],
            _DMA_IDX_REGION: indices.region,
            _DMA_IDX_MAX: source.shape[1] - 1,
            _DMA_IDX: indices.tiles[0][0],
        }

    def runnable_parts(self, kernel: Kernel) -> Iterator[Kernel]:
        """A matrix runs as a single row, so it is cut wherever a rolling buffer wraps."""
        if kernel.work.kind != "MATRIX_PRODUCT":
            yield kernel
            return
        (left, right), result = kernel.inputs, kernel.output
        ends = {at for end in (left, result) for at in accumulate(n for _, n in end.tiles)}
        for start, stop in pairwise([0, *sorted(ends)]):
            work = kernel.work._replace(output=(stop - start, *result.shape[1:]))
            inputs = left.rows(start, stop), right.rows(0, 1)
            yield replace(kernel, work=work, inputs=inputs, output=result.rows(start, stop))

    def may_overlap(self, before: Kernel, kernel: Kernel) -> bool:
        """Vela lets nothing start before a transposed output is finished."""
        return before.work.kind != "TRANSPOSING_COPY" and super().may_overlap(before, kernel)

    def kernel_settings(self, kernel: Kernel) -> tuple[Settings, int, int]:
        work, arithmetic, output = kernel.work, kernel.arithmetic, kernel.output
        if work.kind == "MATRIX_PRODUCT":
            output = _as_one_row(output)
        flags = r.GLOBAL_SCALE * (not kernel.weights)
        flags |= _COLUMNS_FOR_CHANNELS * (work.kind == "TRANSPOSING_COPY")
        settings = OFM.settings(output, arithmetic.output.zero_point, flags)
        settings |= r.size_settings(work.as_run(kernel.output.shape), work.as_run(kernel.block))
        high, wide, _ = work.as_run(self._family.microblock(work, kernel.block))
        settings[r.ACC_FORMAT] = self._family.has_wide_sums(work) | _MICROBLOCKS[high, wide] << 8
        settings[r.UPSCALE] = 0
        settings[r.ACTIVATION] = _activation(kernel)
        is_open = output.dtype.bits == 32 and settings[r.ACTIVATION] == _UNCLAMPED
        limits = _NO_LIMITS if is_open else clamp_of(kernel)
        settings[r.ACTIVATION_MIN], settings[r.ACTIVATION_MAX] = limits
        if work.is_elementwise:
            return settings | _elementwise_settings(kernel), *_STARTS[work.kind]
        source = _as_one_row(kernel.inputs[0]) if kernel.inputs[1:] else kernel.inputs[0]
        settings |= _input_settings(source, arithmetic.inputs[0])
        rescale = arithmetic.rescale or Rescale()
        if work.window.resamples:
            settings |= _resize_settings(kernel)
            rescale = Rescale(1, _RESIZE_FRACTION_BITS + rescale.shift)
            start = _RESIZE, _RESIZE_MODES[work.window.upscale or Upscale.NEAREST]
        else:
            settings |= r.window_settings(work.window, work.part_kernel_first)
            start = _STARTS[work.kind]
        if work.kind == "AVERAGE_POOL_2D":
            if max(work.window.rows.size, work.window.columns.size) <= _LONGEST_AVERAGE:
                start, rescale = (r.POOL, _AVERAGE), Rescale()
            else:
                rescale = arithmetic.rescale or Rescale.reciprocal(work.window.taps, bits=31)
        settings[r.OFM_SCALE] = scale_value(rescale, _ROUNDINGS[arithmetic.rounding])
        for matrix in kernel.inputs[1:]:
            matrix = replace(
                matrix, strides=(matrix.shape[1] * matrix.strides[1], *matrix.strides[1:])
            )
            settings |= IFM2.settings(matrix, arithmetic.inputs[1].zero_point)
            settings[_WEIGHT_FORMAT] = 0
        if kernel.weights:
            settings |= _weight_settings(kernel)
        return settings, *start


def _as_one_row(matrix: FeatureMap) -> FeatureMap:
    (rows, _, channels), (row_stride, _, size) = matrix.shape, matrix.strides
    strides, tiles = (rows * row_stride, row_stride, size), ((matrix.tiles[0][0], 1),)
    return replace(matrix, shape=(1, rows, channels), strides=strides, tiles=tiles)


def _input_settings(source: FeatureMap, affine: Affine) -> Settings:
    return IFM.settings(source, affine.zero_point) | {r.IFM_DEPTH_M1: source.shape[2] - 1}


def _activation(kernel: Kernel) -> int:
    """A table is numbered in units of its own size."""
    table, arithmetic = kernel.table, kernel.arithmetic
    if not table:
        return 0 if arithmetic.clamp else _UNCLAMPED
    kind = _TABLES.get(kernel.output.dtype) or _TABLE_OF_16_BITS[arithmetic.function]
    return kind | table.address // table.length << 5


def _weight_settings(kernel: Kernel) -> Settings:
    (scales,) = kernel.scales
    settings = {
        _WEIGHT_FORMAT: _SPARSE * kernel.work.is_sparse,
        r.WEIGHT_REGION: kernel.weights[0].region,
    }
    for base, stream in zip(
        (r.SCALE_BASE, *_WEIGHT_BASES), (scales, *kernel.weights), strict=False
    ):
        settings[base], settings[base + 1] = stream.address, stream.length
    return settings | {r.SCALE_REGION: scales.region}


def _elementwise_settings(kernel: Kernel) -> Settings:
    """Either operand can be broadcast or held in a register, so each goes to its own port."""
    arithmetic, full = kernel.arithmetic, kernel.inputs[0]
    ports: list[tuple[Port, int]] = [(IFM, _IFM_BROADCAST), (IFM2, r.IFM2_BROADCAST)]
    settings = {_IFM_BROADCAST: 0, r.IFM2_BROADCAST: 0}
    order = ports[:: -1 if arithmetic.swapped else 1]
    for number, ((port, broadcast), affine) in enumerate(
        zip(order, arithmetic.inputs, strict=False)
    ):
        if number == len(kernel.inputs):
            assert kernel.scalar is not None
            settings[_OP_SCALAR], settings[broadcast] = kernel.scalar & 0xFFFF_FFFF, _SCALAR
            settings[port.precision] = port.format_of(full.dtype) | _IN_REGISTER
            settings[port.zero_point] = affine.zero_point
            continue
        operand = kernel.inputs[number]
        settings[broadcast] = r.broadcast_bits(operand.shape, full.shape)
        is_first = port is IFM
        settings |= (
            _input_settings(operand, affine)
            if is_first
            else port.settings(operand, affine.zero_point)
        )
    operands, result = _elementwise_scales(kernel)
    settings |= zip((_IFM_SCALE, _IFM2_SCALE), operands, strict=False)
    return settings | {r.OFM_SCALE: scale_value(result, _ROUNDINGS[arithmetic.rounding])}


def _elementwise_scales(kernel: Kernel) -> tuple[list[int], Rescale]:
    """Return the values that scale the operands, before any swap, and the result's rescale."""
    arithmetic, unit, left = kernel.arithmetic, scale_value(Rescale()), left_shift(kernel)
    twice = left << 6  # An operand is rounded twice as if it had been shifted left by so much.
    if arithmetic.rescale is None:
        *factors, result = sum_factors(arithmetic)
        scales = [scale_value(Rescale.of(factor * (1 << left)), twice) for factor in factors]
        return scales, Rescale.of(result / (1 << left))
    if kernel.work.kind == "LEAKY_RELU":  # The second scale is that of negative values.
        return [unit, scale_value(arithmetic.rescale)], Rescale()
    if not (scaling := arithmetic.operand_scaling):
        return [unit] * len(arithmetic.inputs), arithmetic.rescale
    is_whole, is_twice = all(scaling.rescales), scaling.rounding is Rounding.DOUBLE
    flags = 0 if is_whole else twice if is_twice else _ROUNDINGS[Rounding.NATURAL]
    scales = [scale_value(one or Rescale(1 << left - 1), flags) for one in scaling.rescales]
    return scales, arithmetic.rescale


def _resize_settings(kernel: Kernel) -> Settings:
    """The kernel's size is that of the input, whose edges are repeated beyond that."""
    window, (rows, columns, _) = kernel.work.window, kernel.inputs[0].shape
    settings = r.window_settings(KernelWindow(Slide(rows), Slide(columns)), False)
    del settings[r.KERNEL_STRIDE]
    for n, (slide, side) in enumerate(
        zip((window.columns, window.rows), kernel.block[1::-1], strict=True)
    ):
        one, one_spare = divmod(slide.stride, slide.size)
        block, block_spare = divmod((side - 1) * slide.stride, slide.size)
        settings[_RESIZE_SCALE_M1 + n] = slide.size - 1
        settings[_RESIZE_OFFSET + n] = -slide.pad_before & 0xFFF
        settings[_RESIZE_STEP + n] = (one | block << 4) << 32 | one_spare | block_spare << 16
    return settings | {IFM2.zero_point: 0}
