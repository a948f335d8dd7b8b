"""These tests cover long and wide models. Their speed is for tools/benchmark_scale.py."""

import inspect
import sys

import pytest

from npu_alloc import Options, json_report, plan
from npu_alloc.schedule.npu import floor
from tools.compare_runs import results
from tools.scale_models import SHAPES

_SPARE_FRAMES = 80
_WITHOUT_SCRATCH = Options(kernels="reference")  # The lower bound leaves out the gaps for that.


@pytest.mark.sampled(2)
@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
@pytest.mark.parametrize("shape", ["deep", "comb", "stack", "adds", "calls"])
def test_no_call_nests_deeper_with_more_operators(shape, target):
    plan(SHAPES[shape](10), target)  # Imports take frames too.
    model, usual = SHAPES[shape](3 * _SPARE_FRAMES), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + _SPARE_FRAMES)
    try:
        report = json_report(plan(model, target, _WITHOUT_SCRATCH))
    finally:
        sys.setrecursionlimit(usual)
    assert sum(report["operators"].values()) >= 2 * _SPARE_FRAMES
    assert report["memory"]["Sram"]["used"] == report["memory"]["Sram"]["lower_bound"]


def test_the_shortcuts_for_long_runs_cost_a_regular_model_nothing(monkeypatch):
    model = SHAPES["deep"](floor.LONG_CHAIN + 20)
    hurried = plan(model).memory["Sram"].used
    monkeypatch.setattr(floor, "LONG_CHAIN", 10**6)
    assert plan(model).memory["Sram"].used == hurried


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_a_model_with_many_ties_is_written_alike_under_any_hash_seed(save, tmp_path, target):
    if target != "cpu":
        pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    path, flags = save(SHAPES["wide"](26)), ("--accelerator-config", target)
    first, second = (results(sys.executable, seed, path, flags, tmp_path) for seed in (1, 2))
    assert first == second and first["status"] == 0 and first["file"]
