"""Small TOSA graphs, each of one operator or one pattern, and ways to run them."""

from functools import partial

import numpy as np

from npu_alloc import Options, compile_model, plan, verify_model
from npu_alloc.verify.simulator import Simulator
from npu_alloc.verify.simulator.commands import actions, read_payload
from tflite_frontend.model.raw import as_model, read_raw
from tflite_frontend.tosa.loading import load_tosa
from tflite_frontend.tosa.schema import BILINEAR, NEAREST
from tools.tosa.builder import TosaBuilder

IMAGE = (1, 9, 7, 6)


def built(layers, shape=IMAGE, type="int8", rounds_twice=False):
    g = TosaBuilder(rounds_twice=rounds_twice)
    outputs = layers(g, g.input(shape, type))
    return g.file(*outputs) if isinstance(outputs, tuple) else g.file(outputs)


def checked(data, target="ethos-u55-128", runs=2, **options):
    compiled = compile_model(plan(data, target, Options(**options)))
    verify_model(compiled, runs=runs)
    return compiled


def ends_of(data):
    main = load_tosa(data).subgraphs[0]
    return [[main.tensors[index] for index in some] for some in (main.inputs, main.outputs, ())]


def run_raw(file, ends, inputs):
    """Run a raw file as its runtime does."""
    return Simulator(as_model(read_raw(file, ends), ends), None).invoke(inputs)


def kernels_of(file, ends):
    hardware, words = read_payload(read_raw(file, ends).commands)
    kinds = ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE", "RESIZE")
    return [hardware.read_kernel(*one) for one in actions(hardware, words) if one[0] in kinds]


def _other(g, x, *shape):
    return g.input(shape or x.shape, x.type)


def _wide(g, x):
    return g.widened(x, 37.3)


def _unsigned(g, x, ends):
    y = g.rescale(x, 0.9, x.type, unsigned=ends)
    if x.type == "int16":
        g.nodes[-1].inputs[3 if ends[0] else 4].data[...] = 1 << 15
    return y


def _shifted(name, g, x, round=True):
    amounts = g.constant(np.arange(x.shape[3]).reshape(1, 1, 1, -1), "int32")
    return g.binary(name, _wide(g, x), amounts, round=round)


def _padded_convolution(g, x):
    zero = g.zero_point(x.type)
    y = g.conv(g.pad(x, [(0, 0), (2, 0), (1, 1), (0, 0)], zero), 8, pad=(0, 0, 0, 0))
    g.nodes[-2].inputs = [*g.nodes[-2].inputs[:3], zero, g.nodes[-2].inputs[4]]
    return y


def _two_rescales(g, x):
    sums = g.sums(x, 8)
    return g.narrowed(sums, 700, x.type), g.narrowed(sums, 900, x.type, per_channel=True)


def _volume(g, x):
    volume = g.reshape(x, (1, 3, 3, 7, 6))
    return g.conv(volume, 8, (1, 3, 3), (2, 1, 2), (1, 1, 1, 1, 1, 1), (1, 1, 1), name="CONV3D")


def _matrices(g, x):
    return g.reshape(x, (3, 14, 9))


def _moved_sums(g, x):
    sums = g.transpose(g.reshape(g.sums(x, 8), (1, 63, 8)), (0, 2, 1))
    return g.narrowed(sums, 700, x.type)


def _enlarged(mode, factor, g, x):
    border = (factor - 1,) * 2
    return g.resize(x, (2 * factor, 2) * 2, (1 - factor,) * 2, border, mode)


def _bare_bilinear(g, x):
    _enlarged(BILINEAR, 2, g, x)
    return g.nodes.pop().inputs[0]


def _fine_table(g, x):
    return g.apply("TABLE", x, g.noise((513,), "int16", 14), type="int32")


