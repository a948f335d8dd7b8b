"""Runs npu-alloc and Vela on each model in a folder, and prints SRAM and CPU time side by side.

Both run as whole processes, in turn, in the reference configuration with --optimise Size.
Time is user plus system CPU time, the least of several runs. It needs a POSIX system.
"""

from __future__ import annotations

import argparse
import csv
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

REFERENCE = (
    "--accelerator-config=ethos-u55-128",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U55_High_End_Embedded",
    "--memory-mode=Shared_Sram",
    "--optimise=Size",
)
_COLUMNS = ("Model", "SRAM (B)", "Lower bound", "Vela (B)", "Ratio", "CPU s", "Vela s", "Ratio")
_WIDTHS = (10, 11, 10, 6, 5, 6, 5)
_ROW = "| {:30} |" + "".join(f" {{:>{width}}} |" for width in _WIDTHS)


@dataclass(frozen=True)
class Result:
    model: str
    sram: int
    lower_bound: int
    seconds: float
    vela_sram: int
    vela_seconds: float
    weights: int
    vela_weights: int


def timed(command: list[str]) -> tuple[float, str]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def program(name: str) -> str:
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        sys.exit(f"{name} is not installed. Use: python3 tools/run.py benchmark FOLDER")
    return found


def measure(model: Path, repeats: int) -> Result:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(repeats):
            ours.append(timed([program("npu-alloc"), str(model), *REFERENCE, "--json", "-"]))
            theirs.append(timed([program("vela"), str(model), *REFERENCE, "--output-dir", folder]))
        summary = next(Path(folder).glob("*_summary_*.csv")).read_text().splitlines()
    vela = next(csv.DictReader(summary))
    memory = json.loads(ours[0][1])["memory"]
    return Result(
        model=model.stem,
        sram=memory["Sram"]["used"],
        lower_bound=memory["Sram"]["lower_bound"],
        seconds=min(ours)[0],
        vela_sram=round(float(vela["sram_memory_used"]) * 1024),
        vela_seconds=min(theirs)[0],
        weights=memory["OffChipFlash"]["types"]["Permanent_NPU"]["used"],
        vela_weights=round(float(vela["off_chip_flash_memory_used"]) * 1024),
    )


def row(result: Result) -> str:
    ratio = f"{result.sram / result.vela_sram:.3f}" if result.vela_sram else "-"
    sizes = (f"{size:,}" for size in (result.sram, result.lower_bound, result.vela_sram))
    times = result.seconds, result.vela_seconds, result.seconds / result.vela_seconds
    return _ROW.format(result.model, *sizes, ratio, *(f"{time:.2f}" for time in times))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--exclude", nargs="*", default=[], metavar="NAME", help="models to keep out of the means"
    )
    args = parser.parse_args()
    models = sorted(args.folder.glob("*.tflite"))
    if not models or args.repeats < 1:
        parser.error("give a folder that holds .tflite files, and at least one repeat")

    print(_ROW.format(*_COLUMNS))
    print(_ROW.format("-" * 30, *("-" * (n - 1) + ":" for n in _WIDTHS)))
    results, failures = [], 0
    for model in models:
        try:
            results.append(measure(model, args.repeats))
            print(row(results[-1]), flush=True)
        except subprocess.CalledProcessError as error:
            failures += 1
            cause = error.stderr.strip().rpartition("\n")[2]
            print(f"{model.name}: {Path(error.cmd[0]).name} failed: {cause}", file=sys.stderr)

    # Vela reports 0 for a model with nothing on the NPU, which makes no ratio.
    if compared := [r for r in results if r.vela_sram and r.model not in args.exclude]:
        sram = geometric_mean(r.sram / r.vela_sram for r in compared)
        seconds = geometric_mean(r.seconds / r.vela_seconds for r in compared)
        gap = max(r.sram / max(r.lower_bound, 1) - 1 for r in results)
        print(f"\nGeometric means over {len(compared)} models, against Vela:", end=" ")
        print(f"SRAM {sram:.3f}, CPU time {seconds:.2f}.")
        print(f"Largest gap to the lower bound, over all {len(results)}: {gap:.2%}.")
    if ratios := [r.weights / r.vela_weights for r in compared if r.vela_weights]:
        print(f"Estimated weights, against Vela's encoded: {min(ratios):.2f} to {max(ratios):.2f}.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
