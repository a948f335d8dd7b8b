"""These tests follow a pull request that grows a model, from the stored baseline to the merge."""

import json
import re

from tests.support.models import detector

U55 = ("--accelerator-config", "ethos-u55-128")


def test_a_model_grows_is_told_why_and_is_mended(cli, save, tmp_path):
    baseline = tmp_path / "sizes.json"

    def gate(model, *flags):
        return cli(save(model), *U55, "--optimise=Size", "--baseline", baseline, *flags)

    assert gate(detector(), "--update-baseline")[0] == 0
    stored = baseline.read_bytes()
    before = json.loads(stored)["models"]["model.tflite"]["memory"]["Sram"]["used"]
    assert gate(detector())[::2] == (0, "")

    status, out, err = gate(detector(wide=52, floats=True, prefix="v2/"), "--tolerance", "25%")
    assert status == 1 and "Sram grew by" in err
    assert "input 'v2/image' (once 'image') was int8 1x32x32x3 and is float32 1x32x32x3" in err
    assert "'v2/expand' (once 'expand') was int8 1x32x32x48 and is int8 1x32x32x52" in err
    assert "1 more operator is off the NPU" in err and "QUANTIZE #0 'v2/quantised' is new" in err
    advice = r" B  --integer-io\n +The application quantises the input itself.\n +Gives ([\d,]+) B"
    promised = int(re.search(advice, out)[1].replace(",", ""))

    mended = detector(wide=52, prefix="v2/")
    status, _, err = gate(mended)
    assert (
        status == 1 and "'v2/expand'" in err and "float32" not in err and "off the NPU" not in err
    )
    status, out, _ = gate(mended, "--tolerance", "25%", "--json", "-")
    assert status == 0 and before < json.loads(out)["memory"]["Sram"]["used"] == promised
    assert baseline.read_bytes() == stored
