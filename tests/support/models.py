"""This module has small models, and ways to look into a plan."""

from unittest.mock import patch

import numpy as np
from hypothesis import strategies as st

from npu_alloc import Constraints, Options, Rule, json_report, load_target, plan
from npu_alloc.schedule.npu.budgeting import NpuSearch
from tests.support.operators import transposed_conv
from tests.support.schema import faults
from tflite_frontend import write_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

ALLOCATORS = ("HillClimb", "Greedy", "LinearAlloc", "TLSF")
SRAM_ONLY = load_target("ethos-u55-128", memory_mode="Sram_Only")
"""It stages no weights, so its SRAM holds feature maps alone."""
OUTSIDE = Constraints(rules=[Rule(role="input", external=True), Rule(role="output", external=True)])


def size_by_default():
    """Most tests are about saving SRAM, so for them Size takes the place of Balanced."""
    return patch.object(NpuSearch, "default_strategy", "Size")


def planned(model, target="ethos-u55-128", **options):
    """Plan through the file format, as a user would. Every report is held to the schema."""
    with size_by_default():
        result = plan(write_model(model), target, Options(**options))
    assert faults(json_report(result)) == []
    return result


def is_long(result):
    """The searches limit their work on a program of so many passes, and so can miss a plan."""
    return len(result.placement.schedule.program.passes) > 1000


def sram(result):
    return result.memory["Sram"].used


def buffer_of(result, name):
    """Return the JSON record of the buffer that holds a tensor."""
    (found,) = [
        buffer
        for buffer in json_report(result)["buffers"]
        if any(tensor["name"] == name for tensor in buffer.get("tensors", ()))
    ]
    return found


def layout_of(result, name):
    return buffer_of(result, name)["tensors"][0]["layout"]


def pass_names(result):
    return [item.name for item in result.placement.schedule.program.passes[1:-1]]


def bottleneck(size=32, channels=32):
    """The model is narrow at both ends and wide in the middle, which is what cascading helps."""
    g = GraphBuilder()
    x = g.conv(g.input((1, size, size, 4), name="in"), channels, name="wide")
    x = g.conv(x, channels, depthwise=True, name="deep")
    return g.model(g.conv(x, 4, kernel=1, name="out"))


def layers(shape=(1, 24, 16, 3), kernels=(3, 3, 3, 3), channels=16, dtype=DataType.INT8):
    """Every layer reads rows of the stripe before, which is what halo stores are for."""
    g = GraphBuilder()
    x = g.input(shape, dtype, name="in")
    for number, kernel in enumerate(kernels):
        x = g.conv(x, channels, kernel, name=f"map {number}")
    return g.model(g.conv(x, 2, kernel=1, name="out"))


def camera(rows=32, dtype=DataType.INT8, channels_first=False):
    """The image is far the largest tensor that need be whole."""
    g = GraphBuilder()
    x = g.input((1, 3, rows, 24) if channels_first else (1, rows, 24, 3), dtype, name="image")
    if dtype is DataType.FLOAT32:
        x = g.apply("QUANTIZE", x, dtype=DataType.INT8, quantization=quantized(1 / 128, 5))
    if channels_first:
        means = g.constant(np.reshape([-20, 3, 40], (3, 1, 1)), DataType.INT8)
        x = g.transpose(g.binary("SUB", x, means, fused_activation_function="NONE"), (0, 2, 3, 1))
    x = g.conv(g.conv(g.conv(x, 8, stride=2), 8, depthwise=True), 4, stride=2)
    if dtype is DataType.FLOAT32:
        x = g.apply("DEQUANTIZE", x, dtype=dtype, name="scores")
    return g.model(x)


def scaled_by_channel():
    """No table can give this island, whose floats are four times as large as any other tensor."""
    g = GraphBuilder()
    x = g.apply("DEQUANTIZE", g.conv(g.input((1, 48, 32, 1)), 16), dtype=DataType.FLOAT32)
    x = g.apply("SQRT", g.apply("ABS", g.binary("MUL", x, g.constant(range(16), DataType.FLOAT32))))
    return g.model(g.conv(g.apply("QUANTIZE", x, dtype=DataType.INT8), 1))


def separable(layers=3):
    """The model has few pixels and many weights, for which low stripes are dear."""
    g = GraphBuilder()
    x = g.conv(g.input((1, 25, 5, 1)), 64)
    for _ in range(layers):
        x = g.conv(g.conv(x, 64, depthwise=True), 64, kernel=1)
    return g.model(g.mean(x, (1, 2)))


