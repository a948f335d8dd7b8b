"""These tests cover what a plan for a part with no NPU saves, what it may spend, and when it stands
back."""

import re
from dataclasses import replace

import pytest

from npu_alloc import (
    Constraints,
    DoesNotFitError,
    InputError,
    Memory,
    Options,
    Rule,
    check_budgets,
    compile_model,
    json_report,
    plan,
    plan_shared,
    verify_model,
    verify_shared,
)
from npu_alloc.explain import explanation_of
from npu_alloc.support.progress import no_progress
from npu_alloc.target.tflm.arena import arena_of
from tests.support.cpu import (
    PLAIN,
    funnel,
    funnel_model,
    kinds,
    losing_model,
    on_cpu,
    proved,
    written,
)
from tests.support.models import planned, sram, stateful
from tflite_frontend import write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tflite_frontend.model.offline_plan import read_offline_plan, with_offline_plan

WIDE = 32 * 32 * 48


def head(result):
    return json_report(result)["arena"]["planned"]


def branches():
    """In the file's order, both wide tensors are live at once."""
    g = GraphBuilder()
    x = g.input((1, 64))
    wide = [g.fully_connected(x, 4096) for _ in range(2)]
    return g.model(g.binary("ADD", *(g.fully_connected(t, 16) for t in wide), **PLAIN))


def test_stripes_lower_the_whole_arena_and_are_reported():
    result, whole = on_cpu(funnel_model()), on_cpu(funnel_model(), keep_graph=True)
    assert head(whole) == 2 * WIDE and sram(result) < sram(whole) / 2
    model, report = written(result), json_report(result)["rewrite"]
    assert report["new_kernels"] == sorted(set(kinds(model)) - set(kinds(funnel_model()))) != []
    assert report["extra_operators"] == len(kinds(model)) - 3
    (graph,) = model.subgraphs
    taps = {"CONV_2D": lambda w: w.shape[3], "DEPTHWISE_CONV_2D": lambda w: 9}
    macs = sum(
        graph.tensors[op.outputs[0]].elements * taps[op.kind](graph.tensors[op.inputs[1]])
        for op in graph.operators
        if op.kind in taps
    )
    assert (report["macs"], report["extra_macs"]) == (WIDE * 17, macs - WIDE * 17)


def test_the_limit_on_macs_holds_and_a_higher_one_buys_bytes():
    results = [on_cpu(funnel_model(), max_extra_macs=percent) for percent in (0, "5%", 15, 100)]
    for result in results:
        assert result.outcome.extra_macs <= WIDE * 17 * result.options.max_extra_macs / 100
    sizes = list(map(sram, results))
    assert sizes[0] > sizes[1] > sizes[2] >= sizes[3]


def test_no_stripes_where_their_records_would_cost_more_than_they_save():
    result = on_cpu(funnel_model(size=3, channels=400), max_extra_macs=1000, kernels="reference")
    assert not result.outcome.stripes and head(result) == 2 * 9 * 400


def test_a_span_starts_after_an_input_that_would_be_dear_to_hold():
    g = GraphBuilder()
    x = g.pool("MAX_POOL_2D", g.input((1, 64, 64, 4)), 2, 2)
    result = on_cpu(g.model(funnel(g, g.conv(x, 4, 9), channels=96)[1]))
    assert [span.first for span in result.rewrite.spans] == ["CONV_2D #2"]


def test_more_stripes_than_one_concatenation_takes(tflite_micro):
    g = GraphBuilder()
    result = on_cpu(g.model(g.conv(g.conv(g.input((1, 96, 96, 1)), 64, 1), 1, 1)))
    joins = [op for op in written(result).subgraphs[0].operators if op.kind == "CONCATENATION"]
    assert result.outcome.stripes > 10 and max(len(op.inputs) for op in joins) == 10
    proved(result)


