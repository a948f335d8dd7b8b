"""The simulator reproduces the reference kernels from Vela's streams for each size of the U85, and
finds the faults in ours when they are damaged."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import VerificationError, compile_model, load_target, verify_model
from tests.support import streams
from tests.support.models import planned
from tests.support.operators import CASES, COPIES, IMAGE, VELA_DIFFERS, binary, model_of, resize
from tests.support.streams import edited, listing
from tests.support.u85_operators import (
    INT8,
    U85_CASES,
    U85_SIZES,
    lookup,
    two_of_four,
    with_weights_changed,
)
from tests.support.vela import compiled_by_vela, largest_error
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

pytestmark = pytest.mark.usefixtures("verified", "tflite_micro")
VELA_IS_WRONG = {
    "it compares without the scales": "LESS-other-scale EQUAL-other-scale",
    "it crashes": "SELECT-uint8 CAST-to-uint8-int64 CAST-to-int32-int64",
    "it broadcasts along the wrong axis": "SELECT-rows",
    "it overruns its arena": "CAST-to-int64",
    "it centres the pixels unasked": "NEAREST_NEIGHBOR-plain NEAREST_NEIGHBOR-20-to-1",
    "it rounds otherwise": "softmax-int16",
    "it takes long over it": "conv-patches lookup-of",
    "it overwrites a value that it has read": "variable-level-uint8",
    "it transposes the weights": "computed-weights",
}
WRONG = tuple(" ".join(VELA_IS_WRONG.values()).split())
CALIBRATING = [
    case
    for case in CASES + U85_CASES
    if VELA_DIFFERS.get(case.id, COPIES) == COPIES and not case.id.startswith(WRONG)
]
CHAINED, FAST, SPARSE = 2, 1, 16
ACC_FORMAT, BLOCK_WIDTH, OP_MULTIPLIER, DMA_IDX_MAX = 0x124, 0x115, 0x4025, 0x4038


@pytest.mark.sampled(5)
@pytest.mark.parametrize("accelerator", U85_SIZES)
@pytest.mark.parametrize("build", CALIBRATING)
def test_each_operator(build, accelerator):
    model = build()
    assert largest_error(model, compiled_by_vela(model, accelerator)) == 0


@pytest.mark.sampled(5)
@pytest.mark.parametrize("accelerator", U85_SIZES)
def test_real_models(real_model, is_compared_with_vela, accelerator):
    model = read_model(real_model.read_bytes())
    graph = model.subgraphs[0]
    if not is_compared_with_vela or any(op.runs_streams for op in graph.operators):
        pytest.skip("it is not one of the models that are compared with Vela")
    if max(t.size_bytes for t in graph.tensors if not t.is_constant) > 4 << 20:
        pytest.skip(
            "Vela rounds the multipliers of this model's uint8 layers otherwise than LiteRT"
        )
    # Pooling and a softmax hide errors, so the last feature map is made an output too.
    made = [index for op in graph.operators for index in op.outputs]
    maps = [i for i in made if len(shape := graph.tensors[i].shape) == 4 and shape[1] > 1]
    outputs = tuple(dict.fromkeys([*graph.outputs, *maps[-1:]]))
    model = replace(model, subgraphs=(replace(graph, outputs=outputs),), signatures=())
    optimise = ("Size", "Performance")[U85_SIZES.index(accelerator) % 2]
    assert largest_error(model, compiled_by_vela(model, accelerator, optimise), runs=1) == 0


@pytest.mark.parametrize("accelerator", U85_SIZES)
def test_chaining(accelerator):
    g = GraphBuilder()
    x = g.conv(g.input((1, 12, 12, 16)), 32)
    model = g.model(g.apply("ABS", binary("MUL", (32,))(g, binary("ADD", g.shape(x))(g, x))))
    data = compiled_by_vela(model, accelerator)
    assert CHAINED in {r.get("OFM_PRECISION", 0) >> 14 for _, r in listing(data)}
    assert largest_error(model, data) == 0


@pytest.mark.parametrize("accelerator", U85_SIZES)
@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.INT16])
@pytest.mark.parametrize(
    ("change", "expected"),
    [(np.copy, FAST), (lambda values: values // 40 * 9, FAST), (two_of_four, SPARSE)],
    ids=["plain", "palette", "sparse"],
)
def test_the_formats_of_weights(accelerator, dtype, change, expected):
    g = GraphBuilder()
    outputs = []
    for side, depth, channels, kernel in (2, 128, 96, 1), (20, 8, 64, 3), (2, 128, 64, 3):
        outputs.append(g.conv(g.input((1, side, side, depth), dtype), channels, kernel))
        with_weights_changed(g, change)
    flags = (
        "--config=Arm/vela.ini",
        "--system-config=Ethos_U85_SYS_DRAM_High",
        "--memory-mode=Sram_Only",
    )
    data = compiled_by_vela(model := g.model(*outputs), accelerator, "Performance", *flags)
    formats = {r["WEIGHT_FORMAT"] for action, r in listing(data) if action == "CONV"}
    # With four streams, Vela takes the fast decoder only if a palette keeps the weights small.
    assert any(one & expected for one in formats) or (
        change is np.copy and accelerator in U85_SIZES[3:]
    )
    assert largest_error(model, data) == 0


def fault(model, code, change, **options):
    good = compile_model(
        planned(model, load_target("ethos-u85-256", memory_mode="Shared_Sram"), **options)
    )
    verify_model(good, runs=1)
    with pytest.raises(VerificationError) as caught:
        verify_model(edited(good, code, change), runs=1)
    return caught.value.check


def layer(g, x):
    return g.conv(x, 40)


@pytest.mark.parametrize(
    ("build", "code", "change", "check"),
    [
        (layer, ACC_FORMAT, lambda _: 5 << 8, "block"),
        (layer, BLOCK_WIDTH, lambda width: width + 1, "block"),
        (layer, streams.BLOCK_DEPTH, lambda _: 1023, "banks"),
        (layer, streams.BLOCK_DEPTH, lambda _: 4, "block"),
        (binary("MUL", IMAGE), OP_MULTIPLIER, lambda _: 2, "command stream"),
        (resize("BILINEAR", (18, 28)), BLOCK_WIDTH, lambda width: width + 2, "command stream"),
        (lookup(1, (9,)), DMA_IDX_MAX, lambda _: 0, "arithmetic"),
        (lambda g, x: g.apply("ELU", x), streams.DMA_DESTINATION, lambda at: at + 256, "unwritten"),
        (lambda g, x: g.apply("ELU", x), streams.DMA_WAIT, lambda _: None, "missing wait"),
        (lambda g, x: layer(g, layer(g, x)), streams.BLOCKDEP, lambda _: 7, "block dependency"),
        (
            lambda g, x: lookup(1, (9,))(g, layer(g, x)),
            streams.KERNEL_WAIT,
            lambda _: None,
            "missing wait",
        ),
    ],
)
def test_a_damaged_stream(build, code, change, check):
    assert fault(model_of(build, IMAGE, INT8), code, change) == check
