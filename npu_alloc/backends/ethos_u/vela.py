"""This module is the only user of Vela's API, which is deprecated and an optional extra.

Vela compresses weights and encodes registers, while we decide what to encode and where it lies. The
simulator may not import a backend, so it loads Vela's weight decoder, `mlw_codec`, itself.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Upscale

from ...lowering.arithmetic import Affine, Rounding
from ...support.errors import InputError, how_to_install
from ...target.accelerators import Accelerator
from ...target.blocks import Work
from .commands import AddressRange, Command, FeatureMap, Kernel, Transfer

_POOLS = {
    "MAX_POOL_2D": "MAX",
    "AVERAGE_POOL_2D": "AVERAGE",
    "COPY": "AVERAGE",
    "SUM_OVER_DEPTH": "REDUCE_SUM",
}
_ELEMENTWISE = {
    **{kind: kind for kind in ("ADD", "SUB", "MUL", "ABS")},
    "MINIMUM": "MIN",
    "MAXIMUM": "MAX",
    "LEAKY_RELU": "LRELU",
    "SHIFT_LEFT": "SHL",
    "SHIFT_RIGHT": "SHR",
    "COUNT_LEADING_ZEROS": "CLZ",
}
_FUNCTIONS = {None: "NONE_OR_RELU", "TANH": "TANH", "LOGISTIC": "SIGMOID"}
_UPSCALES = {None: "NONE", Upscale.REPEAT: "NEAREST", Upscale.ZEROS: "TRANSPOSE"}
_ROUNDINGS = {Rounding.DOUBLE: "TFL", Rounding.NATURAL: "NATURAL"}


@cache
def _api() -> Any:
    return import_module("ethosu.vela.api")


def has_encoder() -> bool:
    try:
        major, _ = divmod(_api().npu_get_api_version(), 1 << 16)
        import_module("ethosu.mlw_codec")
    except ImportError:
        return False
    return bool(major == 1)


def require_encoder() -> None:
    if not has_encoder():
        raise InputError(
            "writing a model needs the encoder in Arm's Vela 5, which is not installed. "
            + how_to_install("ethos-u")
        )


def encode_weights(
    accelerator: Accelerator, weights: NDArray[np.int16], work: Work, block_depth: int
) -> bytes:
    dilation = work.window.columns.dilation, work.window.rows.dilation
    form = work.input_bits, block_depth, work.kind == "DEPTHWISE_CONV_2D", _traversal(work)
    values = np.ascontiguousarray(weights)
    encoded = _api().npu_encode_weights(_accelerator(accelerator), values, dilation, *form)
    return bytes(encoded)


def encode_commands(accelerator: Accelerator, commands: Sequence[Command]) -> list[int]:
    """Return the stream's words. Vela lays out SHRAM, and adds waits for transfers and kernels."""
    operations, npu = list(map(_operation, commands)), _accelerator(accelerator)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # It warns of settings that we never use.
            return list(_api().npu_generate_register_command_stream(operations, npu))
    except Exception as error:
        if "exceeds the hardware limit" not in str(error):
            raise
        raise stream_too_long() from error


def stream_too_long() -> InputError:
    return InputError(
        "a command stream would exceed the driver's limit of 16 MiB. Try --optimise Performance, "
        "or keep an operator on the CPU with --ignore-ops, which splits the stream."
    )


def driver_payload(accelerator: Accelerator, words: Sequence[int]) -> bytes:
    """Return the stream's bytes behind the header that the NPU's driver expects."""
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(_api().npu_create_driver_payload(list(words), _accelerator(accelerator)))


def _accelerator(accelerator: Accelerator) -> Any:
    return _api().NpuAccelerator[accelerator.name.title().replace("-", "_")]


def _traversal(work: Work) -> Any:
    order = _api().NpuBlockTraversal
    return order.PART_KERNEL_FIRST if work.part_kernel_first else order.DEPTH_FIRST


def _range(place: AddressRange) -> Any:
    return _api().NpuAddressRange(place.region, place.address, place.length)


def _operation(command: Command) -> Any:
    api = _api()
    if isinstance(command, Transfer):
        return api.NpuDmaOperation(_range(command.source), _range(command.destination))
    work, arithmetic = command.work, command.arithmetic
    rows, columns = work.window.rows, work.window.columns
    if work.is_elementwise:
        op = api.NpuElementWiseOperation(api.NpuElementWiseOp[_ELEMENTWISE[work.kind]])
        op.reversed_operands = arithmetic.swapped
        if arithmetic.rescale:  # Otherwise the encoder brings both operands to one scale.
            op.rescale = arithmetic.rescale.multiplier, arithmetic.rescale.shift
    else:
        if work.kind == "CONV_2D":
            op = api.NpuConv2DOperation()
            op.block_traversal = _traversal(work)
        elif work.kind == "DEPTHWISE_CONV_2D":
            op = api.NpuConvDepthWiseOperation()
        else:
            op = api.NpuPoolingOperation(api.NpuPoolingOp[_POOLS[work.kind]])
        op.kernel = api.NpuKernel(
            columns.size, rows.size, columns.stride, rows.stride, columns.dilation, rows.dilation
        )
        op.padding = api.NpuPadding(
            rows.pad_before, columns.pad_before, rows.pad_after, columns.pad_after
        )
    affines = (*arithmetic.inputs, arithmetic.output)
    if not work.is_elementwise or arithmetic.rescale:  # Then Vela needs only the zero points.
        affines = tuple(Affine(1.0, affine.zero_point) for affine in affines)
    op.ifm, *second, op.ofm = map(_feature_map, (*command.inputs, command.output), affines)
    op.ifm2 = second[0] if second else None
    op.weights, op.biases = list(map(_range, command.weights)), list(map(_range, command.scales))
    op.activation = _activation(command, affines[-1])
    op.block_config = api.NpuShape3D(*command.block)
    op.rounding_mode = api.NpuRoundingMode[_ROUNDINGS[arithmetic.rounding]]
    op.ifm_upscale = api.NpuResamplingMode[_UPSCALES[work.window.upscale]]
    return op


def _feature_map(source: FeatureMap, affine: Affine) -> Any:
    api = _api()
    (top, rows), *rest = source.tiles
    result = api.NpuFeatureMap()
    result.data_type = api.NpuDataType[source.dtype.name]
    result.region = source.region
    result.layout = api.NpuLayout[source.layout.value]
    result.shape, result.strides = api.NpuShape3D(*source.shape), api.NpuShape3D(*source.strides)
    addresses = [top, 0, rest[0][0] if rest else 0, 0]
    result.tiles = api.NpuTileBox(rows, rows, source.shape[1], addresses)
    result.quantization = api.NpuQuantization(affine.scale, affine.zero_point)
    return result


def _activation(kernel: Kernel, output: Affine) -> Any:
    api, arithmetic = _api(), kernel.arithmetic
    function = _FUNCTIONS[arithmetic.function] if kernel.table_slot is None else "TABLE_LOOKUP"
    activation = api.NpuActivation(api.NpuActivationOp[function])
    activation.lookup_table_index = kernel.table_slot or 0
    if arithmetic.clamp:  # The encoder takes real numbers.
        low, high = ((level - output.zero_point) * output.scale for level in arithmetic.clamp)
        activation.min, activation.max = low, high
    return activation
