"""The manual gives the limits that the code has, and large models lie within them."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from npu_alloc import InputError, compile_model, plan
from npu_alloc.lowering import limits
from npu_alloc.lowering import model as lowering
from npu_alloc.schedule.npu import profile
from npu_alloc.support import child_process, files
from tests.support.files import RawFile
from tflite_frontend import read_model
from tflite_frontend.ir import program, striping
from tflite_frontend.model import limits as of_files
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType
from tflite_frontend.tosa import schema as tosa_schema
from tools.scale_models import SHAPES


def test_the_manual_gives_each_limit():
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text("utf-8")
    rows = re.findall(r"^\| ([^|]+) \| ([\d,]+) \|$", page, re.MULTILINE)
    expected = {
        "Bytes of a model": of_files.MAX_FILE_BYTES,
        "Bytes of an `.ini`": files.MAX_TEXT_BYTES,
        "Tensors": of_files.MAX_TENSORS,
        "Operators": of_files.MAX_OPERATORS,
        "Operands": of_files.MAX_OPERANDS,
        "Subgraphs": of_files.MAX_SUBGRAPHS,
        "Operator codes": of_files.MAX_ENTRIES,
        "Dimensions": of_files.MAX_RANK,
        "Dimensions in TOSA": tosa_schema.MAX_RANK,
        "Elements": of_files.MAX_ELEMENTS,
        "Bytes of a feature map": limits.MAX_FEATURE_MAP_BYTES,
        "Bytes of all feature maps": limits.MAX_WORKING_BYTES,
        "Bytes that shared": of_files.MAX_SHARED_BYTES,
        "Levels": program.MAX_NESTING,
        "Passes": program.MAX_PASSES,
        "Passes that repeated": program.MAX_REPEATED["passes"],
        "Operands of those": program.MAX_REPEATED["operands"],
        "Elements of those": program.MAX_REPEATED["elements"],
        "Of one pass": striping.MAX_STRIPES_PER_PASS,
        "Of a model": profile._MOST_STRIPES,
        "Of a run": profile._MOST_STRIPES_RUN,
    }
    for (what, figure), (start, limit) in zip(rows, expected.items(), strict=True):
        assert what.startswith(start) and figure == f"{limit:,}"


def test_a_model_of_20_000_operators_and_60_000_tensors_is_within_the_limits():
    raw, count = RawFile(), 20_000
    tensor = raw.table("Tensor", Shape=raw.numbers([1, 16, 16, 16]), Type=9)
    operators = [
        raw.table("Operator", Inputs=raw.numbers(range(n, n + 3)), Outputs=raw.numbers([n + 3]))
        for n in range(0, 3 * count, 3)
    ]
    tensors = raw.tables(*[tensor] * (3 * count + 1))
    graph = raw.table("SubGraph", Tensors=tensors, Operators=raw.tables(*operators))
    model = read_model(raw.finish(graph, OperatorCodes=raw.tables(raw.table("OperatorCode"))))
    limits.check_plannable(model)
    assert (len(model.subgraphs[0].operators), len(model.tensors_by_id())) == (count, 3 * count + 1)


def test_operators_that_become_too_many_passes_are_refused(monkeypatch):
    monkeypatch.setattr(lowering, "MAX_PASSES", 50)
    g = GraphBuilder()
    with pytest.raises(InputError, match="become over 50 passes"):
        plan(g.model(g.softmax(g.softmax(g.input((1, 10))))))


def relu(g, x):
    return g.apply("RELU", x)


def nested_ifs(depth, leaf=relu, shape=(1, 16), width=1):
    """Both branches of each IF are the next subgraph, so the last has 2 ** depth calls."""
    graphs = [GraphBuilder(f"level_{level}") for level in range(depth + 1)]
    ends = []
    for callee, g in enumerate(graphs[:-1], 1):
        inputs = [g.constant([True], DataType.BOOL), *(g.input(shape) for _ in range(width))]
        ends.append([g.tensor(shape) for _ in range(width)])
        g.operator("IF", inputs, ends[-1], then_subgraph_index=callee, else_subgraph_index=callee)
    ends.append([leaf(graphs[-1], graphs[-1].input(shape)) for _ in range(width)])
    callees = [g.subgraph(*outputs) for g, outputs in zip(graphs[1:], ends[1:], strict=True)]
    return graphs[0].model(*ends[0], callees=callees)


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (nested_ifs(12), "10,000 passes"),
        (nested_ifs(60), "10,000 passes"),
        (nested_ifs(8, width=40), "50,000 operands"),
        (nested_ifs(8, shape=(1, 512, 512, 8)), "1,073,741,824 elements"),
    ],
    ids=["deep", "deeper", "wide", "large"],
)
def test_calls_that_repeat_too_much_are_refused(model, limit, target):
    with pytest.raises(InputError, match=f"repeated calls .* over {limit}.* from fewer places"):
        plan(model, target)


def test_repeats_count_the_passes_that_an_operator_becomes():
    model = nested_ifs(9, GraphBuilder.softmax)
    with pytest.raises(InputError, match="over 10,000 passes"):
        plan(model, "ethos-u55-128")
    assert plan(model, "cpu").operators["cpu"] == 10


@pytest.mark.parametrize("shape", ["deep", "calls"])
def test_what_is_called_once_is_no_repeat(monkeypatch, shape):
    monkeypatch.setitem(program.MAX_REPEATED, "passes", 0)
    assert sum(plan(SHAPES[shape](20)).operators.values()) >= 20


def lines_run(model, target):
    """Return a measure of the work of planning that does not depend on the machine."""

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    lines, usual = 0, sys.gettrace()
    sys.settrace(count)
    try:
        plan(model, target)
    finally:
        sys.settrace(usual)
    return lines


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_the_work_of_planning_grows_only_as_the_calls_do(target):
    plan(nested_ifs(1), target)  # Imports run lines too.
    few, many = (lines_run(nested_ifs(depth), target) for depth in (5, 8))
    assert many < 8.5 * few


def test_the_stripes_of_a_run_are_bounded_however_often_they_are_called(monkeypatch):
    def signal(g, x):
        return g.conv(g.conv(x, 16, (3, 1)), 1, (3, 1))

    monkeypatch.setattr(profile, "_MOST_STRIPES_RUN", 1024)
    # In each of the 16 calls, the first pass takes one more stripe to get ahead of the second.
    assert plan(nested_ifs(4, signal, (1, 256, 1, 1))).ends[0].stripes == 1024 + 16


def test_each_call_of_a_subgraph_is_priced():
    once, often = (plan(nested_ifs(depth)).performance for depth in (0, 3))
    assert often.cycles == pytest.approx(8 * once.cycles, abs=8) and len(often.passes) == 8


def test_an_operator_with_too_large_a_temporary_stays_on_the_cpu():
    g = GraphBuilder()
    model = g.model(g.softmax(g.input((1, 64, limits.MAX_FEATURE_MAP_BYTES // 2**17, 1024))))
    assert "a temporary of over" in lowering.lower_model(model).cpu_operators[0].reason


def test_a_compiled_model_may_have_an_arena_larger_than_a_feature_map(verified, monkeypatch):
    g = GraphBuilder()
    data = compile_model(plan(g.model(g.apply("Mine", g.conv(g.input((1, 8, 8, 4)), 4))))).data
    monkeypatch.setattr(limits, "MAX_FEATURE_MAP_BYTES", 8 * 8 * 4)
    assert plan(data).memory["Sram"].used > limits.MAX_FEATURE_MAP_BYTES


def test_an_intermediate_larger_than_the_arena_is_left_to_the_runtime(verified):
    g = GraphBuilder()
    result = g.apply("Mine", g.input((16,)))
    g.operators[0] = replace(g.operators[0], intermediates=(g.tensor((4096,)),))
    compiled = compile_model(plan(g.model(result)))
    assert compiled.plan.memory["Sram"].used == 32 and compiled.plan.arena.size.total > 4096


@pytest.mark.parametrize("scale", [3e38, 1e-44])
def test_a_scale_at_the_edge_of_single_precision_stays_on_the_cpu(scale):
    g = GraphBuilder()
    x = g.input((4,), quantization=quantized(scale))
    assert "out of range" in plan(g.model(g.binary("ADD", x, x))).cpu_operators[0].reason


@pytest.mark.skipif(sys.platform == "win32", reason="it has no timer of CPU time")
def test_a_child_that_overruns_its_time_is_ended():
    spin = "from npu_alloc.support.child_process import within\n"
    spin += "with within(0.05):\n    while True: pass"
    with pytest.raises(child_process.CallFailed, match="crashed"):
        child_process.call(exec, spin, {})