def test_each_plan_of_a_sweep_is_what_its_own_budget_gives():
    front = on_cpu(funnel_model(), sweep=True).front
    sizes, costs = (
        [o.used["Sram"] for o in front],
        [(o.extra_macs, o.extra_operators) for o in front],
    )
    assert len(front) > 3 and sizes == sorted(sizes) and costs == sorted(costs, reverse=True)
    for point in front:
        result = on_cpu(funnel_model(), budgets={"Sram": point.used["Sram"]})
        assert replace(result.outcome, optimise=point.optimise) == point and not check_budgets(
            result
        )
    (excess,) = check_budgets(on_cpu(funnel_model(), budgets={"Sram": sizes[0] - 1}))
    assert excess.used == sizes[0] and "TFLite Micro needs" in excess.message


def test_the_size_of_the_arena_ends_the_sweep():
    arena = Constraints(memories=[Memory("ram", role="arena", size=WIDE)])
    result = on_cpu(funnel_model(), constraints=arena, sweep=True)
    assert result.front[-1] == result.outcome == result.ends[1] and sram(result) <= WIDE


def test_a_budget_for_flash_can_rule_stripes_out():
    whole = on_cpu(funnel_model(), keep_graph=True).memory["OffChipFlash"].used
    result = on_cpu(funnel_model(), budgets={"OffChipFlash": whole})
    assert not result.outcome.stripes and not check_budgets(result)


def test_operators_are_reordered_unless_the_graph_is_kept():
    moved, kept = on_cpu(branches()), on_cpu(branches(), keep_graph=True)
    assert head(moved) < 4096 + 128 and head(kept) > 2 * 4096
    assert json_report(moved)["rewrite"]["reordered"]
    assert written(kept).subgraphs == kept.model.subgraphs


def test_slices_and_concatenations_take_no_bytes_of_their_own(tflite_micro):
    g = GraphBuilder()
    x, size = g.input((1, 64, 8, 8)), (1, 32, 8, 8)
    whole = g.concatenate([x, g.input(size)], 1)
    part = g.apply("SLICE", whole, g.constant([0, 48, 0, 0]), g.constant(size), shape=size)
    result = on_cpu(g.model(part), keep_graph=True)
    assert head(result) == 96 * 64
    proved(result)
    assert head(on_cpu(g.model(part), keep_graph=True, optimisation_level=3)) == 2 * 96 * 64


def test_the_plan_leaves_room_for_the_kernels_that_the_firmware_has():
    g = GraphBuilder()
    x = g.conv(g.input((1, 16, 16, 32)), 32, depthwise=True)
    model = g.model(g.conv(g.conv(x, 16, 1), 16, 1))
    plain, helium = (
        json_report(on_cpu(model, kernels=k, keep_graph=True)) for k in ("reference", "Helium")
    )
    assert plain["arena"]["largest_scratch"] == 0 and helium["arena"]["largest_scratch"] == 4464
    assert helium["arena"]["planned"] + helium["arena"]["scratch"] == 2 * 8192 + 4464
    assert helium["arena"]["total"] == helium["memory"]["Sram"]["used"]
    assert helium["arena"]["total"] <= plain["arena"]["with_other_kernels"]["helium"]


def test_the_default_arena_holds_whichever_kernels_the_firmware_has():
    result = on_cpu(funnel_model())
    needs = [arena_of(written(result), k).total for k in ("reference", "dsp", "helium")]
    assert json_report(result)["options"]["kernels"] == "any" and sram(result) >= max(needs)
    assert sram(on_cpu(funnel_model(), kernels="reference")) < max(needs)


def test_variables_are_left_to_the_runtime(tflite_micro):
    result = on_cpu(stateful())
    model = written(result)
    pairs = zip(model.tensors_by_id(), read_offline_plan(model), strict=True)
    assert [offset for tensor, offset in pairs if tensor.is_variable] == [-1]
    proved(result)


