"""This module compiles one model with Vela's Size and with npu-alloc, and names each loss."""

from __future__ import annotations

import csv
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from npu_alloc import Options, compile_model, load_target, plan, verify_model
from npu_alloc.precompiled.pricing import price_streams
from npu_alloc.support import child_process
from tflite_frontend import read_model

MOST_CYCLES, MOST_FILE, SPARE_FILE_BYTES = 1.5, 1.25, 2048
_SYSTEM, _MODE = "Ethos_U55_High_End_Embedded", "Shared_Sram"
TARGET = load_target("ethos-u55-128", system_config=_SYSTEM, memory_mode=_MODE)
VELAS_FLAGS = (
    *("--accelerator-config=ethos-u55-128", "--config=Arm/vela.ini"),
    *(f"--system-config={_SYSTEM}", f"--memory-mode={_MODE}"),
)


@dataclass(frozen=True)
class Figures:
    sram: int
    cycles: int
    """One cost model prices the command streams of both compilers."""
    file_bytes: int
    cpu_operators: int
    npu_calls: int

    @classmethod
    def of(cls, data: bytes, sram: int) -> Figures:
        model = read_model(data)
        on_npu = [op.runs_streams for graph in model.subgraphs for op in graph.operators]
        cycles = price_streams(model, TARGET).cycles
        return cls(sram, cycles, len(data), on_npu.count(False), on_npu.count(True))


@dataclass(frozen=True)
class Comparison:
    vela: Figures
    smallest: Figures
    default: Figures

    def losses(self) -> Iterator[tuple[str, int, int]]:
        """Yield each measure in which npu-alloc is beyond its limit, with its figure and Vela's."""
        vela, plans = self.vela, (self.smallest, self.default)
        most_file = vela.file_bytes * MOST_FILE + SPARE_FILE_BYTES
        on_cpu, calls = max(p.cpu_operators for p in plans), max(p.npu_calls for p in plans)
        for measure, ours, theirs, limit in (
            ("SRAM", self.smallest.sram, vela.sram, vela.sram),
            ("cycles", self.default.cycles, vela.cycles, vela.cycles * MOST_CYCLES),
            ("file size", self.default.file_bytes, vela.file_bytes, most_file),
            ("CPU operators", on_cpu, vela.cpu_operators, vela.cpu_operators),
            ("NPU calls", calls, vela.npu_calls, vela.npu_calls),
        ):
            if ours > limit:
                yield measure, ours, theirs


def compare(data: bytes, verifies: bool = True) -> Comparison:
    def ours(options: Options) -> Figures:
        compiled = compile_model(plan(data, TARGET, options))
        if verifies:
            verify_model(compiled, runs=2)
        # Vela leaves the CPU's variables to the runtime, and so out of its figure.
        sram = compiled.plan.memory["Sram"].used - compiled.plan.cpu_variable_bytes
        return Figures.of(compiled.data, sram)

    vela = Figures.of(*child_process.call(_by_vela, data))
    return Comparison(vela, ours(Options(optimise="Size")), ours(Options()))


def _by_vela(data: bytes) -> tuple[bytes, int]:
    main = import_module("ethosu.vela.vela").main
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(data)
        if main(
            [str(folder / "model.tflite"), "--output-dir", name, "--optimise=Size", *VELAS_FLAGS]
        ):
            raise RuntimeError("Vela refuses the model")
        (summary,) = csv.DictReader(next(folder.glob("*.csv")).read_text().splitlines())
        sram = round(float(summary["sram_memory_used"]) * 1024)
        return (folder / "model_vela.tflite").read_bytes(), sram
