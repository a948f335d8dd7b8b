"""Runs npu-alloc and Vela on each model in a folder, and compares SRAM, file size and CPU time.

Both run as whole processes, in turn, in the reference configuration with --optimise Size.
npu-alloc runs twice: to plan only, and to write the model as Vela does.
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
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from npu_alloc.precompiled.contents import read_contents
from tflite_frontend import ModelError, read_model

REFERENCE = (
    "--accelerator-config=ethos-u55-128",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U55_High_End_Embedded",
    "--memory-mode=Shared_Sram",
    "--optimise=Size",
)


@dataclass(frozen=True)
class Run:
    sram: int
    file_bytes: int
    """An estimate, if the run wrote no file."""
    seconds: float


@dataclass(frozen=True)
class Result:
    model: str
    lower_bound: int
    planned: Run
    written: Run
    vela: Run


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


def is_compiled(model: Path) -> bool:
    try:
        return read_contents(read_model(model.read_bytes())) is not None
    except ModelError:
        return False  # The command will say what is wrong with it.


def measure(model: Path, repeats: int) -> Result:
    ours = [program("npu-alloc"), str(model), *REFERENCE, "--json", "-"]
    planning, writing, theirs = [], [], []
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "ours")
        for _ in range(repeats):
            planning.append(timed(ours))
            writing.append(timed([*ours, "-o", str(output)]))
            theirs.append(timed([program("vela"), str(model), *REFERENCE, "--output-dir", name]))
        summary = next(csv.DictReader(next(folder.glob("*.csv")).read_text().splitlines()))
        our_bytes, vela_bytes = (p.stat().st_size for p in (output, *folder.glob("*.tflite")))
    planned, written = (json.loads(runs[0][1])["memory"] for runs in (planning, writing))
    return Result(
        model.stem,
        written["Sram"]["lower_bound"],
        planned=Run(planned["Sram"]["used"], planned["OffChipFlash"]["used"], min(planning)[0]),
        written=Run(written["Sram"]["used"], our_bytes, min(writing)[0]),
        vela=Run(round(float(summary["sram_memory_used"]) * 1024), vela_bytes, min(theirs)[0]),
    )


def sizes(result: Result) -> dict[str, str]:
    ours, vela = result.written, result.vela
    return {
        "Model": result.model,
        "SRAM (B)": f"{ours.sram:,}",
        "Vela's SRAM": f"{vela.sram:,}",
        "SRAM ratio": f"{ours.sram / vela.sram:.3f}" if vela.sram else "-",
        "File (B)": f"{ours.file_bytes:,}",
        "Vela's file": f"{vela.file_bytes:,}",
        "File ratio": f"{ours.file_bytes / vela.file_bytes:.3f}",
    }


def times(result: Result) -> dict[str, str]:
    return {
        "Model": result.model,
        "Plan (s)": f"{result.planned.seconds:.2f}",
        "-o (s)": f"{result.written.seconds:.2f}",
        "Vela (s)": f"{result.vela.seconds:.2f}",
        "-o ratio": f"{result.written.seconds / result.vela.seconds:.2f}",
    }


def print_table(records: Sequence[dict[str, str]]) -> None:
    """In Markdown, with every column but the first set to the right."""
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    for name, *cells in rows:
        print("|", " | ".join([name.ljust(first), *map(str.rjust, cells, others)]), "|")
    print()


def print_summary(results: Sequence[Result], excluded: Sequence[str]) -> None:
    # Vela reports 0 for a model with nothing on the NPU, which makes no ratio.
    if compared := [r for r in results if r.vela.sram and r.model not in excluded]:
        sram = geometric_mean(r.written.sram / r.vela.sram for r in compared)
        size = geometric_mean(r.written.file_bytes / r.vela.file_bytes for r in compared)
        writing = geometric_mean(r.written.seconds / r.vela.seconds for r in compared)
        planning = geometric_mean(r.planned.seconds / r.vela.seconds for r in compared)
        print(f"- Geometric means over {len(compared)} models, against Vela:", end=" ")
        print(f"SRAM {sram:.3f}, file size {size:.3f},")
        print(f"  CPU time {writing:.2f} with -o and {planning:.2f} to plan only.")
    gap = max(r.written.sram / max(r.lower_bound, 1) - 1 for r in results)
    ratios = [r.planned.file_bytes / r.written.file_bytes for r in results]
    print(f"- Largest gap from SRAM to its lower bound, over all {len(results)}: {gap:.2%}.")
    print(f"- Estimated flash, against the written file: {min(ratios):.2f} to {max(ratios):.2f}.")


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

    results, failures = [], 0
    for model in models:
        if is_compiled(model):
            print(f"{model.name}: left out, as it is compiled already", file=sys.stderr)
            continue
        print(f"{model.name}: measuring", file=sys.stderr, flush=True)
        try:
            results.append(measure(model, args.repeats))
        except subprocess.CalledProcessError as error:
            failures += 1
            cause = error.stderr.strip().rpartition("\n")[2]
            print(f"{model.name}: {Path(error.cmd[0]).name} failed: {cause}", file=sys.stderr)
    if results:
        print_table([sizes(result) for result in results])
        print_table([times(result) for result in results])
        print_summary(results, args.exclude)
    return 1 if failures or not results else 0


if __name__ == "__main__":
    sys.exit(main())