ANY_TYPE = {
    "conv": lambda g, x: g.conv(x, 20),
    "conv strided": lambda g, x: g.conv(x, 8, (3, 2), (2, 3)),
    "conv long stride": lambda g, x: g.conv(x, 8, (4, 4), (4, 4), (0, 0, 0, 0)),
    "conv dilated": lambda g, x: g.conv(x, 8, dilation=(2, 3)),
    "conv dilated past its input": lambda g, x: g.conv(x, 4, (1, 2), dilation=(1, 150)),
    "conv padded past its kernel": lambda g, x: g.conv(x, 8, (1, 1), pad=(1, 2, 0, 1)),
    "conv batch": lambda g, x: g.conv(g.reshape(x, (3, 3, 7, 6)), 8),
    "conv after pad": _padded_convolution,
    "conv to 32 bits": lambda g, x: g.rescale(g.sums(x, 8), np.linspace(0.3, 0.6, 8), "int32"),
    "conv with two rescales": _two_rescales,
    "conv3d": _volume,
    "linear": lambda g, x: g.linear(x, 10),
    "depthwise": lambda g, x: g.depthwise(x),
    "depthwise multiplier": lambda g, x: g.depthwise(x, 2, (3, 3), (2, 2)),
    "transposed": lambda g, x: g.transposed(x, 8, (3, 3), (2, 2), (-1, 0, -1, 0)),
    "transposed stride 1": lambda g, x: g.transposed(x, 8, (3, 3), (1, 1), (-1, -1, 0, 0)),
    "transposed with gaps": lambda g, x: g.transposed(x, 4, (2, 1), (3, 2), (2, 1, 0, 2)),
    "average": lambda g, x: g.pool(x, "AVG_POOL2D", (3, 2), (2, 1)),
    "average padded": lambda g, x: g.pool(x, "AVG_POOL2D", (3, 3), pad=(1, 1, 1, 1)),
    "average global": lambda g, x: g.pool(x, "AVG_POOL2D", (9, 7)),
    "average tall": lambda g, x: g.pool(g.input((1, 301, 2, 3), x.type), "AVG_POOL2D", (300, 1)),
    "max pool": lambda g, x: g.pool(x, "MAX_POOL2D", (3, 3), (2, 2), (1, 1, 1, 1)),
    "add": lambda g, x: g.add(x, _other(g, x)),
    "add alike": lambda g, x: g.add(x, _other(g, x), ratio=1),
    "sub from broadcast": lambda g, x: g.add(_other(g, x, 1, 1, 7, 1), x, "SUB"),
    "sub broadcast": lambda g, x: g.add(x, _other(g, x, 1, 9, 1, 6), "SUB", 0.5),
    "sub both broadcast": lambda g, x: g.add(
        g.reshape(x, (1, 63, 1, 6)), g.noise((1, 1, 2, 6), x.type), "SUB"
    ),
    "add of any factors": lambda g, x: g.narrowed(
        g.binary("ADD", _wide(g, x), g.widened(_other(g, x), 11.7)), 40, x.type
    ),
    "add in 32 bits": lambda g, x: g.binary("ADD", _wide(g, x), g.noise((1, 1, 1, 6), "int32", 20)),
    "mul": lambda g, x: g.mul(x, _other(g, x, 1, 1, 1, 6)),
    "square": lambda g, x: g.mul(x, x),
    "mul bare": lambda g, x: g.binary("MUL", x, _other(g, x)),
    "mul shifted": lambda g, x: g.binary("MUL", _wide(g, x), g.noise(x.shape, "int32", 24), 19),
    "maximum": lambda g, x: g.extreme("MAXIMUM", x, _other(g, x)),
    "minimum in 32 bits": lambda g, x: g.binary(
        "MINIMUM", _wide(g, x), g.noise(x.shape, "int32", 12)
    ),
    "shift right": partial(_shifted, "ARITHMETIC_RIGHT_SHIFT"),
    "shift right, down": partial(_shifted, "ARITHMETIC_RIGHT_SHIFT", round=False),
    "shift left": partial(_shifted, "LOGICAL_LEFT_SHIFT"),
    "abs": lambda g, x: g.narrowed(g.unary("ABS", g.widened(x)), 1, x.type),
    "abs in 32 bits": lambda g, x: g.unary("ABS", _wide(g, x)),
    "clz": lambda g, x: g.unary("CLZ", _wide(g, x)),
    "clz narrowed": lambda g, x: g.rescale(g.unary("CLZ", _wide(g, x)), 2, x.type),
    "negate": lambda g, x: g.unary("NEGATE", x),
    "negate in 32 bits": lambda g, x: g.unary("NEGATE", _wide(g, x)),
    "clamp": lambda g, x: g.clamp(x),
    "rescale": lambda g, x: g.rescale(x, 0.77, x.type),
    "rescale finely": lambda g, x: g.rescale(x, 0.21, "int8" if x.type == "int16" else "int16"),
    "rescale per channel": lambda g, x: g.rescale(x, np.linspace(0.1, 2, 6), x.type),
    "rescale per channel to 32 bits": lambda g, x: g.rescale(x, np.linspace(0.1, 9, 6), "int32"),
    "rescale per channel from 32 bits": lambda g, x: g.rescale(
        _wide(g, x), np.linspace(0.01, 0.05, 6), x.type
    ),
    "rescale twice": lambda g, x: g.narrowed(_wide(g, x), 37, x.type),
    "rescale from unsigned": partial(_unsigned, ends=(True, False)),
    "rescale to unsigned": partial(_unsigned, ends=(False, True)),
    "cast": lambda g, x: g.apply("CAST", x, type="int8" if x.type == "int16" else "int16"),
    "cast from 32 bits": lambda g, x: g.apply("CAST", _wide(g, x), type=x.type),
    "cast to 32 bits": lambda g, x: g.apply("CAST", x, type="int32"),
    "sum of channels": lambda g, x: g.mean(x, 3),
    "sum of rows and columns": lambda g, x: g.mean(x, 1, 2),
    "sum of axes apart": lambda g, x: g.mean(x, 1, 3),
    "sum bare": lambda g, x: g.reduce("REDUCE_SUM", g.widened(x), 2),
    "sum in 32 bits": lambda g, x: g.narrowed(g.reduce("REDUCE_SUM", _wide(g, x), 1), 300, x.type),
    "reduce max": lambda g, x: g.reduce("REDUCE_MAX", x, 3),
    "reduce min": lambda g, x: g.reduce("REDUCE_MIN", x, 1),
    "reduce min in 32 bits": lambda g, x: g.reduce("REDUCE_MIN", _wide(g, x), 2),
    "argmax": lambda g, x: g.reduce("ARGMAX", x, 3),
    "argmax of rows": lambda g, x: g.reduce("ARGMAX", x, 1),
    "concat": lambda g, x: g.concat([x, _other(g, x, 1, 9, 2, 6), g.noise(x.shape, x.type)], 2),
    "concat in 32 bits": lambda g, x: g.concat([_wide(g, x), g.widened(x)], 3),
    "pad": lambda g, x: g.pad(x, [(0, 1), (1, 0), (2, 1), (1, 3)]),
    "pad in 32 bits": lambda g, x: g.pad(_wide(g, x), [(0, 0), (1, 0), (0, 1), (0, 0)]),
    "reverse": lambda g, x: g.apply("REVERSE", x, axis=2),
    "reverse a long axis": lambda g, x: g.apply("REVERSE", g.reshape(x, (1, 378, 1)), axis=1),
    "slice": lambda g, x: g.slice(x, (0, 1, 2, 3), (1, 5, 4, 2)),
    "tile": lambda g, x: g.tile(x, (1, 2, 1, 3)),
    "transpose": lambda g, x: g.transpose(x, (0, 3, 1, 2)),
    "transpose in 32 bits": lambda g, x: g.transpose(g.binary("MUL", x, x), (0, 2, 1, 3)),
    "channel shuffle": lambda g, x: g.reshape(
        g.transpose(g.reshape(x, (63, 2, 3)), (0, 2, 1)), x.shape
    ),
    "reshape": lambda g, x: g.reshape(x, (21, 18)),
    "identity": lambda g, x: g.apply("IDENTITY", x),
    "input as output": lambda g, x: (x, g.clamp(x)),
    "constant as output": lambda g, x: (g.clamp(x), g.noise((4, 5), x.type)),
    "equal outputs": lambda g, x: (g.apply("REVERSE", x, axis=1), g.apply("REVERSE", x, axis=1)),
    "scalar": lambda g, x: g.clamp(g.reshape(g.slice(x, (0, 0, 0, 0), (1, 1, 1, 1)), ())),
    "nearest": partial(_enlarged, NEAREST, 2),
    "nearest by 4": partial(_enlarged, NEAREST, 4),
    "nearest aligned": lambda g, x: g.resize(x, (2, 1, 2, 1), (0, 0), (0, 0), NEAREST),
    "nearest by a fraction": lambda g, x: g.resize(x, (3, 2, 2, 3), (0, 0), (0, 0), NEAREST),
    "bilinear": partial(_enlarged, BILINEAR, 2),
    "bilinear by 3": partial(_enlarged, BILINEAR, 3),
    "bilinear by 8": partial(_enlarged, BILINEAR, 8),
    "bilinear aligned": lambda g, x: g.resize(x, (4, 1, 4, 1), (0, 0), (0, 0), BILINEAR),
}
INT8_ONLY = {
    "conv bare": lambda g, x: g.sums(x, 8),
    "conv with moved sums": _moved_sums,
    "conv int4": lambda g, x: g.conv(x, 7, weight_type="int4"),
    "bilinear bare": _bare_bilinear,
    "table": lambda g, x: g.table(x),
    "matmul": lambda g, x: g.matmul(_matrices(g, x), _other(g, x, 3, 9, 20)),
    "matmul by constants": lambda g, x: g.matmul(_matrices(g, x), g.noise((3, 9, 5))),
    "matmul of constants": lambda g, x: g.matmul(g.noise((3, 5, 14)), _matrices(g, x)),
    "softmax": lambda g, x: g.softmax(x),
    "layer norm": lambda g, x: g.layer_norm(x),
    "attention": lambda g, x: g.attention(g.reshape(x, (1, 21, 18)), 2),
}
INT16_ONLY = {
    "table": lambda g, x: g.rescale(_fine_table(g, x), 1 / 128, "int16"),
    "table, doubled": lambda g, x: g.rescale(_fine_table(g, x), 1 / 64, "int16"),
    "table, by any factor": lambda g, x: g.rescale(_fine_table(g, x), 0.011, "int16"),
    "table bare": _fine_table,
}
CASES = {
    **{f"{name}, int8": partial(built, layers) for name, layers in (ANY_TYPE | INT8_ONLY).items()},
    **{
        f"{name}, int16": partial(built, layers, type="int16")
        for name, layers in (ANY_TYPE | INT16_ONLY).items()
    },
}


