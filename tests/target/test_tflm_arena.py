from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest

from npu_alloc.support import child_process
from npu_alloc.target.tflm.arena import arena_of, runtime_offsets
from npu_alloc.target.tflm.builds import ANY, DSP, HELIUM, KERNELS, REFERENCE
from npu_alloc.target.tflm.kernels import missing_kernel
from npu_alloc.target.tflm.records import is_known, operator_bytes, tensor_bytes
from npu_alloc.target.tflm.scratch import scratch_buffers
from npu_alloc.verify.reference.measuring import head_and_tail, measure_arena
from tests.support.kernels import (
    FLOAT32,
    INT8,
    INT16,
    bare,
    builtin_models,
    custom_models,
    layer,
    random_model,
    simple,
    single,
    sized_models,
    transposed,
)
from tflite_frontend import read_model, write_model
from tflite_frontend.model import schema
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.custom_options import integer_options
from tflite_frontend.model.graph import DataType, Operator, Tensor
from tflite_frontend.model.offline_plan import with_offline_plan

# Head, tail and (where it is more than their sum) smallest arena of Cortex-M builds in QEMU.
DEVICES = {
    "ad01_int8": {DSP: (768, 1812, 3012), HELIUM: (768, 8500, 0)},
    "keyword_svdf": {DSP: (672, 12660, 15680), HELIUM: (672, 14340, 0)},
    "kws_dscnn_int8": {DSP: (16000, 6820, 0), HELIUM: (20464, 6884, 0)},
    "resnet8_int8": {DSP: (49728, 5268, 0), HELIUM: (49728, 5300, 0)},
    "vww_96_int8": {DSP: (73728, 26980, 0), HELIUM: (73728, 27044, 0)},
}


def first(model):
    graph = model.subgraphs[0]
    return graph.operators[0], graph.tensors


def runs_on_the_wheel(model):
    operators = [(op, graph) for graph in model.subgraphs for op in graph.operators]
    return not any(op.label == "ethos-u" or missing_kernel(op, graph) for op, graph in operators)


def one_operator_models():
    models = [*builtin_models(), *sized_models(7), *sized_models(90)]
    return [*filter(runs_on_the_wheel, models), *custom_models(7), *custom_models(90)]


def is_exact(model, data=None):
    """Tell whether the wheel allocates in the total, with just that head and tail."""
    arena = arena_of(model, REFERENCE)
    sizes = head_and_tail(data or write_model(model), arena.total)
    return sizes == (arena.planned + arena.scratch, arena.persistent) and not arena.unknown


def copies(model, count):
    """Repeat the operator, each time with an output of its own."""
    (graph,) = model.subgraphs
    (op,), start = graph.operators, len(graph.tensors)
    operators = (op, *(replace(op, outputs=(start + n,)) for n in range(count - 1)))
    tensors = graph.tensors + (graph.tensors[op.outputs[0]],) * (count - 1)
    return replace(model, subgraphs=(replace(graph, tensors=tensors, operators=operators),))


def with_sound_plan(model, plan):
    """A variable in the tail needs -1 at its local index too."""
    for number, graph in enumerate(model.subgraphs):
        for index, tensor in enumerate(graph.tensors):
            if tensor.is_variable and plan[model.first_tensor_id(number) + index] == -1:
                plan[index] = -1
    return with_offline_plan(model, plan)


def with_random_plan(model, seed):
    """Its tensors overlap at random, so it allocates but cannot be run."""
    random = Random(seed)
    share = random.choice((0.3, 0.7, 1))
    plan = [
        16 * random.randrange(400) if random.random() < share else -1 for _ in model.tensors_by_id()
    ]
    return with_sound_plan(model, plan)


def test_real_models_match_the_wheel(tflite_micro, real_model):
    data = real_model.read_bytes()
    model = read_model(data)
    if not runs_on_the_wheel(model):
        pytest.skip("the wheel lacks one of its kernels")
    total = arena_of(model, REFERENCE).total
    assert is_exact(model, data)
    assert measure_arena(data, total).smallest == total


def test_real_models_stay_just_above_the_devices(real_model):
    if real_model.stem not in DEVICES:
        pytest.skip("it was not run on a Cortex-M")
    model = read_model(real_model.read_bytes())
    for kernels, (head, tail, smallest) in DEVICES[real_model.stem].items():
        arena, smallest = arena_of(model, kernels), max(smallest, head + tail)
        assert head <= arena.planned + arena.scratch <= head + 256
        assert tail <= arena.persistent <= tail + 768
        assert smallest <= arena.total <= smallest + 4096
        assert arena.total <= arena_of(model, ANY).total


