"""Adding the flags of any advice to the command gives exactly the figures that it shows."""

import json
import shlex

import pytest

from npu_alloc.explain import trials
from npu_alloc.precompiled.contents import read_contents
from tests.support.models import detector
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

U55 = ("--accelerator-config", "ethos-u55-128")
U65 = ("--accelerator-config", "ethos-u65-256")
CPU = ("--accelerator-config", "cpu")
_TAKES_A_VALUE = ("--ignore-ops",)


def classifier(dtype=DataType.INT8, floats=False, anchors=1):
    """Like a detector's head, it ends in a large softmax, which the NPU does in int32."""
    g = GraphBuilder()
    x = g.input((1, 32, 32, 3), DataType.FLOAT32 if floats else dtype, name="image")
    x = g.conv(g.apply("QUANTIZE", x, dtype=dtype) if floats else x, 12, stride=2)
    x = g.reshape(x, (1, anchors, 3072 // anchors))
    scaling = quantized(1 / 256, -128 * (dtype is DataType.INT8))
    return g.model(g.apply("SOFTMAX", x, quantization=scaling, beta=1.0))


def without(words, flags):
    gone = {n for n, word in enumerate(words) if word in flags}
    gone |= {n + 1 for n in gone if words[n] in _TAKES_A_VALUE}
    return [word for n, word in enumerate(words) if n not in gone]


@pytest.fixture
def advised(cli):
    """Run a command, and then the same with each advice's flags. Return the advice by its flags."""

    def run(*words):
        out = cli(*words, "--explain", "--json", "-")[1]
        found = [
            a for a in json.loads(out)["explanation"]["advice"] if a["flags"] or a["leave_out"]
        ]
        for advice in found:
            again = *without(words, advice["leave_out"]), *advice["flags"]
            status, out, _ = cli(*again, "--json", "-")
            report = json.loads(out)
            sram = report["memory"]["Sram"]
            assert (sram["used"], sram["total"]) == (advice["sram_bytes"], advice["total_bytes"])
            assert ((report["performance"] or {}).get("cycles") or 0) == advice["cycles"]
            assert status == bool(advice["misses"])
        return {shlex.join(advice["leave_out"] + advice["flags"]): advice for advice in found}

    return run


def totals(found):
    return {flags: advice["total_bytes"] for flags, advice in found.items()}


def test_the_ends_alone_and_together(advised, save):
    found = advised(save(detector(floats=True, size=64)), *U55, "--optimise", "Performance")
    flags = ["", "--integer-io ", "--integer-io --stream-input "]
    assert list(found) == [f"{words}--optimise Size" for words in flags]
    assert [*totals(found).values()] == sorted(totals(found).values(), reverse=True)


def test_only_the_flags_together_meet_a_budget(advised, cli, save):
    model = save(detector(floats=True, size=64))
    least = min(totals(advised(model, *U55)).values())
    words = model, *U55, "--max", f"Sram={least}"
    assert [a["kind"] for a in advised(*words).values() if a["fits"]] == ["combined"]
    out = cli(*words)[1]
    assert "No one change meets the budget" in out and "By changing the model" not in out
    assert " B  --integer-io --stream-input --optimise Size\n" in out


def test_a_softmax_on_the_cpu_meets_a_budget(advised, cli, save):
    model, flags = save(classifier()), "--ignore-ops SOFTMAX --optimise Size"
    total = totals(advised(model, *U55))[flags]
    for budget, fits in (total, True), (total - 1, False):
        assert advised(model, *U55, "--max", f"Sram={budget}")[flags]["fits"] is fits
    out = cli(model, *U55, "--max", f"Sram={total}")[1]
    assert f"{flags}\n" in out and "time is not counted" in " ".join(out.split())


def test_a_softmax_on_the_cpu_is_offered_beside_slow_stripes(advised, cli, save):
    model = save(classifier(anchors=64))
    found = advised(model, *U55)
    stripes, on_cpu = found["--optimise Size"], found["--ignore-ops SOFTMAX --optimise Size"]
    assert on_cpu["cycles"] * 2 < stripes["cycles"]
    out = " ".join(cli(model, *U55, "--explain")[1].split())
    assert f"a file of ~{stripes['file_bytes']:,} B" in out
    now = json.loads(cli(model, *U55, "--json", "-")[1])["memory"]["Sram"]["used"]
    assert f"-{now - on_cpu['sram_bytes']:,} B --ignore-ops SOFTMAX" in out


def test_no_operator_goes_to_a_cpu_that_cannot_run_it(advised, save):
    for model, more in (DataType.UINT8, ()), (DataType.INT8, ("--output-format", "raw")):
        assert "--ignore-ops" not in "".join(advised(save(classifier(model)), *U55, *more))


def test_the_largest_input_is_streamed_by_its_name(advised, save):
    g = GraphBuilder()
    small, large = g.input((1, 1, 1, 4)), g.input((1, 64, 64, 3), name="the camera")
    model = save(g.model(g.conv(g.conv(large, 4, stride=2), 4, stride=2), g.apply("RELU", small)))
    assert "'--stream-input=the camera' --optimise Size" in advised(model, *U55)


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ((*U55, "--ignore-ops", "DEPTHWISE_CONV_2D"), "--ignore-ops"),
        ((*U55, "--tensor-allocator", "LinearAlloc"), "--tensor-allocator HillClimb"),
        ((*U55, "--disable-cascading"), "--disable-cascading"),
        ((*U55, "--optimisation-level", "1"), "--optimisation-level 4"),
        ((*U55, "--arena-cache-size", "20000"), "--stream-input"),
        ((*U55, "--memory-mode", "Sram_Only", "--max", "Sram=9K"), "--memory-mode Shared_Sram"),
        ((*U65, "--memory-mode", "Shared_Sram", "--max", "Sram=4K"), "--arena-cache-size 4096"),
        ((*U65, "--arena-cache-size", "4K"), "--arena-cache-size"),
        ((*CPU, "--keep-graph"), "--keep-graph"),
    ],
)
def test_the_users_own_flags_are_minded(advised, save, words, flags):
    assert any(flags in found for found in advised(save(detector()), *words))


