"""No encoder of Arm's stands behind ours for the U85, and the simulator could share a misreading of
the hardware with it. So these tests hold its streams to those that Vela writes."""

import io
import re
from functools import partial

import numpy as np
import pytest

from npu_alloc import Options, compile_model, load_target, plan
from npu_alloc.target.families.u85 import U85
from npu_alloc.target.grids import grid_of
from npu_alloc.verify.simulator.commands import actions, read_payload
from tests.support import tosa
from tests.support.models import layers, planned
from tests.support.operators import (
    ALL_TYPES,
    CASES,
    INT8,
    INT32,
    SIGNED,
    SLOW,
    VELA_DIFFERS,
    binary,
    model_of,
    product,
    resize,
    sigmoid,
    transpose,
    unary,
)
from tests.support.streams import KERNELS, payloads
from tests.support.u85_fields import commands_of, fields_of
from tests.support.u85_operators import U85_CASES, U85_SIZES, cast, pruned
from tests.support.vela import compiled_by_vela
from tflite_frontend import read_model
from tools.build_example import example_model
from tools.tosa.comparing import by_vela

codec = pytest.importorskip("ethosu.mlw_codec", reason="Vela is not installed")
MODELS = {c.id: c.values[0] for c in CASES + U85_CASES if VELA_DIFFERS.get(c.id) != SLOW}
GRAPHS = tosa.CASES | tosa.U85_CASES
SIZE, WHOLE = "ethos-u85-256", Options(optimise="Performance", optimisation_level=1)
BY_KIND = "IFM_PRECISION type", "ACC_FORMAT width", "ACC_FORMAT source", "OFM_PRECISION one scale"
"""The meaning of these fields could depend on the kind of kernel."""
EVIDENCE = {
    *("SELECT-bool", "SELECT-int32", "prelu-uint8", "softmax-one-class-int16", "DIV-int32"),
    *("lstm-int16", "matmul-int16", "conv-strided-uint8", "conv-dilation-128-int8", "lookup-int8"),
    *("broadcast-first-uint8", "max-pool-uint8", "LESS-other-scale-uint8", "CAST-to-bool-uint8"),
    *("nearest-2x", "bilinear-4x2", "MAXIMUM", "MINIMUM", "ABS", "leaky-relu", "depthwise"),
    *("average-pool", "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "attention, int8"),
    *("select between transposes, int16", "average, int8", "minimum in 32 bits, int8"),
    *("bitwise XOR, int8", "bitwise XOR, int16"),
}
"""Vela's streams for these cases have between them all the values that ours need. A name
without a type stands for all of them."""


def vocabulary(streams):
    words = set()
    for kind, registers in (command for stream in streams for command in commands_of(stream)):
        words.add(kind)
        for field, value in fields_of(registers).items():
            words.add(f"{field} {value}" + f" in {kind}" * (field in BY_KIND))
    return words


def raw_stream(data):
    with np.load(io.BytesIO(data)) as file:
        return file["cmd_data"].tobytes()


def in_32_bits(g, x):
    return g.binary("MAXIMUM", g.binary("BITWISE_XOR", g.apply("ABS", x), x), x)


def velas_streams():
    built = partial(model_of, shape=(1, 9, 7, 5), dtype=INT8)
    models = [make() for n, make in MODELS.items() if {n, n.rpartition("-")[0]} & EVIDENCE]
    models += [built(binary("SUB", shape)) for shape in ((1, 7, 5), (9, 1, 1))]
    models.append(built(lambda g, x: g.conv(g.conv(x, 4, dilation=(2, 1)), 4, 3, 3)))
    models.append(built(lambda g, x: pruned(g, g.conv(x, 40))))
    models.append(built(lambda g, x: g.apply("ELU", g.conv(g.apply("HARD_SWISH", x), 4))))
    for model in models:
        yield from payloads(compiled_by_vela(model, SIZE))
    graphs = [GRAPHS[name]() for name in GRAPHS.keys() & EVIDENCE]
    for graph in (*graphs, tosa.built(in_32_bits, type="int32")):
        yield raw_stream(by_vela(graph, flags=[f"--accelerator-config={SIZE}"]))
    for size in U85_SIZES:
        yield from payloads(compiled_by_vela(example_model(), size, "Performance"))


def our_streams():
    for make in MODELS.values():
        yield from payloads(compile_model(plan(make(), SIZE, WHOLE)).data)
    for make in GRAPHS.values():
        yield raw_stream(compile_model(plan(make(rounds_twice=True), SIZE, WHOLE)).data)
    for size in U85_SIZES:
        for model in (example_model(), layers()):
            target = load_target(size, memory_mode="Shared_Sram")
            yield from payloads(compile_model(planned(model, target)).data)


def test_every_field_value_of_ours_is_in_a_stream_of_velas():
    assert sorted(vocabulary(our_streams()) - vocabulary(velas_streams())) == []


class OneKernel:
    """This is what a file for a single operator tells the hardware, apart from addresses."""

    def __init__(self, data):
        graph, (payload,) = read_model(data).subgraphs[0], payloads(data)
        self.header, (hardware, words) = payload[:28], read_payload(payload)
        starts = (one for one in actions(hardware, words) if one[0] in KERNELS)
        *_, self.kernel = (hardware.read_kernel(*one) for one in starts)
        *before, (self.kind, registers) = commands_of(payload)
        transfers = [r for kind, r in before if kind == "transfer"]
        constants = graph.tensors[graph.operators[0].inputs[1]].data
        self.weights, self.scales = (
            [constants[at : at + length] for _, at, length in streams]
            for streams in (self.kernel.weights, self.kernel.scales)
        )
        self.weights = [codec.decode(bytearray(one)) if one else [] for one in self.weights]
        self.tables = [constants[r["DMA_SRC"] :][: r["DMA_LENGTH"]] for r in transfers]
        self.registers = {n: v for n, v in registers.items() if not re.search(PLACES, n)}
        for name in self.registers.keys() & {"IFM_SCALE", "OFM_SCALE"}:
            multiplier, shift = registers[name] & 0xFFFF_FFFF, registers[name] >> 32 & 63
            if multiplier == 1 << shift:  # Any way of multiplying by 1 is as good.
                self.registers[name] = 1
        if self.kind == "product":  # Vela first copies the second matrix into bricks.
            self.registers = {n: v for n, v in self.registers.items() if "IFM2_STRIDE" not in n}
            self.registers["IFM2_PRECISION"] &= ~(1 << 6)
        if self.weights:  # The records have the scales, and the register only the rounding.
            self.registers["OFM_SCALE"] = registers["OFM_SCALE"] >> 38
        zero_points = {registers[f"{n}_ZERO_POINT"] for n in ("IFM", "OFM")}
        if "pool" in self.kind and len(zero_points) == self.registers["OFM_SCALE"] == 1:
            self.registers |= {"IFM_ZERO_POINT": 0, "OFM_ZERO_POINT": 0}  # They cancel out.


PLACES = "BASE|LENGTH|REGION"
IMAGE = (1, 9, 7, 32)
SINGLE = {
    "conv": (lambda g, x: g.conv(x, 70, activation="RELU6"), ALL_TYPES),
    "conv-pointwise": (lambda g, x: g.conv(x, 40, 1), SIGNED),
    "conv-strided": (lambda g, x: g.conv(x, 20, (4, 2), (3, 2)), SIGNED),
    "conv-dilated": (lambda g, x: g.conv(x, 20, (5, 9), dilation=(2, 1)), SIGNED),
    "conv-sparse": (lambda g, x: pruned(g, g.conv(x, 40)), SIGNED),
    "conv-sparse-deep": (
        lambda g, x: pruned(g, g.conv(g.input((1, 9, 7, 250), g.tensors[x].dtype), 40, 1)),
        SIGNED,
    ),
    "depthwise": (lambda g, x: g.conv(x, 32, 5, 2, depthwise=True), SIGNED),
    "max-pool": (lambda g, x: g.pool("MAX_POOL_2D", x, 3, 2, "SAME"), ALL_TYPES),
    "average-pool": (lambda g, x: g.pool("AVERAGE_POOL_2D", x, (3, 2), 1, "SAME"), SIGNED),
    "add": (binary("ADD", IMAGE), ALL_TYPES),
    "subtract-broadcast": (binary("SUB", (32,)), SIGNED),
    "maximum": (lambda g, x: g.binary("MAXIMUM", x, g.input((7, 1), g.tensors[x].dtype)), SIGNED),
    "quantize": (unary("QUANTIZE"), SIGNED),
    "abs": (unary("ABS"), SIGNED),
    "leaky-relu": (unary("LEAKY_RELU", 1, alpha=0.3), ALL_TYPES),
    "tanh": (sigmoid("TANH"), SIGNED),
    "logistic": (sigmoid("LOGISTIC"), SIGNED),
    "nearest": (resize("NEAREST_NEIGHBOR", (18, 14), half_pixel_centers=True), SIGNED),
    "bilinear": (resize("BILINEAR", (18, 56), half_pixel_centers=True), ALL_TYPES),
    "transpose": (transpose(0, 1, 3, 2), SIGNED),
    "product": (lambda g, x: product((40, 32), adj_y=True)(g, g.reshape(x, (63, 32))), SIGNED),
    "cast": (cast(INT32), (INT8,)),
}


@pytest.mark.sampled(5)
@pytest.mark.parametrize("accelerator", U85_SIZES)
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(model_of(build, IMAGE, dtype), id=f"{name}-{dtype}")
        for name, (build, types) in SINGLE.items()
        for dtype in types
    ],
)
def test_one_operator_in_velas_block_has_velas_fields(monkeypatch, model, accelerator):
    flags = "--config=Arm/vela.ini", "--system-config=Ethos_U85_SYS_DRAM_Mid", "--disable-fwd"
    theirs = OneKernel(
        compiled_by_vela(model, accelerator, "Size", *flags, "--memory-mode=Sram_Only")
    )
    like = theirs.kernel

    def block_grid(_, work):
        return grid_of(*([size] for size in work.as_run(like.block))), np.True_

    def with_weight_order(_, work, weights):
        is_sparse = bool(like.registers["WEIGHT_FORMAT"])
        return work._replace(part_kernel_first=like.is_part_kernel_first, is_sparse=is_sparse)

    monkeypatch.setattr(U85, "block_grid", block_grid)
    monkeypatch.setattr(U85, "with_weight_order", with_weight_order)
    monkeypatch.setattr(U85, "microblock", lambda _, work, block: work.as_run(like.microblock))
    target = load_target(accelerator, memory_mode="Sram_Only")
    ours = OneKernel(compile_model(planned(model, target, disable=["cascading"])).data)
    assert (ours.header, ours.kind) == (theirs.header, theirs.kind)
    assert ours.registers == theirs.registers
    assert (ours.weights, ours.scales, ours.tables) == (
        theirs.weights,
        theirs.scales,
        theirs.tables,
    )