def detector(wide=48, floats=False, prefix="", size=32):
    """Its peak lies at "expand". `prefix` renames every tensor, as a re-export might."""
    g = GraphBuilder(prefix or "main")
    shape, image = (1, size, size, 3), f"{prefix}image"
    x = g.input(shape, DataType.FLOAT32 if floats else DataType.INT8, name=image)
    if floats:
        x = g.apply("QUANTIZE", x, dtype=DataType.INT8, name=f"{prefix}quantised")
    x = g.conv(x, wide, name=f"{prefix}expand")
    x = g.conv(x, wide, depthwise=True, stride=2, name=f"{prefix}filter")
    x = g.conv(x, 8, kernel=1, name=f"{prefix}project")
    return g.model(g.conv(x, 4, stride=2, name=f"{prefix}scores"))


def sliced_weights():
    """Its first layers set the peak, which leaves the fourth a gap smaller than its weights."""
    g = GraphBuilder()
    x = g.conv(g.input((1, 48, 48, 1)), 16, kernel=1)
    x = g.conv(g.conv(x, 16, kernel=1), 24, stride=3)
    return g.model(g.conv(g.conv(x, 192), 1, kernel=1))


def stateful():
    """The model has an SVDF's state, and after it a kernel that asks the runtime for scratch."""
    g = GraphBuilder()
    x = g.input((1, 8), DataType.FLOAT32)
    state = g.tensor((1, 16 * 4), DataType.FLOAT32, is_variable=True, name="state")
    generator = np.random.RandomState(0)
    weights = [
        g.constant(generator.normal(size=s), DataType.FLOAT32) for s in ((16, 8), (16, 4), (16,))
    ]
    y = g.apply("SVDF", x, *weights, state, shape=(1, 16), rank=1)
    y = g.apply("QUANTIZE", y, dtype=DataType.INT8, quantization=quantized(0.25))
    return g.model(g.mean(g.reshape(y, (1, 2, 1, 8)), (1, 2), quantization=quantized(0.125)))


@st.composite
def random_networks(draw):
    """Build branching image networks in which all but a first QUANTIZE runs on the NPU."""
    g = GraphBuilder(seed=draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from([DataType.INT8, DataType.INT8, DataType.UINT8, DataType.INT16]))
    shape = (1, draw(st.integers(5, 24)), draw(st.integers(3, 9)), draw(st.integers(1, 5)))
    made = [g.input(shape, dtype)]
    if dtype is DataType.INT8 and not draw(st.integers(0, 5)):
        g = GraphBuilder()
        made = [g.apply("QUANTIZE", g.input(shape, DataType.FLOAT32), dtype=dtype)]
    for _ in range(draw(st.integers(2, 10))):
        source = made[-1] if draw(st.integers(0, 4)) else draw(st.sampled_from(made))
        made.append(_random_layer(draw, g, source, made))
    return g.model(*dict.fromkeys([made[-1], *draw(st.lists(st.sampled_from(made), max_size=1))]))


@st.composite
def random_backbones(draw):
    """Build networks that repay slices, halos and turned maps, with any other layer between."""

    def one_of(*choices):
        return draw(st.sampled_from(choices))

    g = GraphBuilder(seed=draw(st.integers(0, 99)))
    dtype = one_of(DataType.INT8, DataType.INT8, DataType.UINT8, DataType.INT16)
    sides = draw(st.integers(12, 24)), draw(st.integers(3, 8))
    made = [x := g.input((1, *sides[:: one_of(1, 1, -1)], one_of(1, 3, 4)), dtype)]
    for _ in range(draw(st.integers(1, 4))):
        kind, depth = one_of("layers", "inverted", "layers", "island", "any"), g.shape(x)[3]
        window = (one_of(3, 3, 2, 5), 3), (one_of(1, 1, 2, 3), 1), one_of(1, 1, 1, 2)
        if kind == "layers":
            for _ in range(one_of(3, 4)):
                x = g.conv(x, 16, (one_of(3, 3, 2), 3))
            x = g.conv(x, one_of(depth, 2), *window)
        elif kind == "inverted":
            wide = g.conv(x, one_of(24, 48, 70), one_of(1, 1, 3))
            x = g.conv(g.conv(wide, g.shape(wide)[3], *window, depthwise=True), depth, 1)
        elif kind == "island" and dtype is DataType.INT8:
            reals = g.apply("DEQUANTIZE", g.conv(x, 8), dtype=DataType.FLOAT32)
            x = g.conv(g.apply("QUANTIZE", g.apply("FLOOR", reals), dtype=dtype), depth)
        else:
            x = _random_layer(draw, g, x, made)
        if g.shape(x) == g.shape(made[-1]) and draw(st.booleans()):
            x = g.binary("ADD", made[-1], x, fused_activation_function="NONE")
        made.append(x)
    return g.model(x)


