"""These tests compare a compiled model with its original."""

import os
from dataclasses import replace

import pytest

from npu_alloc import InputError, VerificationError, compile_model, verify_model
from npu_alloc.support import child_process
from npu_alloc.verify.reference import bounds, model_faults, original, preparation
from tests.support import streams
from tests.support.models import planned
from tests.support.operators import model_of, strided_slice, transposed_conv
from tests.support.streams import edited, with_tensor
from tests.support.u85_operators import with_variable
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Quantization
from tflite_frontend.model.offline_plan import read_offline_plan, with_offline_plan
from tflite_frontend.normalise import shapes

pytestmark = pytest.mark.usefixtures("verified")


def classifier():
    """Its softmax has one class, so its output is the same whatever happens before."""
    g = GraphBuilder()
    x = g.conv(g.conv(g.conv(g.input((1, 8, 8, 4)), 16), 16, name="second"), 16)
    return g.model(g.softmax(g.fully_connected(g.reshape(x, (1, 1024)), 1)))


def test_the_first_pass_that_differs_is_named_although_the_output_hides_it():
    good = compile_model(planned(classifier()))
    assert verify_model(good).tensors == 5
    damaged = edited(good, streams.SCALE_BASE, lambda address: 0, 1)
    with pytest.raises(VerificationError, match=r"CONV_2D #1 is the first to differ.*'second'"):
        verify_model(damaged)


def test_a_cpu_operator_that_reads_at_a_wrong_offset_is_named():
    g = GraphBuilder()
    x = g.conv(g.input((1, 4, 4, 4), name="in"), 4, name="made")
    model = g.model(g.apply("DEQUANTIZE", x, dtype=DataType.FLOAT32))
    good = compile_model(planned(model, tensor_allocator="LinearAlloc"))
    file = read_model(good.data)
    offsets, names = read_offline_plan(file), [tensor.name for tensor in file.tensors_by_id()]
    offsets[names.index("made")] = offsets[names.index("in")]
    with pytest.raises(VerificationError, match="the input of DEQUANTIZE #1 is the first"):
        verify_model(replace(good, data=write_model(with_offline_plan(file, offsets))))


def test_tflite_micro_is_the_reference_unless_it_lacks_a_kernel(tflite_micro, verified):
    references = []
    for dtype in (DataType.INT8, DataType.UINT8):
        g = GraphBuilder()
        references.append(
            verified(planned(g.model(g.conv(g.input((1, 4, 4, 4), dtype), 4)))).reference
        )
    assert references == ["TFLite Micro", "LiteRT"]


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.INT16])
@pytest.mark.parametrize("has_bias", [True, False])
def test_litert_rounding_of_fully_connected_layers_is_no_alarm(
    verified, only_litert, monkeypatch, dtype, has_bias
):
    g = GraphBuilder()
    x = g.fully_connected(g.fully_connected(g.input((300, 40), dtype), 100), 100)
    if not has_bias:
        g.operators[:] = [replace(op, inputs=(*op.inputs[:2], None)) for op in g.operators]
    plan = planned(g.model(x))
    assert verified(plan).inexact == ()
    monkeypatch.setattr(preparation, "_as_convolution", lambda op, name, tensors: [op])
    with pytest.raises(VerificationError, match="FULLY_CONNECTED #0 is the first"):
        verified(plan)


def differing(kind):
    """Build an operator on which the references disagree, and a layer that would magnify that."""
    g = GraphBuilder()
    if kind == "SOFTMAX":
        x = g.softmax(g.input((1, 30, 20, 6), DataType.INT16))
    else:
        x = g.input((1, 30, 20, 6), quantization=quantized(1 / 256, 80))
        x = g.apply(kind, x, quantization=quantized(1 / 128))
    return g.model(
        g.apply("ABS", x, quantization=quantized(g.tensors[x].quantization.scales[0] / 4))
    )