@pytest.mark.parametrize("has_one", [False, True])
def test_a_plan_that_loses_to_the_runtime_is_left_out(tflite_micro, has_one):
    g = GraphBuilder()
    x = g.input((1, 1, 64, 64))
    for _ in range(4):
        x = g.conv(x, 64, 1)
    model = g.model(x)
    model = with_offline_plan(model, [0] * len(model.tensors_by_id())) if has_one else model
    result = on_cpu(model, tensor_allocator="LinearAlloc")
    assert any("written without it" in note for note in result.notes)
    assert any("own offline plan is dropped" in note for note in result.notes) == has_one
    assert read_offline_plan(written(result)) is None
    arena = proved(result)
    assert arena["measured"] == arena["original"]["measured"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"optimisation_level": 0}, "bytes of its own"), ({"cpu_tensor_alignment": 8192}, "align")],
)
def test_a_larger_plan_is_kept_if_it_was_asked_for(options, reason):
    g = GraphBuilder()
    result = on_cpu(g.model(g.conv(g.conv(g.input((1, 1, 64, 64)), 64, 1), 64, 1)), **options)
    assert any(reason in note for note in result.notes) and read_offline_plan(written(result))


def test_its_own_output_is_planned_again_in_no_more(tflite_micro):
    first = on_cpu(funnel_model())
    again = plan(compile_model(first).data, "cpu")
    assert sram(again) <= sram(first)
    assert compile_model(again).data.count(b"OfflineMemoryAllocation") == 1
    proved(again)


def test_a_tensor_that_nothing_uses_is_counted(tflite_micro):
    g, y = funnel(size=8)
    g.tensor((50_000,))
    assert proved(on_cpu(g.model(y)))["planned"] == 50_000


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "rule",
    [
        Rule(role="input", preserve=True),
        Rule(name="deep", preserve=True),
        Rule(name="out", offset=4096),
        Rule(name="in", offset=0, padding=64),
        Rule(operator="CONV_2D", memory="arena"),
    ],
)
def test_rules_hold_through_stripes(tflite_micro, rule):
    arena = Memory("arena", role="arena", reserved=[(32768, 32800)])
    result = on_cpu(funnel_model(), constraints=Constraints(memories=[arena], rules=[rule]))
    found = verify_model(compile_model(result))
    assert found.interpreted and found.simulated and found.preserved == bool(rule.preserve)
    assert result.outcome.stripes or rule.name == ("deep",) or rule.operator


def test_models_share_an_arena(tflite_micro):
    shared = plan_shared([write_model(stateful()), write_model(funnel_model())], "cpu")
    arenas = [json_report(one)["arena"] for one in shared.plans]
    own = sum(arena["total"] - arena["planned"] for arena in arenas)
    assert shared.memory["Sram"].used == max(arena["planned"] for arena in arenas) + own
    assert all(v.interpreted for v in verify_shared(shared, list(map(compile_model, shared.plans))))


def two_funnels(**options):
    models = [write_model(funnel_model(size=size)) for size in (32, 24)]
    return plan_shared(models, "cpu", Options(**options))


