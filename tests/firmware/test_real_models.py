"""Public models run in their stated arena on the firmware, wherever it can run them at all."""

import pytest

from npu_alloc import compile_model, plan
from npu_alloc.precompiled.contents import read_contents
from npu_alloc.schedule.cpu.tradeoff import macs_by_subgraph
from tests.support.firmware import U55
from tflite_frontend import read_model
from tools.firmware.judging import Result, Trial, judge

QUICK_MACS = 10_000_000


@pytest.mark.sampled(2)
@pytest.mark.parametrize("target", ["cpu", U55])
def test_it_equals_its_original(firmware, real_model, target, request):
    model = read_model(real_model.read_bytes())
    if read_contents(model):
        assert judge(Trial.as_given(model, None, None), firmware, runs=1).result is Result.RUNS
        return
    if sum(macs_by_subgraph(model)) > QUICK_MACS and not request.config.getoption("--thorough"):
        pytest.skip("it is slow to emulate, so only --thorough runs it")
    compiled = compile_model(plan(real_model, target))
    verdict = judge(Trial.of(model, compiled), firmware, runs=2)
    assert verdict.result is not Result.FAILED, verdict.why
    if verdict.result is Result.CANNOT_RUN:
        pytest.skip(verdict.why)
    assert verdict.result is not Result.RUNS, verdict.why
