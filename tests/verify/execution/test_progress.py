"""These tests follow what a verification says of its progress."""

import re

import numpy as np
import pytest

from npu_alloc import compile_model, plan_shared, verify_model, verify_shared
from npu_alloc.verify.execution import progress
from tests.support.models import bottleneck, planned
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

pytestmark = pytest.mark.usefixtures("verified")


def stages(plan):
    heard = []
    verify_model(compile_model(plan), runs=2, progress=heard.append)
    return heard


def test_each_run_of_the_reference_and_of_the_simulator_is_named(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REPORTS", float("inf"))
    assert stages(planned(bottleneck())) == [
        "running the original on the reference kernels, run 1 of 2",
        "running the original on the reference kernels, run 2 of 2",
        "simulating run 1 of 2",
        "simulating run 2 of 2",
    ]


def test_a_run_is_measured_by_the_values_that_the_npu_and_the_cpu_make(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_REPORTS", 0)
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 4, 4, 4)), 12), 4)
    model = g.model(g.apply("DEQUANTIZE", x, dtype=DataType.FLOAT32))
    heard = "\n".join(stages(planned(model, optimise="Performance")))
    for run in (1, 2):
        assert re.findall(rf"simulating run {run} of 2: (\d+)%", heard) == ["60", "80", "99"]


def test_each_run_on_tflite_micro_is_named(tflite_micro):
    assert stages(planned(bottleneck(), "cpu")) == [
        f"running the {name} on TFLite Micro, run {run} of 2"
        for name in ("original", "written model")
        for run in (1, 2)
    ]


def test_the_models_of_a_shared_arena_are_told_apart():
    shared, heard = plan_shared({"a": bottleneck(), "b": bottleneck()}, "ethos-u55-128"), []
    verify_shared(shared, list(map(compile_model, shared.plans)), runs=1, progress=heard.append)
    assert {"a: simulating run 1 of 1", "b: simulating run 1 of 1"} <= set(heard)


def test_state_lasts_from_run_to_run_even_if_the_child_is_used_in_between(tflite_micro):
    g, scale = GraphBuilder(), quantized(1, 0)
    total = g.tensor((1, 4), quantization=scale, is_variable=True)
    x, seen = g.input((1, 4), quantization=scale), g.tensor((1, 4), quantization=scale)
    g.operator("ADD", [x, total], [seen], fused_activation_function="NONE")
    g.operator("RELU", [seen], [total])
    model, runs = g.model(seen), [[np.ones((1, 4), np.int8)]] * 3
    for interruption in (lambda _: None, lambda _: tflite_micro.run(model, runs)):
        assert [run[0][0, 0] for run in tflite_micro.run(model, runs, interruption)] == [1, 2, 3]