def test_a_shared_arena_meets_every_limit_that_its_smallest_plan_does():
    least, most = (two_funnels(optimise=o).memory["Sram"].used for o in ("Size", "Performance"))
    for limit in (least, least + 2000, (least + most) // 2, most - 16):
        arena = Constraints(memories=[Memory("ram", role="arena", size=limit)])
        for options in ({"budgets": {"Sram": limit}}, {"constraints": arena}):
            assert two_funnels(**options).memory["Sram"].used <= limit
    assert not any(one.outcome.stripes for one in two_funnels(budgets={"Sram": most}).plans)
    arena = Constraints(memories=[Memory("ram", role="arena", size=least - 16)])
    with pytest.raises(DoesNotFitError, match=f"together need an estimated {least:,} B"):
        two_funnels(constraints=arena)


def test_a_budget_for_flash_is_held_to_the_files_own_size():
    data = write_model(funnel_model())
    size = len(compile_model(plan(data, "cpu")).data)
    for budget in (size, size - 1):
        result = plan(data, "cpu", Options(budgets={"OffChipFlash": budget}))
        found = len(compile_model(result).data)
        assert result.outcome.stripes and found <= budget and (found == size) == (budget == size)


def test_a_plan_that_gains_nothing_is_left_out_if_other_kernels_would_pay_for_it():
    g = GraphBuilder()
    model = g.model(g.conv(g.conv(g.conv(g.input((1, 1, 32, 16)), 16, 1), 16, 3), 32, 1))
    result = on_cpu(model, kernels="reference")
    assert "loses to it with dsp" in result.notes[0]
    assert result.arena.size.total == result.arena.before.total
    assert all(size <= arena_of(model, k).total for k, size in result.arena.with_others.items())


@pytest.mark.parametrize("options", [{}, {"cpu_tensor_alignment": 32}])
def test_a_plan_for_any_kernels_loses_with_none_unless_a_budget_needs_that(options):
    model = losing_model()
    stock = arena_of(model, "reference").total
    default = on_cpu(model, **options)
    assert default.arena.with_others["reference"] <= stock
    (size,) = re.findall(r"A plan of ([\d,]+) B was passed over", " ".join(default.notes))
    assert "passed over" in explanation_of(default, no_progress).cascade[0]
    for budget in (default.arena.size.total, 1024):  # The safe plan meets it, or none does.
        held = on_cpu(model, budgets={"Sram": budget}, optimise="Size", **options)
        assert held.arena == default.arena
    tight = on_cpu(model, budgets={"Sram": size.replace(",", "")}, **options)
    assert not check_budgets(tight) and tight.arena.with_others["reference"] > stock
    assert "this plan loses with reference" in tight.notes[0]


def test_plans_that_lose_do_not_end_the_search_for_one_that_does_not():
    g = GraphBuilder()
    x = g.input((1, 18, 11, 3))
    for padding in ("SAME", "VALID"):
        x = g.conv(g.conv(g.conv(x, 48, 1), 48, (4, 2), padding=padding, depthwise=True), 8, 1)
    arena = on_cpu(g.model(x)).arena
    assert (arena.size.total, arena.before.total) == (24_160, 26_848)


@pytest.mark.parametrize("accelerator", ["cpu", "ethos-u55-128"])
def test_state_that_an_operator_writes_is_live_before_that_operator(verified, accelerator):
    g = GraphBuilder()
    y = g.conv(g.conv(g.input((1, 8, 8, 4), DataType.FLOAT32), 8), 4)
    total = g.tensor(g.shape(y), DataType.FLOAT32, is_variable=True)
    g.operator("ADD", [total, y], [total], **PLAIN)
    rules = Constraints(rules=[Rule(role="state", preserve=True)])
    result = plan(g.model(total), accelerator, Options(constraints=rules))
    assert verify_model(compile_model(result)).simulated


def test_what_cannot_be_done_is_refused_with_the_cause():
    model, arena = funnel_model(), Memory("ram", role="arena")
    with pytest.raises(InputError, match="Leave out --keep-graph"):
        on_cpu(model, keep_graph=True, preserve_inputs=True)
    with pytest.raises(InputError, match="no other memory"):
        on_cpu(model, constraints=Constraints(memories=[arena, Memory("more", size=64)]))
    small = replace(arena, size=sram(on_cpu(model)) - 16)
    with pytest.raises(DoesNotFitError, match="are planned"):
        on_cpu(model, constraints=Constraints(memories=[small]))
    for name, value in (("max_extra_macs", -1), ("max_extra_macs", "nan"), ("kernels", "neon")):
        with pytest.raises(InputError, match=str(value)):
            Options(**{name: value})


def test_an_npu_plan_accounts_for_its_operators_on_the_cpu():
    g = GraphBuilder()
    model = g.model(g.conv(g.conv(g.input((1, 8, 8, 8)), 8), 8, depthwise=True))
    arenas = {
        kernels: json_report(planned(model, kernels=kernels, ignore_ops=["DEPTHWISE_CONV_2D"]))[
            "arena"
        ]
        for kernels in (None, "dsp", "helium")
    }
    assert arenas["helium"]["largest_scratch"] == 4464 > arenas["dsp"]["largest_scratch"]
    assert arenas[None]["total"] >= arenas["helium"]["total"] > arenas["dsp"]["total"]


def test_types_that_the_runtime_cannot_slice_get_no_stripes():
    g = GraphBuilder()
    result = on_cpu(g.model(funnel(g, g.input((1, 32, 32, 4), DataType.UINT8))[1]))
    assert not result.outcome.stripes and "no kernel for CONV_2D on uint8" in result.warnings[0]