@pytest.mark.parametrize("kind", ["SOFTMAX", "TANH"])
def test_where_the_references_differ_we_match_tflite_micro(tflite_micro, verified, kind):
    assert verified(planned(differing(kind))).inexact == ()


@pytest.mark.parametrize("kind", ["SOFTMAX", "TANH"])
def test_and_are_within_the_bound_of_litert(verified, only_litert, monkeypatch, kind):
    (name,) = verified(planned(differing(kind))).inexact
    assert name.startswith(f"{kind} #0")
    monkeypatch.setattr(bounds, "LITERT_BOUNDS", {})
    with pytest.raises(VerificationError, match=kind):
        verified(planned(differing(kind)))


def test_a_model_that_no_reference_runs_is_bad_input_with_their_reasons(verified):
    g = GraphBuilder()
    with pytest.raises(InputError, match=r"no reference runs the original.*LiteRT says.*MyKernel"):
        verified(planned(g.model(g.apply("MyKernel", g.input((4,))))))


def test_a_cpu_operator_that_only_litert_takes_is_warned_of(tflite_micro, cli, save):
    for count in (10, 11):
        g = GraphBuilder()
        x = g.conv(g.input((1, 4, 4, 4), DataType.UINT8), 4)
        x = g.apply("DEQUANTIZE", x, dtype=DataType.FLOAT32)
        status, out, err = cli(save(g.model(g.concatenate([x] * count, 3, name="all"))), "--verify")
        assert status == 0 and "against LiteRT" in out
        assert ("refuses the CONCATENATION that makes 'all'" in err) == (count == 11)


def test_a_reference_that_makes_another_shape_is_passed_over(tflite_micro, verified):
    cut = strided_slice(
        [0, 0, 0, 0], [1, 9, 7, 5], [1] * 4, (1, 1, 9, 7), ellipsis_mask=1, new_axis_mask=2
    )
    with pytest.raises(InputError, match=r"LiteRT gives .* where the file has \[1, 1, 9, 7\]"):
        verified(planned(model_of(cut, (1, 9, 7), DataType.INT8)))


def test_tflite_micro_is_no_reference_for_a_bias_that_it_misreads(tflite_micro, verified):
    model = model_of(transposed_conv((3, 3), (2, 2), "SAME"), (1, 4, 4, 4), DataType.INT16)
    index = model.subgraphs[0].operators[0].inputs[3]
    data = model.subgraphs[0].tensors[index].values().astype("<i4").tobytes()
    model = with_tensor(model, index, dtype=DataType.INT32, data=data)
    assert verified(planned(model)).reference == "LiteRT"


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.UINT8])
def test_hard_swish_follows_the_reference_for_its_type(tflite_micro, verified, dtype):
    """With these scales, the references round a multiplier differently."""
    g, zero = GraphBuilder(), 128 * (dtype is DataType.UINT8)
    x = g.input((4000,), dtype, quantization=quantized(0.07474963, zero - 45))
    model = g.model(g.apply("HARD_SWISH", x, quantization=quantized(0.05219588, zero - 23)))
    assert verified(planned(model)).inexact == ()


def test_a_model_with_variables_that_no_reference_runs_is_refused(verified, monkeypatch):
    def refuse(*_):
        raise child_process.CallFailed("no kernel")

    monkeypatch.setattr(original, "run_on", refuse)
    with pytest.raises(InputError, match="no reference runs the original"):
        verified(planned(with_variable(DataType.INT8, -7), "ethos-u85-256"))


@pytest.mark.parametrize(("kind", "dtype"), [("RSQRT", DataType.INT8), ("EXP", DataType.UINT8)])
def test_a_scale_with_no_zero_point_is_refused_as_the_references_refuse_it(verified, kind, dtype):
    g, bare = GraphBuilder(), Quantization((0.02,), ())
    model = g.model(g.apply(kind, g.input((64,), dtype, quantization=bare), quantization=bare))
    with pytest.raises(InputError, match="no reference runs the original"):
        verified(planned(model))


