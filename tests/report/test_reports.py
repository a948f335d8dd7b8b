import json
import re

from npu_alloc import format_report, json_report
from tests.support.models import bottleneck, planned
from tflite_frontend.builder import GraphBuilder
from tools.build_example import example_model

ROW = re.compile(r" *(\d+) - +(\d+): +(\w+) - +(\w+): +(\d+): +(\d+): (\w+) *: (.*)")


def test_the_summary_is_one_screen_with_every_headline():
    text = format_report(planned(example_model()))
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100
    text = format_report(planned(bottleneck(), optimise="Size", budgets={"Sram": "24K"}))
    assert re.search(r"Sram +12,288 +24,576 \(50% full\) +12,288 +0 +exact", text)
    assert re.search(r"OffChipFlash .* estimate", text)
    assert "Sram peaks at step 1, CONV_2D #0 to CONV_2D #2: 12,288 B live" in text
    assert re.search(r"3,072 +int8 1x32x32x32 NHCWB16, 3 rows +wide", text)
    assert "NPU operators = 3 (100.0%)\nCPU operators = 0 (0.0%)" in text
    assert "--optimise Performance would use" in text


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
        distinct = [
            {(r[2], r[4]) for r in rows if r[0] <= t <= r[1]} for t in range(first, last + 1)
        ]
        assert (size, usage) == (end - start, max(sum(n for _, n in live) for live in distinct))
    sram = result.memory["Sram"]
    assert re.match(rf"Allocation Peak Tensor Size: +{max(row[5] for row in rows)} ", bound)
    assert re.match(rf"Allocation Peak Memory Usage: +{max(row[3] for row in rows)} ", used)
    assert re.match(rf"Allocation Overhead: +{sram.used - sram.lower_bound} Bytes", overhead)


def test_the_schedule_marks_every_pass_with_its_sram():
    text = format_report(planned(bottleneck()), verbose_schedule=True)
    assert re.search(r"1 +NPU +12,288 +cascade, stripes of 1 row", text)
    assert re.search(r"NPU +12,288 +7,168 +CONV_2D #0 +int8 1x32x32x32 NHCWB16, 3 rows", text)
    assert re.search(r"NPU +12,288 +4,096 +DEPTHWISE_CONV_2D #1", text)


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
    flags = dict.fromkeys(["verbose_allocation", "verbose_schedule", "show_cpu_operations"], True)
    text = format_report(planned(model), **flags)
    assert text.replace("\n", "").isprintable()
    assert r"a\nb" in text and r"Mine\x1b[2J" in text
