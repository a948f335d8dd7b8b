"""A raw file has what Vela's has, and runs as the Cortex-M runtime would run it."""

import io
from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import (
    Constraints,
    InputError,
    Memory,
    Options,
    Rule,
    VerificationError,
    compile_model,
    load_target,
    plan,
    plan_shared,
    verify_model,
)
from tests.support.tosa import built
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.raw import read_raw, write_raw
from tools.tosa.comparing import TARGET, by_vela

RAW = load_target("ethos-u55-128", output_format="raw")
DEDICATED = load_target("ethos-u65-256", memory_mode="Dedicated_Sram", output_format="raw")


def funnel():
    g = GraphBuilder()
    return g.model(g.conv(g.conv(g.input((1, 12, 12, 3), name="image"), 32), 4, stride=2))


def arrays(data):
    with np.load(io.BytesIO(data), allow_pickle=True) as file:
        return dict(file)


def test_it_has_velas_keys_in_velas_forms(tosa_reference):
    data = built(lambda g, x: (g.conv(x, 8), g.unary("NEGATE", g.input((3, 5), "int16"))))
    ours, theirs = arrays(compile_model(plan(data, TARGET)).data), arrays(by_vela(data))
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        assert ours[key].shape == value.shape
        assert ours[key].dtype.kind == value.dtype.kind or not value.size
        if key.endswith(("_region", "elem_size", "put_shape", "quantization")):
            assert repr(ours[key].tolist()) == repr(value.tolist())


def test_a_tflite_model_on_the_npu_is_written_with_exact_figures(verified):
    planned = plan(model := funnel(), RAW)
    verified(planned)
    compiled = compile_model(planned)
    file, memory = arrays(compiled.data), compiled.plan.memory
    assert file["scratch_size"] == memory["Sram"].used == memory["Sram"].total
    stored = sum(len(file[key].tobytes()) for key in ("cmd_data", "weight_data"))
    assert stored == memory["OffChipFlash"].used and memory["OffChipFlash"].exact
    (stated,), image = file["input_quantization"], model.subgraphs[0].tensors[0]
    assert (stated["scale"][0], stated["zero_point"][0]) == pytest.approx(image.scaling)
    assert compiled.kernels == () and compile_model(planned).data == compiled.data


def test_the_scratch_need_not_span_a_dedicated_cache(verified):
    planned = plan(funnel(), DEDICATED, Options(optimise="Performance"))
    verified(planned)
    file = arrays(compile_model(planned).data)
    assert (
        file["scratch_size"]
        == planned.memory["Dram"].types["Scratch"].used
        < file["scratch_fast_size"]
    )
    assert file["scratch_fast_region"] == 2


@pytest.mark.parametrize("target", [RAW, DEDICATED])
def test_variables_are_listed_and_last_from_run_to_run(verified, target):
    g = GraphBuilder()
    verified(planned := plan(g.model(g.lstm(g.input((1, 3, 4)), 5)), target), runs=3)
    file = arrays(compile_model(planned).data)
    assert sorted(file["variable_elem_size"]) == [1, 2] and set(file["variable_region"]) == {1}


def test_reserved_bytes_and_preserved_inputs_survive_a_run(verified):
    constraints = Constraints(memories=[Memory("arena", reserved=[(0, 64)])])
    planned = plan(funnel(), RAW, Options(constraints=constraints, preserve_inputs=True))
    assert verified(planned).preserved == 1
    assert arrays(compile_model(planned).data)["input_offset"][0] >= 64


@pytest.mark.parametrize(
    ("target", "damage"),
    [
        (RAW, lambda raw: {"scratch_bytes": raw.scratch_bytes - 16}),
        (RAW, lambda raw: {"offsets": [[raw.offsets[0][0] + 16], *raw.offsets[1:]]}),
        (DEDICATED, lambda raw: {"fast_bytes": 0}),
    ],
)
def test_verifying_runs_the_file_itself(verified, target, damage):
    compiled = compile_model(plan(funnel(), target, Options(optimise="Performance")))
    raw = read_raw(compiled.data, ends := compiled.plan.request.ends)
    with pytest.raises(VerificationError):
        verify_model(replace(compiled, data=write_raw(replace(raw, **damage(raw)), ends)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (Options(ignore_ops=["CONV_2D"]), "no CPU operators, but CONV_2D #0 stays on the CPU"),
        (Options(stream_input=True), "none can be streamed or external"),
        (
            Options(constraints=Constraints(rules=[Rule(name="image", external=True)])),
            "none can be streamed or external",
        ),
    ],
)
def test_what_its_runtime_cannot_do_is_refused(options, cause):
    with pytest.raises(InputError, match=f"{cause}.* --output-format tflite"):
        plan(funnel(), RAW, options)


def test_it_is_for_one_model_on_an_npu():
    with pytest.raises(InputError, match="raw files share no arena"):
        plan_shared([funnel(), funnel()], RAW)
    with pytest.raises(InputError, match="a raw file is for an NPU"):
        load_target("cpu", output_format="raw")


def test_a_raw_file_is_no_model_to_compile(verified):
    with pytest.raises(InputError, match="a raw file, which is compiled already"):
        plan(compile_model(plan(funnel(), RAW)).data)
