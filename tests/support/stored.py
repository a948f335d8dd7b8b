"""This module lists the runs whose baselines npu-alloc 0.1.0 stored in
tests/gate/stored_by_0_1_0.json."""

from tests.support.cpu import funnel_model
from tests.support.models import bottleneck, detector

_U55, _CPU = "--accelerator-config ethos-u55-128", "--accelerator-config cpu"
_WRITE = "--output-dir out"

MODELS = {"bottleneck": bottleneck, "detector": detector, "funnel": funnel_model}
GROWN = {
    "bottleneck": lambda: bottleneck(channels=48),
    "detector": lambda: detector(64),
    "funnel": lambda: funnel_model(channels=64),
}
RUNS = {
    "written": f"detector {_U55} {_WRITE}",
    "sram": f"bottleneck {_U55} --max Sram=20000",
    "flash": f"bottleneck {_U55} --max OffChipFlash=15000 {_WRITE}",
    "sram_only": f"bottleneck {_U55} --memory-mode Sram_Only --max Sram=32K {_WRITE}",
    "cache": "detector --accelerator-config ethos-u65-256 --max Sram=12K --max Dram=64K",
    "u85": "detector --accelerator-config ethos-u85-1024",
    "u85_shared": "bottleneck --accelerator-config ethos-u85-256 --memory-mode Shared_Sram",
    "shared": f"bottleneck detector {_U55} --shared-arena --max Sram=24K",
    "cpu": f"funnel {_CPU}",
    "cpu_shared": f"funnel bottleneck {_CPU} --shared-arena --max Sram=64K",
}


def arguments(run):
    return [f"{word}.tflite" if word in MODELS else word for word in RUNS[run].split()]