def test_every_kernel_matches_the_wheel(tflite_micro):
    models = one_operator_models()
    assert [first(model)[0].label for model in models if not is_exact(model)] == []


def test_every_kernel_is_known_and_tried():
    tried = {first(model)[0].label for model in one_operator_models()}
    tried |= {op.kind for n in range(9) for g in random_model(n).subgraphs for op in g.operators}
    for kind in set(schema.OPERATOR_CODES) - {"CUSTOM"}:
        op, graph = Operator(kind, (), ()), bare("ABS").subgraphs[0]
        assert is_known(op) == (kind in tried) == (missing_kernel(op, graph) is None), kind


@pytest.mark.parametrize(
    ("model", "on_cortex_m"),
    [
        (simple("SLICE", INT8), 44),
        (simple("STRIDED_SLICE", INT8), 164),
        (simple("PAD", INT8), 108),
        (simple("CONCATENATION", INT8), 84),
        (simple("ADD", INT8), 110),
        (layer("conv", INT8, (1, 4, 4, 8), 24), 140 + 8 * 24),
        (layer("conv", INT8, (1, 4, 4, 8), 8, depthwise=True), 140 + 8 * 8),
        (simple("RESHAPE", INT8), None),
        (simple("MAX_POOL_2D", INT8), None),
        (simple("AVERAGE_POOL_2D", INT8), None),
    ],
)
def test_cost_of_one_more_operator(tflite_micro, model, on_cortex_m):
    cost = {k: operator_bytes(*first(model), k) + tensor_bytes(k) for k in KERNELS}
    few, many = (head_and_tail(write_model(copies(model, n)), 1 << 16)[1] for n in (4, 20))
    assert many - few == 16 * cost[REFERENCE] == 16 * cost[ANY]
    assert on_cortex_m is None or cost[DSP] == cost[HELIUM] == on_cortex_m


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_match_the_wheel(tflite_micro, seed):
    model = random_model(seed)
    assert is_exact(model)
    assert is_exact(with_random_plan(model, seed))


@pytest.mark.parametrize("seed", range(8))
def test_offsets_make_a_plan_that_changes_nothing(tflite_micro, seed):
    model = random_model(seed)
    offsets, outputs = runtime_offsets(model, REFERENCE), len(model.subgraphs[0].outputs)
    plan = [offsets.get(n, -1) for n in range(len(model.tensors_by_id()))]
    runs = [[np.linspace(-n, 1, 40, dtype=np.float32).reshape(1, 40)] for n in (1, 2)]
    expected, found = (
        tflite_micro.run_file(write_model(m), runs, outputs, arena_of(m, REFERENCE).total)
        for m in (model, with_sound_plan(model, plan))
    )
    np.testing.assert_equal(found, expected)


def test_equal_sizes_are_placed_from_the_last():
    g = GraphBuilder()
    y = g.apply("RELU", g.apply("RELU", g.apply("RELU", g.input((20,)))))
    assert runtime_offsets(g.model(y), REFERENCE) == {0: 32, 1: 0, 2: 32, 3: 0}
    planned = with_offline_plan(g.model(y), [-1, -1, 16, 16])
    assert runtime_offsets(planned, REFERENCE) == {0: 0, 1: 48, 2: 16, 3: 16}


@pytest.mark.parametrize("dtype", [DataType.INT4, DataType.RESOURCE, DataType.INT64])
def test_unused_tensors_take_room(tflite_micro, dtype):
    g = GraphBuilder()
    g.tensor((300,), dtype)
    model = g.model(g.apply("RELU", g.input((4,))))
    assert arena_of(model, REFERENCE).planned >= 300
    assert is_exact(model)


def test_preparing_an_operator_can_set_the_size(tflite_micro):
    model = layer("conv", INT8, (1, 1, 1, 1), 2000, 1)
    arena = arena_of(model, REFERENCE)
    assert arena.start_up > 10 * 2000 - arena.planned
    assert measure_arena(write_model(model), arena.total).smallest == arena.total


