"""This script plans generated models of 200, 2,000 and 20,000 operators, each in a fresh process,
and holds CPU time and peak memory to our targets. It exits with 1 if one is missed."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from . import scale_models

_NPU = ("--accelerator-config", "ethos-u55-128")
MODES = {
    "Balanced": _NPU,
    "Size": (*_NPU, "--optimise", "Size"),
    "cpu": ("--accelerator-config", "cpu"),
    "Performance": (*_NPU, "--optimise", "Performance"),
}
_SIZES = (200, 2_000, 20_000)
_MOST_GROWTH = 15
_HELD_SIZE, _MOST_SECONDS, _MOST_MIB = 2_000, 10, 500
_COLUMNS = "Shape, Plan, Operators, CPU (s), Growth, Memory (MiB), Growth, SRAM (B), Bound (B)"
_RSS_PER_MIB = 1 << (20 if sys.platform == "darwin" else 10)


class Run(NamedTuple):
    seconds: float
    mib: float
    used: int
    bound: int


def measure(model: Path, flags: Sequence[str]) -> Run | None:
    """Return the figures, or None if the command fails, which then says why."""
    report = model.with_suffix(".json")
    command = [sys.executable, "-m", "npu_alloc", str(model), *flags, "--json", str(report)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        return None
    sram = json.loads(report.read_bytes())["memory"]["Sram"]
    seconds = usage.ru_utime + usage.ru_stime
    return Run(seconds, usage.ru_maxrss / _RSS_PER_MIB, sram["used"], sram["lower_bound"])


def misses(size: int, run: Run, before: Run | None) -> Iterator[str]:
    if size == _HELD_SIZE and run.seconds >= _MOST_SECONDS:
        yield f"{run.seconds:.1f} s is not under {_MOST_SECONDS} s"
    if size == _HELD_SIZE and run.mib >= _MOST_MIB:
        yield f"{run.mib:.0f} MiB is not under {_MOST_MIB} MiB"
    for what, now, earlier in zip(("time", "memory"), run, before or (), strict=False):
        if now > _MOST_GROWTH * earlier:
            yield f"{what} grows {now / earlier:.1f}-fold, which is over {_MOST_GROWTH}"


def _cells(run: Run, before: Run | None) -> list[str]:
    time = f"{run.seconds / before.seconds:.1f}x" if before else ""
    memory = f"{run.mib / before.mib:.1f}x" if before else ""
    return [f"{run.seconds:.2f}", time, f"{run.mib:.0f}", memory, f"{run.used:,}", f"{run.bound:,}"]


def _generate_and_measure(folder: Path, shape: str, size: int, flags: Sequence[str]) -> Run | None:
    """Generate and measure, each in a process of its own. A child's peak memory starts from its
    parent's, so the parent must never have held a model or a report."""
    path = folder / f"{shape}_{size}.tflite"
    if not path.exists():
        command = [sys.executable, scale_models.__file__, shape, str(size), str(path)]
        subprocess.run(command, check=True)
    with ProcessPoolExecutor(1) as worker:
        return worker.submit(measure, path, flags).result()


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/run.py scale", description=__doc__)
    parser.add_argument(
        "--shapes", nargs="+", choices=[*scale_models.SHAPES, "all"], default=["deep", "wide"]
    )
    parser.add_argument("--plans", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--up-to", type=int, choices=_SIZES[1:], default=_SIZES[-1])
    parser.add_argument("--write", action="store_true", help="write each model too, as -o does")
    arguments, missed = parser.parse_args(), []
    shapes = list(scale_models.SHAPES) if "all" in arguments.shapes else arguments.shapes
    _print_row(*_COLUMNS.split(", "))
    _print_row("---", "---", *["--:"] * 7)
    with tempfile.TemporaryDirectory() as folder:
        output = ["-o", str(Path(folder, "written.tflite"))] * arguments.write
        for mode, shape in product(arguments.plans, shapes):
            before = None
            for size in (size for size in _SIZES if size <= arguments.up_to):
                run = _generate_and_measure(Path(folder), shape, size, [*MODES[mode], *output])
                _print_row(shape, mode, f"{size:,}", *(_cells(run, before) if run else ["failed"]))
                found = misses(size, run, before) if run else ["the command failed"]
                missed += [f"MISSED  {shape}, {mode}, {size:,} operators: {why}" for why in found]
                before = run
    print("", *(missed or ["Every target is met."]), sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