def test_without_a_reference_it_says_how_to_install_one(verified, monkeypatch):
    monkeypatch.setattr(original, "INTERPRETERS", ())
    with pytest.raises(InputError, match=r'pip install "\.\[verify\]"'):
        verified(planned(classifier()))


def test_a_bias_with_an_old_converters_axis_is_mended_for_litert(verified, only_litert):
    g = GraphBuilder()
    model = g.model(g.conv(g.input((1, 4, 4, 4)), 4, depthwise=True))
    quantization = replace(g.tensors[2].quantization, axis=3)
    assert verified(planned(with_tensor(model, 2, quantization=quantization))).tensors == 1


def test_the_sandbox_outlives_a_crash_and_keeps_printing_apart():
    with pytest.raises(child_process.CallFailed, match="crashed"):
        child_process.call(os._exit, 1)
    with pytest.raises(child_process.CallFailed, match="invalid literal"):
        child_process.call(int, "x")
    assert child_process.call(os.write, 1, b"noise") == 5
    assert child_process.call(os.write, 2, b"noise") == 5
    with pytest.raises(child_process.CallFailed, match=r"^invalid literal"):
        child_process.call(int, "x")


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_an_original_that_contradicts_itself_is_not_taken_for_our_fault(
    tflite_micro, verified, monkeypatch, target
):
    monkeypatch.delitem(shapes._RULES, "ABS")  # As for a kind whose shapes we cannot work out.
    g = GraphBuilder()
    x = g.apply("ABS", g.conv(g.input((1, 6, 4, 4)), 4), shape=(1, 60, 4, 4), name="grown")
    with pytest.raises(InputError, match=r"contradict each other: .* 'grown' the shape \[1, 6, "):
        verified(planned(g.model(x), target))


def test_a_constant_input_cannot_be_verified(verified):
    g = GraphBuilder()
    with pytest.raises(InputError, match="the input 'in' is a constant"):
        verified(planned(g.model(g.apply("RELU", g.input((4,), name="in", data=bytes(4))))))


@pytest.mark.parametrize(
    ("kind", "names"),
    [("IF", ("then", "else")), ("WHILE", ("cond", "body")), ("CALL_ONCE", ("init",))],
)
def test_a_call_that_does_not_fit_its_subgraph_cannot_be_verified(verified, kind, names):
    g, callee = GraphBuilder(), GraphBuilder("callee")
    inputs, result = [g.input((1,), DataType.BOOL), g.input((4,))], g.tensor((4,))
    g.operator(kind, inputs, [result], **{f"{name}_subgraph_index": 1 for name in names})
    model = g.model(result, callees=[callee.subgraph(callee.apply("RELU", callee.input((5,))))])
    with pytest.raises(InputError, match=f"{kind} #0 and its subgraphs do not take"):
        verified(planned(model))


def looping(step, outputs=lambda count, made, first, second: (count, made, first)):
    """Build a loop that counts to 3 by `step`."""
    g, condition, body = GraphBuilder(), GraphBuilder("condition"), GraphBuilder("body")
    ends = []
    for graph in (condition, body):
        ends.append([graph.input((1,), DataType.INT32), *map(graph.input, [(1, 4, 4, 4)] * 2)])
    less = condition.apply("LESS", ends[0][0], condition.constant([3]), dtype=DataType.BOOL)
    count, first, second = ends[1]
    count = body.binary("ADD", count, body.constant([step]), fused_activation_function="NONE")
    returned = outputs(count, body.conv(first, 4), first, second)
    results = [g.tensor((1,), DataType.INT32), g.tensor((1, 4, 4, 4)), g.tensor((1, 4, 4, 4))]
    inputs = [g.constant([0]), g.input((1, 4, 4, 4)), g.input((1, 4, 4, 4))]
    g.operator("WHILE", inputs, results, cond_subgraph_index=1, body_subgraph_index=2)
    return g.model(*results[1:], callees=[condition.subgraph(less), body.subgraph(*returned)])


