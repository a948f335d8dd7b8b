import json
import re

from npu_alloc import Constraints, Memory, Rule, format_report, json_report
from npu_alloc.cli.arguments import LISTINGS
from tests.support.models import bottleneck, planned
from tflite_frontend.model.builder import GraphBuilder
from tools.build_example import example_model

ROW = re.compile(r" *(\d+) - +(\d+): +(\w+) - +(\w+): +(\d+): +(\d+): (\w+) *: (.*)")


def test_the_summary_is_one_screen_with_every_headline():
    text = format_report(planned(example_model(), optimise="Balanced"))
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100
    text = format_report(planned(bottleneck(), optimise="Size", budgets={"Sram": "16K"}))
    assert re.search(r"Sram +6,912 +16,384 \(42% full\) +6,912 +3,840 \(36%\) +exact", text)
    assert re.search(r"OffChipFlash .* estimate", text)
    assert "Sram peaks at step 1, CONV_2D #0 to CONV_2D #2: 6,912 B live" in text
    assert "-3,840  shared: the output grows over the input" in text
    assert re.search(r"1,536 +int8 1x32x32x32 NHCWB16, 3 rows of 16 channels +wide", text)
    assert "NPU operators = 3 (100.0%)\nCPU operators = 0 (0.0%)" in text
    for label in (r"this plan, smallest +6,912", r"--optimise Performance +1\d,", r"fastest +6\d,"):
        assert re.search(rf"{label}.* [\d,]+ +[\d.]+ ms +[\d.]+x", text)


def test_the_allocation_table_is_velas_and_holds_together():
    result = planned(example_model(), tensor_allocator="Greedy")
    tables = format_report(result, verbose_allocation=True).split("#" * 80)[1:]
    assert [table.splitlines()[1].split(" (")[0] for table in tables] == [
        "Tensor Allocation for Sram, Scratch",
        "Tensor Allocation for OffChipFlash, Permanent_NPU",
        "Tensor Allocation for OffChipFlash, Permanent_CPU",
    ]
    _, _, header, *lines, bound, used, overhead = tables[0].splitlines()
    assert re.split(" *[-:] +", header) == [
        *("Start Time", "End Time", "Start Addr", "End Addr"),
        *("Tensor Size", "Memory Usage", "Purpose", "Name"),
    ]
    rows = [[int(cell, 0) for cell in ROW.fullmatch(line).groups()[:6]] for line in lines]
    for first, last, start, end, size, usage in rows:
        live = result.placement.sram.live_bytes[first : last + 1]
        assert (size, usage) == (end - start, max(live))
    for step, live in enumerate(result.placement.sram.live_bytes):
        spans = [range(row[2], row[3], 16) for row in rows if row[0] <= step <= row[1]]
        assert live <= 16 * len(set().union(*spans))
    sram = result.memory["Sram"]
    assert re.match(rf"Allocation Peak Tensor Size: +{max(row[5] for row in rows)} ", bound)
    assert re.match(rf"Allocation Peak Memory Usage: +{max(row[3] for row in rows)} ", used)
    assert re.match(rf"Allocation Overhead: +{sram.used - sram.lower_bound} Bytes", overhead)


def test_the_schedule_marks_every_pass_with_its_sram():
    text = format_report(planned(bottleneck()), verbose_schedule=True)
    assert re.search(r"1 +NPU +6,912 +cascade, stripes of 1 row.*overwrite 3,840 B", text)
    assert re.search(
        r"6,912 +5,632 +CONV_2D #0 +64 +32x32x4 +int8 1x32x32x32 NHCWB16, 3 rows", text
    )
    assert re.search(r"6,912 +2,560 +DEPTHWISE_CONV_2D #1 +64", text)
    coloured = format_report(planned(bottleneck()), verbose_schedule=True, colour=True)
    assert coloured != text == re.sub("\x1b\\[[0-9;]*m", "", coloured)


def test_the_performance_tables_class_each_pass_and_each_byte():
    g = GraphBuilder()
    x = g.conv(g.input((1, 16, 8, 4), name="in"), 16, kernel=1, name="wide")
    x = g.conv(g.conv(x, 16, depthwise=True), 4)
    x = g.binary("ADD", x, g.input((1, 1, 1, 4)), fused_activation_function="NONE")
    result = planned(
        g.model(
            g.apply("SLICE", x, g.constant([0] * 4), g.constant([1, 16, 8, 2]), shape=(1, 16, 8, 2))
        )
    )
    text = format_report(result, verbose_performance=True)
    for pattern in (
        r"CONV_2D #0 +inner +16x8x16 +1x\S+ +16 +8,192 +8,192",
        r"DEPTHWISE_CONV_2D #1 +outer ",
        r"CONV_2D #2 +inner\+outer ",
        r"ADD #3 +pointwise +16x8x4 +\S+ +\d+ +- +512 ",
        r"ADD #3 +Sram +512 +\d+ +- +512 +- ",
        r"SLICE #4 +Sram +- +- +256 +256 +- ",
        r"wide +Sram +2,048 +2,048 +[\d,]+ +[23]\.\d+ +never leaves its cascade",
        rf"all .* {result.outcome.cycles:,} +100.0%",
        "fits the accelerator's 32-bit addresses",
    ):
        assert re.search(pattern, text), pattern
    (weights,) = [f for f in result.performance.passes[0].flows if f.purpose.value == "Weights"]
    assert re.search(rf"OffChipFlash( +-){{6}} +{weights.size:,} +{15 * weights.size:,} ", text)


def test_json_is_plain_data_that_agrees_with_itself():
    report = json_report(planned(example_model(), "ethos-u65-256"))
    assert json.loads(json.dumps(report)) == report
    assert (report["format"], report["operators"]) == (1, {"npu": 63, "cpu": 0})
    for area, figures in report["memory"].items():
        for kind, share in figures["types"].items():
            buffers = [b for b in report["buffers"] if (b["area"], b["type"]) == (area, kind)]
            cache = report["memory"]["Sram"]["used"] if kind == "Scratch" else 0
            assert max(cache, *(b["offset"] + b["size"] for b in buffers)) == share["used"]
            assert share["exact"] == kind.startswith("Scratch")


def test_names_cannot_steer_the_terminal():
    g = GraphBuilder()
    model = g.model(g.apply("Mine\x1b[2J", g.input((1, 4), name="a\nb"), name="c\x07"))
    flags = dict.fromkeys(LISTINGS, True)
    text = format_report(planned(model), **flags)
    assert text.replace("\n", "").isprintable()
    assert r"a\nb" in text and r"Mine\x1b[2J" in text


def test_constraints_keep_the_digest_that_stored_baselines_have():
    board = Constraints(
        memories=[Memory("RAM", role="arena", size="1MiB", reserved=[(0, 64)])],
        rules=[Rule(role="input", preserve=True)],
    )
    report = json_report(planned(bottleneck(), constraints=board))
    assert report["options"]["constraints"] == "565e7ff46949"
