"""The real runtime, driver and CPU kernels run a whole file, and only the NPU is simulated."""

from collections import Counter

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from npu_alloc import load_target
from npu_alloc.target.families import u55
from npu_alloc.target.families.family import Feature
from tests.support.cpu import PLAIN
from tests.support.firmware import U55, looping, trial_of
from tests.support.kernels import INT8, INT16, UINT8, layer, lstm, svdf
from tests.support.models import bottleneck, random_networks, stateful
from tests.support.u85_operators import with_variable
from tflite_frontend.model.builder import GraphBuilder, quantized
from tools.firmware.judging import Result, judge
from tools.firmware.runtime import MACS

ON_CPU = ["ADD", "MUL", "CONCATENATION", "RESHAPE", "PAD", "DEPTHWISE_CONV_2D", "MEAN"]


def target(accelerator=U55, mode="Shared_Sram", **flags):
    return load_target(accelerator, system_config="Ethos_U65_High_End", memory_mode=mode, **flags)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("batch", range(8))
def test_random_networks_with_any_operators_on_the_cpu(firmware, batch):
    seen = Counter()

    @seed(batch)
    @settings(max_examples=30)
    @given(
        random_networks(),
        st.sampled_from(list(MACS)),
        st.sampled_from(["Shared_Sram", "Sram_Only", "Dedicated_Sram"]),
        st.sampled_from(["Size", "Performance"]),
        st.sets(st.sampled_from(ON_CPU)),
    )
    def check(model, accelerator, mode, optimise, ignored):
        is_unsigned = model.subgraphs[0].tensors[0].dtype is UINT8  # The CPU has no such kernels.
        options = {"optimise": optimise, "ignore_ops": () if is_unsigned else ignored}
        verdict = judge(trial_of(model, target(accelerator, mode), **options), firmware, runs=1)
        assert verdict.result is not Result.FAILED, verdict.why
        seen.update([verdict.result, *["between"] * bool(verdict.ran and verdict.ran.streams > 1)])

    check()
    assert seen[Result.EQUAL] >= 10 and seen[Result.CANNOT_RUN] <= 3 and seen["between"], seen


@pytest.mark.parametrize("mode", ["Shared_Sram", "Dedicated_Sram"])
def test_streams_in_branches_and_loops_with_a_resource_variable(equal, mode):
    _, ran = equal(looping(), target(mode=mode), runs=3)
    assert ran.streams == 3 * 5


def test_a_dedicated_cache_is_the_drivers_fast_memory(equal):
    plan, ran = equal(bottleneck(), target(mode="Dedicated_Sram"))
    assert plan.memory["Sram"].used > 0 and ran.streams == 2


def test_state_outlasts_a_stream(equal):
    assert equal(stateful(), U55, runs=3)[1].streams == 3


@pytest.mark.parametrize("model", [svdf(INT8, 2, 9, 2), lstm(INT8, 2, 9), lstm(INT16, 2, 9)])
def test_state_of_cmsis_nn_between_two_streams(equal, model):
    (graph,), g = model.subgraphs, GraphBuilder()
    g.tensors, (source,), (result,) = list(graph.tensors), graph.inputs, graph.outputs
    x = g.input(g.shape(source), g.tensors[source].dtype)
    g.operator("ADD", [x, x], [source], **PLAIN)
    g.operators += graph.operators
    model, ignored = g.model(g.binary("MUL", result, result, **PLAIN)), [graph.operators[0].kind]
    assert equal(model, U55, runs=3, ignore_ops=ignored)[1].streams == 6


def test_what_the_firmware_has_no_kernel_for_is_held_to_the_reference(firmware):
    verdict = judge(trial_of(layer("conv", UINT8, (1, 6, 6, 3), 8), U55), firmware)
    assert verdict.result is Result.EQUAL_TO_REFERENCE
    assert "cannot run the original" in verdict.why and "CONV_2D" in verdict.why


@pytest.mark.parametrize(
    ("name", "result"), [(U55, Result.EQUAL_TO_REFERENCE), ("cpu", Result.CANNOT_RUN)]
)
def test_a_kernel_that_reads_stray_bytes_is_told_from_our_fault(firmware, name, result):
    g = GraphBuilder()
    model = g.model(g.binary("MAXIMUM", g.input((1, 9, 6, 8)), g.input((1, 9, 1, 1))))
    verdict = judge(trial_of(model, name), firmware)
    assert verdict.result is result and "nothing has written" in verdict.why


def test_a_kernel_that_cmsis_nn_gets_wrong_is_told_from_our_fault(firmware):
    verdict = judge(
        trial_of(layer("conv", INT8, (1, 1, 64, 4), 8, (1, 3), 2, 1, "VALID"), U55), firmware
    )
    assert verdict.result is Result.EQUAL_TO_REFERENCE
    assert "other values than TFLite Micro's own" in verdict.why


def test_a_difference_that_a_note_names_is_told_from_our_fault(firmware):
    g = GraphBuilder()
    x = g.input((1, 4096), quantization=quantized(8, 5))
    model = g.model(g.apply("LOGISTIC", x, quantization=quantized(1 / 256, -128)))
    verdict = judge(trial_of(model, U55), firmware)
    assert verdict.result is Result.EQUAL_TO_REFERENCE
    assert "a note names TFLite Micro's error in LOGISTIC #0" in verdict.why


def of_two(kind, first, second, **fields):
    g = GraphBuilder()
    x, y = g.input(first), g.input(second)
    return g.model(g.apply(kind, x, y, **fields))


def padded(shape):
    g = GraphBuilder()
    return g.model(g.pad(g.input(shape), [(0, 0)] + [(1, 0)] * (len(shape) - 1)))


@pytest.mark.parametrize(
    "model",
    [
        of_two("FULLY_CONNECTED", (3, 4), (5, 4), shape=(3, 5), fused_activation_function="NONE"),
        *(of_two("MAXIMUM", (1, 9, 6, 8), s) for s in [(8,), (1,), (1, 9, 1, 1), (1, 9, 6, 1)]),
        *map(padded, [(1, 9, 6), (1, 9, 6, 4)]),
        *(layer("conv", INT8, (1, 1, 64, 4), 8, (1, 3), n, 1, "VALID") for n in (1, 2)),
    ],
)
def test_a_note_tells_of_just_the_operators_that_cmsis_nn_gets_wrong(firmware, model):
    on_npu, on_cpu = (trial_of(model, name) for name in (U55, "cpu"))
    is_wrong = judge(on_npu, firmware, runs=1).result is not Result.EQUAL
    notes = [note for note in on_cpu.compiled.plan.notes if "CMSIS-NN's kernel" in note]
    assert len(notes) == is_wrong
    if is_wrong and "wrong values" in notes[0]:
        assert any("NPU gives the true values" in note for note in on_npu.compiled.plan.notes)


def test_the_runtime_gives_a_held_variable_its_first_value(equal, monkeypatch):
    """Only a U85 holds variables, and this firmware has no driver for one. But the runtime's part
    is the same for any NPU, and int8 state needs nothing but copies."""
    monkeypatch.setattr(u55.U55, "features", u55.U55.features | {Feature.VARIABLES})
    plan, _ = equal(with_variable(INT8, -7), target(), runs=3)
    assert not plan.cpu_operators