def _is_above(g, x, name="GREATER"):
    return g.binary(name, g.widened(x), g.widened(_other(g, x, 1, 9, 1, 6)), type="bool")


def _bitwise(name, g, x):
    return g.binary(name, x, _other(g, x, 1, 1, 7, 6))


def _logical(name, g, x):
    return g.binary(name, _is_above(g, x), _is_above(g, x))


def _gathered(g, x):
    return g.apply("GATHER", g.reshape(x, (3, 21, 6)), g.input((3, 5), "int32"), shape=(3, 5, 6))


def _select(g, x):
    return g.apply("SELECT", _is_above(g, x), x, g.noise((1, 1, 1, 6), x.type), type=x.type)


_U85_LAYERS = {
    **{f"bitwise {n}": partial(_bitwise, f"BITWISE_{n}") for n in ("AND", "OR", "XOR")},
    **{f"logical {n}": partial(_logical, f"LOGICAL_{n}") for n in ("AND", "OR", "XOR")},
    **{n: partial(_is_above, name=n) for n in ("EQUAL", "GREATER", "GREATER_EQUAL")},
    **{n: lambda g, x, n=n: g.reduce(n, _is_above(g, x), 3) for n in ("REDUCE_ALL", "REDUCE_ANY")},
    "bitwise NOT": lambda g, x: g.apply("BITWISE_NOT", x),
    "bitwise XOR in 32 bits": lambda g, x: g.binary("BITWISE_XOR", _wide(g, x), g.widened(x)),
    "logical NOT": lambda g, x: g.apply("LOGICAL_NOT", _is_above(g, x)),
    "select": _select,
    "select between transposes": lambda g, x: g.transpose(_select(g, x), (0, 3, 1, 2)),
    "divide": lambda g, x: g.binary("INTDIV", _wide(g, x), g.constant([[[[-7]]]], "int32")),
    "gather": _gathered,
    "cast to bool": lambda g, x: g.apply("CAST", x, type="bool"),
    "cast from bool": lambda g, x: g.apply("CAST", _is_above(g, x), type="int32"),
    "pad booleans": lambda g, x: g.pad(
        _is_above(g, x), [(0, 0), (1, 0), (0, 2), (0, 0)], g.constant([1], "bool")
    ),
    "matmul of any type": lambda g, x: g.matmul(_matrices(g, x), _other(g, x, 3, 9, 20)),
}
U85_CASES = {
    f"{name}, {type}": partial(built, layers, type=type)
    for name, layers in _U85_LAYERS.items()
    for type in ("int8", "int16")
}
"""Only the Ethos-U85 runs these."""