def _random_layer(draw, g, x, made):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    _, height, width, depth = shape = g.shape(x)
    kind = one_of(
        *[
            "conv",
            "conv",
            "conv",
            "depthwise",
            "pool",
            "binary",
            "binary",
            "unary",
            "concat",
            "pad",
            "view",
            "slice",
            "dense",
            "resize",
            "residual",
            "head",
            "transpose",
            "spread",
        ]
    )
    kernel, stride = (
        (one_of(1, 2, 3, 5), one_of(1, 3)),
        (one_of(1, 1, 1, 2, 3), one_of(1, 1, 1, 2, 2, 4)),
    )
    dilation = one_of(1, 1, 2)
    fits = (kernel[0] - 1) * dilation < height and (kernel[1] - 1) * dilation < width
    padding = one_of("SAME", "VALID") if fits else "SAME"
    if kind == "conv":
        return g.conv(x, one_of(2, 7, 16, 24, 35, depth), kernel, stride, dilation, padding)
    if kind == "depthwise":
        return g.conv(x, depth, kernel, stride, dilation, padding, "RELU6", depthwise=True)
    if kind == "pool":
        return g.pool(one_of("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, kernel, stride, padding)
    if kind == "binary":
        partners = [t for t in made if g.shape(t) == shape]
        other = one_of(*partners) if draw(st.integers(0, 3)) else g.mean(x, (1, 2))
        operands = (x, other)[:: one_of(1, -1)]
        return g.binary(one_of("ADD", "SUB", "MUL"), *operands, fused_activation_function="NONE")
    if kind == "unary":
        if g.tensors[x].dtype is DataType.UINT8 or one_of(True, False):
            return g.apply("LEAKY_RELU", x, alpha=0.25)
        scale = g.tensors[x].quantization.scales[0]
        return g.apply(one_of("RELU", "ABS"), x, quantization=one_of(None, quantized(scale * 2)))
    if kind == "concat":
        alike = [
            t
            for t in made
            if g.shape(t)[:3] == shape[:3]
            and g.tensors[t].quantization == g.tensors[x].quantization
        ]
        return g.concatenate([x, one_of(*alike), x][: one_of(2, 3)], 3)
    if kind == "pad":
        x = g.pad(x, [(0, 0), (one_of(1, 2, 3), one_of(1, 2)), (1, 1), (0, 0)])
        return g.conv(x, one_of(5, 16), 3, stride, padding="VALID")
    if kind == "slice":
        begin = [0, *(draw(st.integers(0, size // 2)) for size in shape[1:])]
        size = tuple(size - start for size, start in zip(shape, begin, strict=True))
        return g.apply("SLICE", x, g.constant(begin), g.constant(size), shape=size)
    if kind == "dense":
        return g.reshape(g.fully_connected(x, 18), (1, height, width, 18))
    if kind == "residual":
        branch = g.conv(g.conv(x, one_of(16, 40), one_of(1, 3)), depth, kernel)
        return g.binary("ADD", x, branch, fused_activation_function="NONE")
    if kind == "head":
        x = g.conv(x, one_of(16, 40), kernel)
        if form := one_of(None, "MEAN", "AVERAGE_POOL_2D"):
            return g.mean(x, (1, 2)) if form == "MEAN" else g.pool(form, x, (height, width))
        flat = g.reshape(x, (1, height * width * g.shape(x)[3]))
        return g.reshape(g.fully_connected(flat, 5), (1, 1, 1, 5))
    if kind == "transpose":
        order = one_of((0, 2, 1, 3), (0, 2, 3, 1), (0, 1, 3, 2))
        return g.apply("TRANSPOSE", x, g.constant(order), shape=tuple(shape[n] for n in order))
    if kind == "spread" and height * width < 200 and g.tensors[x].dtype is DataType.INT8:
        return transposed_conv((one_of(1, 2, 3, 4), 2), (2, 2), one_of("SAME", "VALID"))(g, x)
    if kind == "resize" and height * width < 200:
        size = one_of(2, 2, 4) * height, 2 * width
        method = one_of("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
        return g.apply(method, x, g.constant(size), shape=(1, *size, depth), align_corners=False)
    return g.reshape(x, (1, width, height, depth))