def test_the_smallest_plan_counts_its_exact_file_where_a_budget_holds_that(advised, save):
    words = *U55, "--memory-mode", "Sram_Only", "--max", "Sram=1M"
    assert "--optimise Size" in advised(save(detector(size=64)), *words)


def test_a_plan_with_no_npu_gets_only_the_flags_that_apply(advised, save):
    found = advised(save(classifier(floats=True)), *CPU)
    assert list(found) == ["--integer-io"]
    found = advised(save(classifier(floats=True)), *CPU, "--max", "Sram=1K")
    assert any("--kernels reference" in flags for flags in found)


def test_advice_says_which_other_budget_it_would_miss(advised, cli, save):
    model = save(detector(size=64))
    cycles = json.loads(cli(model, *U55, "--json", "-")[1])["performance"]["cycles"]
    words = model, *U65, "--memory-mode", "Shared_Sram", "--max", "Sram=4K", "--max", "Dram=1"
    (advice,) = [a for a in advised(*words).values() if a["kind"] == "memory_mode"]
    assert (advice["fits"], advice["misses"]) == (False, ["Dram"])
    assert "over budget for Dram" in " ".join(cli(*words)[1].split())
    assert all(
        a["cycles"] <= cycles or a["misses"] == ["Cycles"]
        for a in advised(model, *U55, "--max-cycles", str(cycles)).values()
    )


def test_a_large_gain_is_planned_although_no_work_is_left(advised, cli, save, monkeypatch):
    monkeypatch.setattr(trials, "_WORK_IN_ALL", 0)
    model = save(detector(floats=True, size=64))
    assert "--integer-io --optimise Size" in advised(model, *U55)
    out = cli(model, *U55, "--explain")[1]
    assert "slow to plan" in out and "By changing the model" not in out


def test_the_flags_hold_for_a_real_model(advised, real_model):
    target = () if read_contents(read_model(real_model.read_bytes())) else U55
    assert all(flags.endswith("--optimise Size") for flags in advised(real_model, *target))


def test_the_flags_hold_where_the_arenas_size_moves_tensors_to_another_bank(advised, save):
    board = (path := save(detector(floats=True))).with_name("board.toml")
    board.write_text("[memory.arena]\nsize = 6000\n[memory.B]")
    assert advised(path, *U55, "--constraints", board, "--optimise", "Performance")


def test_a_product_of_two_inputs_goes_to_the_cpu_only_where_its_kernel_is_sound(advised, save):
    g = GraphBuilder()
    rows, weights = g.input((24, 16)), g.input((24, 16))
    product = g.tensor((24, 24))
    g.operator("FULLY_CONNECTED", [rows, weights, None], [product])
    words, flags = (save(g.model(product)), *U55), "--ignore-ops FULLY_CONNECTED --optimise Size"
    assert flags in advised(*words, "--kernels", "reference") and flags not in advised(*words)
