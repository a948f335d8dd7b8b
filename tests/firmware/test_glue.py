"""The generated C is compiled for a Cortex-M55, and runs with the real runtime and driver."""

import shutil
from dataclasses import replace

import pytest

from npu_alloc import load_target
from tests.support.firmware import U55, failure, trial_of
from tests.support.models import OUTSIDE, camera
from tflite_frontend.model.graph import DataType
from tools.firmware.application import COMPILER, Application

pytestmark = pytest.mark.skipif(not shutil.which(COMPILER), reason=f"install {COMPILER}")
DEDICATED = load_target(U55, system_config="Ethos_U65_High_End", memory_mode="Dedicated_Sram")
STREAMED = {"stream_input": True}


@pytest.mark.parametrize(
    ("model", "target", "options"),
    [
        (camera(), U55, STREAMED),
        (camera(), DEDICATED, STREAMED),
        (camera(16, DataType.FLOAT32, channels_first=True), U55, STREAMED | {"integer_io": True}),
        (camera(16, DataType.FLOAT32), U55, {"constraints": OUTSIDE}),
        (camera(16), U55, {"constraints": OUTSIDE}),
        (camera(16), "cpu", {"constraints": OUTSIDE}),
        (camera(16), U55, STREAMED | {"constraints": replace(OUTSIDE, rules=OUTSIDE.rules[1:])}),
    ],
    ids=["bands", "cache", "nchw", "float buffers", "buffers", "cpu buffers", "both"],
)
def test_it_gives_the_originals_outputs_in_the_stated_arena(equal, model, target, options):
    plan, ran = equal(model, target, **options)
    assert ran.used <= plan.arena.size.total


@pytest.mark.parametrize("options", [STREAMED, {"constraints": OUTSIDE}], ids=["bands", "buffers"])
def test_without_its_glue_a_model_fails_before_it_runs(firmware, options):
    why = failure(firmware, replace(trial_of(camera(), U55, **options), glue=None))
    assert "allocating" in why and "Failed to get registration" in why


def test_glue_for_other_rows_is_refused(firmware):
    other = trial_of(camera(dtype=DataType.INT16), U55, **STREAMED).glue
    why = failure(firmware, replace(trial_of(camera(), U55, **STREAMED), glue=other))
    assert "allocating" in why


def test_a_camera_that_fails_makes_the_run_fail(firmware, monkeypatch):
    fill_rows = Application._fill_rows

    def losing_the_frame(self, registers):
        is_lost = registers[1] > 8
        fill_rows(self, registers)
        registers[0] = int(is_lost)

    monkeypatch.setattr(Application, "_fill_rows", losing_the_frame)
    assert "run 1 fails" in failure(firmware, trial_of(camera(), U55, **STREAMED))
