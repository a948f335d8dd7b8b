"""These tests cover the file around the streams: what it keeps of the original, and what it asks of
the runtime."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, VerificationError, compile_model, load_target, plan, verify_model
from npu_alloc.backends.tflm import npu_container
from tests.support.models import bottleneck, planned, sram, stateful
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType, Signature
from tflite_frontend.model.offline_plan import read_offline_plan, with_offline_plan

pytestmark = pytest.mark.usefixtures("verified")
FLOAT, INT32, BOOL = DataType.FLOAT32, DataType.INT32, DataType.BOOL


def written(model, *target, **options):
    compiled = compile_model(planned(model, *target, **options))
    verify_model(compiled)
    return read_model(compiled.data)


def labels(model, subgraph=0):
    return [op.label for op in model.subgraphs[subgraph].operators]


def mixed():
    """The model has float ends, a CPU operator in the middle, and a tensor that nothing uses."""
    g = GraphBuilder()
    g.tensor((5000,), name="unused")
    second = g.input((1, 6, 6, 8), name="second")
    first = g.input((1, 6, 6, 3), FLOAT, name="first", shape_signature=(-1, 6, 6, 3))
    x = g.conv(g.apply("QUANTIZE", first, dtype=DataType.INT8), 8)
    y = g.apply("CUMSUM", x, g.constant(-3), exclusive=False, reverse=True)
    flat = g.reshape(g.conv(y, 4, stride=2), (1, 36))
    outputs = g.apply("DEQUANTIZE", flat, dtype=FLOAT), g.binary("ADD", x, second, name="sum")
    signature = Signature("serve", 0, (("b", second), ("a", first)), (("out", outputs[1]),))
    model = replace(g.model(*outputs), signatures=(signature,), metadata=(("labels", b"cat"),))
    return with_offline_plan(model, [0] * len(g.tensors))


def test_the_interface_and_the_metadata_are_kept():
    original, model = mixed(), written(mixed())
    before, after = original.subgraphs[0], model.subgraphs[0]
    for ends in ("inputs", "outputs"):
        tensors = ([graph.tensors[i] for i in getattr(graph, ends)] for graph in (before, after))
        assert next(tensors) == next(tensors)
    (signature,) = model.signatures
    named = [(name, after.tensors[i].name) for name, i in signature.inputs + signature.outputs]
    assert (signature.key, named) == ("serve", [("b", "second"), ("a", "first"), ("out", "sum")])
    assert [name for name, _ in model.metadata] == ["labels", "OfflineMemoryAllocation"]
    assert model.metadata[0][1] == b"cat"
    assert "unused" not in {tensor.name for tensor in after.tensors}


def test_cpu_operators_stand_untouched_between_the_stretches():
    model = written(mixed())
    assert labels(model) == ["QUANTIZE", "ethos-u", "CUMSUM", "ethos-u", "DEQUANTIZE"]
    ours, theirs = model.subgraphs[0].operators[2], mixed().subgraphs[0].operators[2]
    assert replace(ours, inputs=theirs.inputs, outputs=theirs.outputs) == theirs


def test_every_tensor_has_a_place_and_constants_are_aligned_in_the_file():
    compiled = compile_model(planned(mixed(), cpu_tensor_alignment=64))
    model = read_model(compiled.data)
    for tensor, offset in zip(model.tensors_by_id(), read_offline_plan(model), strict=True):
        if tensor.is_constant:
            assert offset == -1 and compiled.data.index(tensor.data) % 16 == 0
        else:
            assert offset >= 0 and offset % 64 == 0


@pytest.mark.parametrize("mode", ["Shared_Sram", "Dedicated_Sram"])
@pytest.mark.parametrize("padding", range(0, 32, 8))
@pytest.mark.parametrize("alignment", [16, 32])
def test_what_the_driver_is_given_starts_on_a_cache_line(mode, padding, alignment):
    """The inputs and outputs lie in the scratch region, and are on lines only if that is asked."""
    model = replace(mixed(), metadata=(("filler", b"x" * (padding + 1)),))
    target = load_target("ethos-u65-256", memory_mode=mode)
    data = compile_model(planned(model, target, cpu_tensor_alignment=alignment)).data
    (graph,), offsets = read_model(data).subgraphs, read_offline_plan(read_model(data))
    first, second = (op for op in graph.operators if op.runs_streams)
    for op in first, second:
        stream, constants, scratch, _, *ends = (*op.inputs, *op.outputs)
        assert [data.index(graph.tensors[i].data) % 32 for i in (stream, constants)] == [0, 0]
        assert offsets[scratch] == 0
        for end in ends:
            assert offsets[end] % alignment == 0
            assert offsets[end] + graph.tensors[end].size_bytes <= graph.tensors[scratch].size_bytes


@pytest.mark.parametrize("mode", ["Shared_Sram", "Sram_Only", "Dedicated_Sram"])
@pytest.mark.parametrize("build", [mixed, bottleneck])
def test_the_file_read_back_has_the_figures_that_were_reported(build, mode):
    target = load_target("ethos-u65-256", memory_mode=mode)
    compiled = compile_model(planned(build(), target))
    ours, again = compiled.plan.memory, plan(compiled.data, target).memory
    assert {a: (u.used, u.exact) for a, u in again.items()} == {
        a: (u.used, True) for a, u in ours.items()
    }
    types = [use for area in ours.values() for kind, use in area.types.items() if "Perm" in kind]
    assert sum(use.used for use in types) == len(compiled.data) and all(use.exact for use in types)


def test_an_arena_that_is_smaller_than_the_cache_is_reported_as_the_runtime_makes_it():
    result = planned(bottleneck(), "ethos-u65-256", disable=["cascading"])
    arena = result.memory["Dram"].types["Scratch"]
    assert (arena.lower_bound, arena.used) == (4096, sram(result)) == (4096, 65536)
    assert "makes it as large as the cache" in result.notes[0]


def test_a_view_between_cpu_operators_needs_no_reshape_kernel():
    g = GraphBuilder()
    x = g.reshape(g.apply("QUANTIZE", g.input((1, 4, 8), FLOAT), dtype=DataType.INT8), (1, 32))
    model = g.model(g.apply("DEQUANTIZE", g.reshape(x, (2, 16)), dtype=FLOAT))
    assert labels(written(model)) == ["QUANTIZE", "RESHAPE", "RESHAPE", "DEQUANTIZE"]
    model = g.model(model.subgraphs[0].outputs[0], g.apply("ABS", g.input((4,))), x)
    compiled = compile_model(planned(model))
    assert compiled.kernels == ("DEQUANTIZE", "QUANTIZE", "ethos-u")
    assert verify_model(compiled).tensors == 5
    assert sram(plan(compiled.data)) == sram(compiled.plan)


def test_state_is_kept_from_later_kernels_on_the_real_runtime(tflite_micro, monkeypatch):
    runs = [[np.random.RandomState(n).normal(size=(1, 8)).astype("f4")] for n in range(4)]
    expected = np.array(tflite_micro.run(stateful(), runs))
    guarded = written(stateful(), ignore_ops=["MEAN"])
    assert labels(guarded)[-2:] == ["MEAN", "RESHAPE"]
    assert np.array_equal(tflite_micro.run(guarded, runs), expected)

    monkeypatch.setattr(npu_container._NpuSubgraphWriter, "hold", lambda self: None)
    with pytest.raises(VerificationError, match="kernel scratch: TFLite Micro may lend 'state'"):
        compile_model(planned(stateful(), ignore_ops=["MEAN"]))
    monkeypatch.setattr("npu_alloc.verify.container.check_kernel_scratch", lambda *_: None)
    bare = compile_model(planned(stateful(), ignore_ops=["MEAN"]))
    assert not np.array_equal(tflite_micro.run(read_model(bare.data), runs), expected)
    with pytest.raises(VerificationError, match=r"unwritten.*'state'"):
        verify_model(bare)


def test_the_scratch_tensor_keeps_state_until_the_last_stretch(tflite_micro):
    assert labels(written(stateful())) == ["SVDF", "QUANTIZE", "ethos-u"]


def test_the_real_runtime_gives_the_planned_bytes_to_its_head(tflite_micro, tmp_path):
    compiled = compile_model(planned(mixed(), ignore_ops="CONV_2D,ADD"))
    (tmp_path / "m.tflite").write_bytes(compiled.data)
    script = (
        "import sys; from tflite_micro.python.tflite_micro import runtime;"
        "runtime.Interpreter.from_file(sys.argv[1], arena_size=65536).print_allocations()"
    )
    command = [sys.executable, "-c", script, tmp_path / "m.tflite"]
    printed = subprocess.run(command, capture_output=True, text=True).stderr
    assert int(re.search(r"allocation head (\d+) bytes", printed)[1]) == sram(compiled.plan)


IMAGE = (1, 12, 6, 4)


def branch(seed):
    g = GraphBuilder(f"branch_{seed}", seed)
    return g.subgraph(g.conv(g.conv(g.input(IMAGE), 24), 4))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256"])
def test_branches_get_streams_of_their_own_and_one_for_all_their_calls(accelerator):
    g = GraphBuilder()
    condition, x = g.input((1,), BOOL), g.conv(g.input(IMAGE), 4)
    y = x
    for then, otherwise in ((1, 2), (2, 1)):
        result = g.tensor(IMAGE)
        g.operator(
            "IF", [condition, y], [result], then_subgraph_index=then, else_subgraph_index=otherwise
        )
        y = result
    model = written(g.model(g.binary("ADD", x, y), callees=[branch(1), branch(2)]), accelerator)
    assert labels(model) == ["ethos-u", "IF", "IF", "ethos-u"]
    assert labels(model, 1) == labels(model, 2) == ["ethos-u"]


def test_a_loop_runs_its_stream_each_time_round():
    test, body, g = GraphBuilder("test"), GraphBuilder("body"), GraphBuilder()
    counter = test.input((1,), DataType.INT8)
    test.input(IMAGE)
    goes_on = test.apply("LESS", counter, test.constant([100], DataType.INT8), dtype=BOOL)
    stepped = body.binary("ADD", body.input((1,)), body.constant([57], DataType.INT8))
    callees = [test.subgraph(goes_on), body.subgraph(stepped, body.conv(body.input(IMAGE), 4))]
    results = [g.tensor((1,)), g.tensor(IMAGE)]
    g.operator(
        "WHILE",
        [g.input((1,)), g.input(IMAGE)],
        results,
        cond_subgraph_index=1,
        body_subgraph_index=2,
    )
    assert labels(written(g.model(*results, callees=callees)), 2) == ["ethos-u"]


def test_resource_variables_carry_over_between_runs():
    def handle(builder):
        result = builder.tensor((), DataType.RESOURCE)
        builder.operator("VAR_HANDLE", [], [result], container=b"", shared_name=b"total")
        return result

    start, g = GraphBuilder("start"), GraphBuilder()
    start.operator("ASSIGN_VARIABLE", [handle(start), start.constant([5] * 8, DataType.INT8)], [])
    g.operator("CALL_ONCE", [], [], init_subgraph_index=1)
    variable, old = handle(g), g.tensor((8,))
    g.operator("READ_VARIABLE", [variable], [old])
    total = g.binary("SUB", g.input((8,)), old)
    g.operator("ASSIGN_VARIABLE", [variable, total], [])
    assert "ethos-u" in labels(written(g.model(total, callees=[start.subgraph()])))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"signatures": (Signature("s", 0, (("a", 1),), ()),)}, "signature 's' has no input"),
        ({"signatures": (Signature("s", 3, (("a", 0),), ()),)}, "signature 's' has no input"),
        ({"unread": ("something new",)}, "would lose something new"),
    ],
)
def test_a_model_that_cannot_be_kept_whole_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        compile_model(plan(replace(bottleneck(), **change)))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "cpu"])
def test_a_file_that_asks_for_another_arena_than_the_plan_is_caught(accelerator, monkeypatch):
    def shifted(data):
        model = read_model(data)
        return with_offline_plan(model, [n + 64 * (n >= 0) for n in read_offline_plan(model)])

    result = planned(bottleneck(), accelerator)
    monkeypatch.setattr("npu_alloc.records.request.read_model", shifted)
    with pytest.raises(VerificationError, match="container: it asks for"):
        compile_model(result)
