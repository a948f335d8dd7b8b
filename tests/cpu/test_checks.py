"""Each check of a model for a part with no NPU catches the faults that it is there for."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, VerificationError, compile_model, verify_model
from npu_alloc.liveness import live_ranges
from npu_alloc.schedule.cpu import placing, stripe_padding
from npu_alloc.verify.plan.same_rows import check_same_rows
from npu_alloc.verify.reference import host
from tests.support.cpu import PLAIN, funnel_model, on_cpu, written
from tests.support.models import stateful
from tflite_frontend import write_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Model, Operator, Subgraph
from tflite_frontend.model.offline_plan import read_offline_plan, with_offline_plan


def edited(model, kind, edit):
    """`edit` gets the last operator of that kind and the tensors, and gives another operator."""
    (graph,) = model.subgraphs
    tensors, operators = list(graph.tensors), list(graph.operators)
    at = max(at for at, op in enumerate(operators) if op.kind == kind)
    operators[at] = edit(operators[at], tensors) or operators[at]
    graph = replace(graph, tensors=tuple(tensors), operators=tuple(operators))
    return replace(model, subgraphs=(graph,))


def shifted(*by):
    def edit(op, tensors):
        values = tensors[op.inputs[1]].values()
        data = (values + np.reshape(by, values.shape)).astype("<i4").tobytes()
        tensors.append(replace(tensors[op.inputs[1]], data=data))
        return replace(op, inputs=(op.inputs[0], len(tensors) - 1, *op.inputs[2:]))

    return edit


def with_options(**options):
    return lambda op, tensors: replace(op, options={**op.options, **options})


def requantised(op, tensors):
    tensors[op.outputs[0]] = replace(tensors[op.outputs[0]], quantization=quantized(0.5))


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("SLICE", shifted(0, -1, 0, 0)),
        ("CONCATENATION", lambda op, _: replace(op, inputs=op.inputs[::-1])),
        ("DEPTHWISE_CONV_2D", with_options(fused_activation_function="RELU")),
        ("DEPTHWISE_CONV_2D", requantised),
        ("CONV_2D", lambda op, _: replace(op, inputs=op.inputs[:2])),
        ("PAD", shifted(0, 0, 1, -1, 0, 0, 0, 0)),
        ("PAD", shifted(0, 0, 0, 0, 1, -1, 0, 0)),
    ],
)
def test_stripes_that_compute_something_else(kind, edit):
    result = on_cpu(funnel_model())
    check_same_rows(result.model, result.rewrite.written)
    with pytest.raises(VerificationError, match="is another"):
        check_same_rows(result.model, edited(result.rewrite.written, kind, edit))


def test_false_padding_that_is_kept_is_caught_while_planning(monkeypatch):
    def careless(slide, height, needed, wanted):
        return stripe_padding.Band(wanted, wanted, keeps_same=True)

    monkeypatch.setattr(stripe_padding, "_with_same_padding", careless)
    with pytest.raises(VerificationError, match=r"row .* of 'out' is another"):
        on_cpu(funnel_model())


def test_a_pool_is_not_padded_with_zeros():
    def model(pads):
        g = GraphBuilder()
        x = g.input((1, 8, 8, 4))
        y = g.tensor((1, 8, 8, 4))
        source = g.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]) if pads else x
        options = dict.fromkeys(["filter_height", "filter_width"], 3) | {
            "stride_h": 1,
            "stride_w": 1,
        }
        g.operator("MAX_POOL_2D", [source], [y], padding="VALID" if pads else "SAME", **options)
        return g.model(y)

    with pytest.raises(VerificationError, match="is another"):
        check_same_rows(model(False), model(True))


@pytest.mark.parametrize("position", [0, -1])
def test_a_part_that_lies_beside_its_place(monkeypatch, position):
    def wrong(*arguments):
        nests = right(*arguments)
        if nests:
            tensor = [t for t, (_, offset) in nests.items() if offset][position]
            nests[tensor] = nests[tensor][0], nests[tensor][1] - 16
        return nests

    right = placing.find_nests
    monkeypatch.setattr(placing, "find_nests", wrong)
    with pytest.raises(VerificationError, match=r"in place|replay"):
        on_cpu(funnel_model())


def test_rows_that_are_given_up_too_soon(monkeypatch):
    def wrong(buffer, parts):
        found = right(buffer, parts)
        windows = (replace(w, held=replace(w.held, start=w.held.stop - 16)) for w in found.windows)
        return replace(found, windows=tuple(windows))

    right = live_ranges.held_in_parts
    monkeypatch.setattr(live_ranges, "held_in_parts", wrong)
    with pytest.raises(VerificationError, match=r"in place|replay"):
        on_cpu(funnel_model())


def test_no_operator_runs_in_place_over_a_tensor_whose_slice_is_still_needed(tflite_micro):
    g = GraphBuilder()
    x, size = g.input((1, 64, 8, 8)), (1, 1, 8, 8)
    row = g.apply("SLICE", x, g.constant([0, 0, 0, 0]), g.constant(size), shape=size)
    assert verify_model(compile_model(on_cpu(g.model(g.binary("ADD", x, row, **PLAIN))))).runs == 3


def with_offsets(compiled, offsets):
    model = with_offline_plan(compiled.plan.rewrite.written, offsets)
    plan = replace(compiled.plan, arena=replace(compiled.plan.arena, measured=None))
    return replace(compiled, data=write_model(model), plan=plan)


def test_the_runtime_shows_a_plan_whose_tensors_collide(tflite_micro):
    compiled = compile_model(on_cpu(funnel_model()))
    count = len(compiled.plan.rewrite.written.tensors_by_id())
    with pytest.raises(VerificationError, match=r"in run 1 of 3.* of 'out' differ"):
        verify_model(with_offsets(compiled, [0] * count))


def test_the_runtime_shows_damaged_state_from_the_second_run(tflite_micro):
    (graph,) = stateful().subgraphs
    svdf = graph.operators[0]
    last = Operator("NEG", svdf.outputs, (len(graph.tensors),))
    tensors = *graph.tensors, replace(graph.tensors[svdf.outputs[0]], name="out")
    result = on_cpu(Model((Subgraph("", tensors, (svdf, last), graph.inputs, last.outputs),)))
    offsets, (graph,) = read_offline_plan(written(result)), result.model.subgraphs
    state = next(n for n, tensor in enumerate(graph.tensors) if tensor.is_variable)
    offsets[state] = offsets[graph.outputs[0]] = 1024
    broken = with_offsets(compile_model(result), offsets)
    verify_model(broken, runs=1)
    with pytest.raises(VerificationError, match=r"in run 2 of 3"):
        verify_model(broken)


def test_a_file_that_the_runtime_refuses_is_our_fault(tflite_micro):
    with pytest.raises(VerificationError, match="takes the original"):
        verify_model(with_offsets(compile_model(on_cpu(funnel_model())), [0]))


def test_an_original_that_it_refuses_is_not(tflite_micro):
    g = GraphBuilder()
    compiled = compile_model(on_cpu(g.model(g.conv(g.input((1, 4, 4, 4), DataType.UINT8), 4))))
    with pytest.raises(InputError, match="does not run the original"):
        verify_model(compiled)


def test_a_runtime_that_needs_more_than_the_estimate_is_named(tflite_micro, monkeypatch):
    def larger(data, guess):
        return replace(measure(data, guess), smallest=guess + 16)

    measure = host.measure_arena
    monkeypatch.setattr(host, "measure_arena", larger)
    assert "more than the" in compile_model(on_cpu(funnel_model())).plan.warnings[0]


def test_without_the_wheel_it_is_simulated(only_litert):
    pytest.importorskip("ai_edge_litert")
    found = verify_model(compile_model(on_cpu(funnel_model())))
    assert (found.reference, found.simulated, found.interpreted) == ("LiteRT", True, False)
