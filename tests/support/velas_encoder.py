"""This module gives our commands to Vela's deprecated Python API, which encodes for the U55 and
U65, so that our own encoder can be compared with it."""

import contextlib
import io
from importlib import import_module

import numpy as np

from npu_alloc.backends.ethos_u.commands import Transfer
from npu_alloc.backends.ethos_u.encoding import encoder_for
from npu_alloc.lowering.arithmetic import Affine, Rounding
from tflite_frontend.ir.operations import Upscale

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


def _api():
    return import_module("ethosu.vela.api")


def velas_weights(accelerator, weights, work, block_depth):
    dilation = work.window.columns.dilation, work.window.rows.dilation
    form = work.input_bits, block_depth, work.kind == "DEPTHWISE_CONV_2D", _traversal(work)
    values = np.ascontiguousarray(weights)
    return bytes(_api().npu_encode_weights(_accelerator(accelerator), values, dilation, *form))


def velas_payload(accelerator, commands):
    tables, npu = encoder_for(accelerator.family).table_address, _accelerator(accelerator)
    operations = [_operation(command, tables) for command in commands]
    with contextlib.redirect_stdout(io.StringIO()):  # It warns of settings that we never use.
        words = _api().npu_generate_register_command_stream(operations, npu)
        return bytes(_api().npu_create_driver_payload(list(words), npu))


def _accelerator(accelerator):
    return _api().NpuAccelerator[accelerator.name.title().replace("-", "_")]


def _traversal(work):
    order = _api().NpuBlockTraversal
    return order.PART_KERNEL_FIRST if work.part_kernel_first else order.DEPTH_FIRST


def _range(place):
    return _api().NpuAddressRange(place.region, place.address, place.length)


def _operation(command, tables):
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
    op.activation = _activation(command, affines[-1], tables)
    op.block_config = api.NpuShape3D(*command.block)
    op.rounding_mode = api.NpuRoundingMode[_ROUNDINGS[arithmetic.rounding]]
    op.ifm_upscale = api.NpuResamplingMode[_UPSCALES[work.window.upscale]]
    return op


def _feature_map(source, affine):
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


def _activation(kernel, output, tables):
    api, arithmetic = _api(), kernel.arithmetic
    function = _FUNCTIONS[arithmetic.function] if kernel.table is None else "TABLE_LOOKUP"
    activation = api.NpuActivation(api.NpuActivationOp[function])
    activation.lookup_table_index = (kernel.table.address - tables) // 256 if kernel.table else 0
    if arithmetic.clamp:  # The encoder takes real numbers.
        low, high = ((level - output.zero_point) * output.scale for level in arithmetic.clamp)
        activation.min, activation.max = low, high
    return activation