@pytest.mark.parametrize(
    "outputs",
    [
        lambda count, made, first, second: (count, made, first),
        lambda count, made, first, second: (count, second, made),
        lambda count, made, first, second: (count, made, made),
    ],
)
def test_litert_is_a_sound_reference_for_a_loop_that_hands_values_on(
    verified, only_litert, outputs
):
    assert verified(planned(looping(1, outputs)), runs=3).reference == "LiteRT"


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_an_endless_loop_ends_at_the_time_limit(target):
    compiled = compile_model(planned(looping(0), target))
    with pytest.raises(InputError, match=r"WHILE #0 had not ended after the limit of 0.5 s"):
        verify_model(compiled, time_limit=0.5)
    assert verify_model(compile_model(planned(looping(1), target))).runs == 3


def test_so_does_a_loop_that_is_endless_only_in_the_written_file():
    good, endless = (compile_model(planned(looping(step))) for step in (1, 0))
    verify_model(good)  # The reference's process is running now.
    with pytest.raises(InputError, match="had not ended"):
        verify_model(replace(good, data=endless.data), time_limit=1)


def test_a_known_difference_inside_a_subgraph_is_not_taken_for_our_fault(verified, only_litert):
    g, callee = GraphBuilder(), differing("SOFTMAX").subgraphs[0]
    source, result = (callee.tensors[ends[0]] for ends in (callee.inputs, callee.outputs))
    inputs = [g.input((1,), DataType.BOOL), g.input(source.shape, source.dtype)]
    made = g.tensor(result.shape, result.dtype, result.quantization)
    g.operator("IF", inputs, [made], then_subgraph_index=1, else_subgraph_index=1)
    with pytest.raises(InputError, match=r"SOFTMAX #1.0 may round otherwise than on LiteRT"):
        verified(planned(g.model(made, callees=[callee])), runs=3)


def test_a_refusal_names_the_models_own_operator(cli, save):
    g = GraphBuilder()
    model = g.model(g.fully_connected(g.apply("RELU", g.input((1, 25))), 8))
    model = with_tensor(model, 4, dtype=DataType.INT16, quantization=quantized(0.002))
    status, _, err = cli(save(model), "--verify")
    assert status == 2 and "FULLY_CONNECTED #1" in err
    assert "CONV_2D" not in err and "out --verify" not in err


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.UINT8])
def test_a_softmax_on_which_the_references_abort_is_compared_in_floating_point(verified, dtype):
    g = GraphBuilder()
    model = g.model(g.softmax(g.input((4, 600), dtype, quantization=quantized(1e-3))))
    assert verified(planned(model)).tensors == 1


def test_types_that_contradict_each_other_are_not_taken_for_our_fault(tflite_micro, verified):
    g = GraphBuilder()
    x, size = g.conv(g.input((1, 6, 4, 4)), 4), g.constant([12, 8])
    fields = {"shape": (1, 12, 8, 4), "dtype": DataType.INT32, "align_corners": False}
    model = g.model(g.apply("RESIZE_NEAREST_NEIGHBOR", x, size, **fields))
    with pytest.raises(InputError, match="NEIGHBOR #1 mixes int8 with the int32"):
        model_faults.check_consistent(model)


def test_nor_is_a_kernel_that_leaves_its_output_unwritten(tflite_micro, verified):
    g = GraphBuilder()
    x, size = g.conv(g.input((1, 6, 4, 4)), 4), g.constant([6, 8], is_variable=True)
    model = g.model(
        g.apply("RESIZE_NEAREST_NEIGHBOR", x, size, shape=(1, 12, 8, 4), align_corners=False)
    )
    with pytest.raises(InputError, match="NEIGHBOR #1 gives values that depend on bytes outside"):
        verified(planned(model, ignore_ops=["RESIZE_NEAREST_NEIGHBOR"]))
    model_faults.check_consistent(classifier())