@pytest.mark.parametrize(
    ("model", "dsp", "helium"),
    [
        (layer("conv", INT8, (1, 8, 8, 6), 4, 1), (24,), ()),
        (layer("conv", INT8, (1, 8, 8, 6), 4, 1, 2), (), ()),
        (layer("conv", INT8, (1, 8, 8, 6), 4, 3), (224,), (256,)),
        (layer("conv", INT8, (1, 1, 8, 4), 4, (1, 5)), (80,), (28,)),
        (layer("conv", INT16, (1, 8, 8, 6), 4, 3), (216,), (448,)),
        (layer("conv", FLOAT32, (1, 8, 8, 6), 4, 3), (), ()),
        (layer("conv", INT8, (1, 8, 8, 6), 6, 3, depthwise=True), (), (4464,)),
        (layer("conv", INT8, (1, 8, 8, 6), 6, 5, depthwise=True), (300,), (12400,)),
        (layer("conv", INT8, (1, 8, 8, 6), 6, 3, dilation=2, depthwise=True), (), ()),
        (layer("conv", INT8, (1, 8, 8, 6), 12, 3, depthwise=True), (), ()),
        (layer("conv", INT8, (1, 8, 8, 1), 4, 3, depthwise=True), (), (100,)),
        (layer("conv", INT16, (1, 8, 8, 6), 6, 3, depthwise=True), (108,), (440,)),
        (simple("AVERAGE_POOL_2D", INT8), (16,), ()),
        (
            single(
                "FULLY_CONNECTED", [((1, 2, 8), INT8), ((5, 8), INT8, True)], [((1, 2, 5), INT8)]
            ),
            (40,),
            (40,),
        ),
        (transposed(INT8, 17, 2), (624, 306), (640, 306)),
        (transposed(INT8, 4, 2), (168, 0), (168, 0)),
        (bare("ethos-u"), (16, 8), (16, 8)),
    ],
)
def test_scratch_of_cmsis_nn(model, dsp, helium):
    found = {kernels: scratch_buffers(*first(model), kernels) for kernels in KERNELS}
    assert (found[DSP], found[HELIUM]) == (dsp, helium)
    assert all(sum(found[ANY]) >= sum(sizes) for sizes in found.values())


def test_scratch_is_what_lies_above_the_tensors():
    arena = arena_of(layer("conv", INT8, (1, 8, 8, 100), 100, depthwise=True), HELIUM)
    assert (arena.planned, arena.scratch, arena.largest_scratch) == (12800, 4464, 4464)


def test_unknown_operators_are_named_once():
    assert arena_of(copies(bare("MyKernel"), 3), ANY).unknown == ("MyKernel",)
    assert arena_of(bare("ethos-u"), ANY).unknown == ()


def test_a_custom_operator_is_not_sized_as_the_builtin_of_its_name():
    custom = Operator("CUSTOM", (), (), custom_code="CONV_2D")
    assert not is_known(custom)
    assert operator_bytes(custom, [], ANY) == operator_bytes(
        replace(custom, custom_code="X"), [], ANY
    )


def test_malformed_operators_have_sizes():
    operators = {op.label: op for op, _ in map(first, one_operator_models())}
    ends = [((), ()), ((None, 9, -9), (9,)), ((0,) * 24, (0,))]
    for op, (inputs, outputs), shape, dtype in product(
        operators.values(), ends, [(), (0, 0, 0, 0), (2,) * 6], [INT8, INT16]
    ):
        odd = replace(op, inputs=inputs, outputs=outputs, options={}, custom_options=b"\x01")
        tensors = [Tensor("", shape, dtype)]
        assert operator_bytes(odd, tensors, ANY) >= 64
        assert all(size >= 0 for size in scratch_buffers(odd, tensors, ANY))


def test_damaged_custom_options_are_read_or_ignored():
    sound = first(single("Any", [], [], length=300, flag=True, scale=0.5))[0].custom_options
    assert integer_options(sound) == {"length": 300}
    for position, value in product(range(len(sound)), (0, 1, 7, 37, 255)):
        damaged = sound[:position] + bytes([value]) + sound[position + 1 :]
        assert all(isinstance(number, int) for number in integer_options(damaged).values())


@pytest.mark.parametrize("guess", [0, 5000, 1 << 24])
def test_measuring_finds_the_edge_from_any_guess(tflite_micro, guess):
    data = write_model(copies(simple("RELU", INT8), 30))
    measured = measure_arena(data, guess)
    runs = [[np.ones((1, 2, 2, 4), np.int8)]]
    assert measured.smallest > measured.head + measured.tail
    assert tflite_micro.run_file(data, runs, 1, measured.smallest)[0][0].all()
    with pytest.raises(child_process.CallFailed):
        tflite_micro.run_file(data, runs, 1, measured.smallest - 16)


def test_measuring_outgrows_a_low_guess(tflite_micro):
    model = single("RELU", [((4 << 20,), INT8)], [((4 << 20,), INT8)])
    assert measure_arena(write_model(model), 0).head == 8 << 20


def test_measuring_says_why_a_model_never_allocates(tflite_micro):
    with pytest.raises(child_process.CallFailed, match="Failed to get registration"):
        measure_arena(write_model(bare("MyKernel")), 1000)
