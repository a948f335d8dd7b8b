import shutil

import pytest

from tests.support.firmware import trial_of
from tools.firmware.image import IMAGE
from tools.firmware.judging import Result, judge
from tools.firmware.machine import QEMU
from tools.firmware.runtime import Firmware


@pytest.fixture(scope="session")
def firmware():
    if not shutil.which(QEMU) or not IMAGE.exists():
        pytest.skip(f"install {QEMU}, and let `tools/run.py firmware` fetch the firmware")
    pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    pytest.importorskip("tflite_micro", reason="the TFLite Micro wheel is not installed")
    return Firmware()


@pytest.fixture(scope="session")
def equal(firmware):
    """Compiles a model, which in its stated arena must give just what the original gives."""

    def equal(model, target, runs=2, **options):
        trial = trial_of(model, target, **options)
        verdict = judge(trial, firmware, runs)
        assert verdict.result is Result.EQUAL, verdict.why
        return trial.compiled.plan, verdict.ran

    return equal