def test_nor_is_a_slice_whose_size_nothing_writes(tflite_micro, verified):
    g = GraphBuilder()
    x, size = g.input((1, 6, 4, 4)), g.tensor((4,), DataType.INT32)
    model = g.model(g.apply("SLICE", x, g.constant([0] * 4), size, shape=(1, 3, 4, 4)))
    with (
        child_process.time_limit(60),
        pytest.raises(InputError, match="SLICE #0 gives values that dep"),
    ):
        model_faults.check_consistent(model)


@pytest.mark.parametrize(
    ("kind", "results", "fault"),
    [
        ("SOFTMAX", [DataType.INT32], "mixes int8 with the int32"),
        ("MAXIMUM", [], "has no output"),
    ],
)
def test_nor_is_an_operator_without_a_fitting_output(kind, results, fault):
    g = GraphBuilder()
    x = g.input((1, 4))
    g.operator(kind, [x], [g.tensor((1, 4), dtype) for dtype in results])
    with pytest.raises(InputError, match=f"{kind} #0 {fault}"):
        model_faults.check_consistent(g.model(x))


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "fault"),
    [
        ("VAR_HANDLE", ["x"], ["y"], "has other operands than one handle"),
        ("READ_VARIABLE", ["x"], ["y"], "lacks a value, or a handle"),
        ("ASSIGN_VARIABLE", ["handle"], [], "lacks a value, or a handle"),
        ("ASSIGN_VARIABLE", ["handle", "handle"], [], "hands on .*, whose type is resource"),
    ],
)
def test_a_variable_with_unfit_operands_cannot_be_verified(kind, inputs, outputs, fault):
    g = GraphBuilder()
    named = {"x": g.input((4,)), "y": g.tensor((4,)), "handle": g.tensor((), DataType.RESOURCE)}
    g.operator("VAR_HANDLE", [], [named["handle"]], container="", shared_name="kept")
    g.operator(kind, [named[name] for name in inputs], [named[name] for name in outputs])
    with pytest.raises(InputError, match=f"{kind} #1 {fault}"):
        model_faults.check_simulable(g.model(named["x"]))


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_a_subgraph_may_be_handed_a_variable(tflite_micro, verified, target):
    g, callee = GraphBuilder(), GraphBuilder("callee")
    condition, handles = g.input((1,), DataType.BOOL), []
    for name in ("wanted", "other"):
        handles.append(g.tensor((), DataType.RESOURCE))
        g.operator("VAR_HANDLE", [], handles[-1:], container="", shared_name=name)
        g.operator("ASSIGN_VARIABLE", [handles[-1], g.input((1, 4))], [])
    result = g.tensor((1, 4))
    g.operator(
        "IF", [condition, handles[0]], [result], then_subgraph_index=1, else_subgraph_index=1
    )
    handle = callee.input((), DataType.RESOURCE)
    read = callee.apply("READ_VARIABLE", handle, shape=(1, 4), dtype=DataType.INT8)
    model = g.model(result, callees=[callee.subgraph(read)])
    assert verified(planned(model, target)).reference == "TFLite Micro"


def test_variables_that_are_handed_in_need_not_be_alike():
    g = GraphBuilder()
    first, second = (
        g.apply("READ_VARIABLE", g.input((), DataType.RESOURCE), shape=(n,), dtype=DataType.INT8)
        for n in (4, 8)
    )
    assert not list(model_faults.type_contradictions(g.model(first, second)))


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_a_depth_multiplier_of_0_is_set_from_the_channels(tflite_micro, verified, target):
    g = GraphBuilder()
    result = g.conv(g.input((1, 6, 4, 4)), 8, depthwise=True)
    sound, (op,) = g.model(result), g.operators
    g.operators[0] = replace(op, options={**op.options, "depth_multiplier": 0})
    plan = planned(g.model(result), target)
    assert verified(plan).reference == "TFLite Micro"
    assert "For DEPTHWISE_CONV_2D #0, the depth multiplier is set" in plan.notes[0]
    written, wanted = (read_model(compile_model(p).data) for p in (plan, planned(sound, target)))
    assert written == wanted
