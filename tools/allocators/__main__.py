"""This script runs our allocators beside OmniMalloc's and Vela's, checks every placement, and holds
the figures to our targets. It exits with 1 if one is missed.

Each run is a process of its own with one thread, and they run one after another. A run that takes
twice its time, or more than 6 GiB, has no answer. It needs Linux.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from npu_alloc import Options, allocate, plan, read_problem, write_problem
from npu_alloc.precompiled.contents import read_contents
from tflite_frontend import read_model

from .contenders import PEERS
from .generated import generated_problem
from .race import race, show

_SECONDS_IF_TIGHT, _SECONDS_IF_LARGE = 8, 30
_COUNTS = 10_000, 100_000

Verdicts = Iterator[tuple[str, bool]]
"""Each verdict gives a target with what was measured, and whether that meets it."""


def main() -> int:
    parts = {"tight": tight, "large": large, "exact": exact, "tlsf": tlsf}
    parser = argparse.ArgumentParser(prog="tools/run.py allocators", description=__doc__)
    parser.add_argument("problems", type=Path, help="a folder of .csv files")
    parser.add_argument("models", type=Path, help="a folder of .tflite files")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for folder, pattern in (args.problems, "*.csv"), (args.models, "*.tflite"):
        if not any(folder.glob(pattern)):
            parser.error(f"{folder} has no {pattern} files")
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    verdicts = [verdict for name in args.only for verdict in parts[name](args)]
    show([("met" if is_met else "MISSED", target) for target, is_met in verdicts], "<<")
    return int(not all(is_met for _, is_met in verdicts))


def tight(args: argparse.Namespace) -> Verdicts:
    """Return MiniMalloc's problems, which have a capacity in their names."""
    paths = [path for path in sorted(args.problems.glob("*.csv")) if _capacity(path)]
    runs = race(paths, _SECONDS_IF_TIGHT)
    means, rows = {}, [("Allocator", "Mean / bound", "Worst", "Within capacity", "Seconds")]
    for name, own in runs.items():
        if done := [(run, path) for run, path in zip(own, paths, strict=True) if run]:
            means[name] = geometric_mean(run.ratio for run, _ in done)
            worst = max(run.ratio for run, _ in done)
            fit = sum(run.peak <= _capacity(path) for run, path in done)
            seconds = f"{sum(run.seconds for run, _ in done):.1f}"
            rows.append(
                (name, f"{means[name]:.4f}", f"{worst:.4f}", f"{fit} of {len(done)}", seconds)
            )
    show(rows, "<>>>>")
    ours = [run.ratio if run else float("inf") for run in runs["HillClimb"]]
    mean, rival = geometric_mean(ours), min(PEERS.keys() & means.keys(), key=means.__getitem__)
    yield f"HillClimb's mean is at most 1.07 of the bound: {mean:.4f}", mean <= 1.07
    yield f"Its worst is at most 1.12: {max(ours):.4f}", max(ours) <= 1.12
    yield f"Its mean is below every peer's: {rival} has {means[rival]:.4f}", mean < means[rival]


def large(args: argparse.Namespace) -> Verdicts:
    paths = [path for path in sorted(args.problems.glob("*.csv")) if not _capacity(path)]
    runs = race(paths, _SECONDS_IF_LARGE)
    for n, path in enumerate(paths):
        ours = runs["HillClimb"][n]
        rival = min(run.peak for name in PEERS if (run := runs[name][n]))
        is_met = ours is not None and ours.peak <= rival and ours.seconds <= _SECONDS_IF_LARGE
        found = f"{ours.peak:,} B in {ours.seconds:.1f} s" if ours else "no answer"
        yield f"HillClimb is no higher than a peer on {path.stem}, {rival:,} B: {found}", is_met


def exact(args: argparse.Namespace) -> Verdicts:
    """Return each model's problem for size and for speed, as it is replayed from its file."""
    columns = "Model", "Plan", "Buffers", "Bound", "Planned", "Exact", "Proved", "Seconds"
    rows: list[Sequence[str]] = [columns]
    left = 0
    for path in sorted(args.models.glob("*.tflite")):
        accelerator = None if read_contents(read_model(path.read_bytes())) else "ethos-u55-128"
        for optimise in "Size", "Performance":
            planned = plan(path, accelerator, Options(optimise=optimise))
            with tempfile.TemporaryDirectory() as folder:
                write_problem(planned.placement.arena.ranges.problem, file := Path(folder, "p.csv"))
                problem = read_problem(file)
            start = time.perf_counter()
            found = allocate(problem, "Exact")
            sizes = found.lower_bound, planned.placement.arena.size, found.size, found.at_least
            figures = (f"{figure:,}" for figure in (len(problem.buffers), *sizes))
            rows.append((path.stem, optimise, *figures, f"{time.perf_counter() - start:.2f}"))
            left += not found.is_optimal
    show(rows, "<<>>>>>>")
    yield f"Exact leaves no gap on a model's problem: {left} of {len(rows) - 1} have one", not left


def tlsf(args: argparse.Namespace) -> Verdicts:
    """Time the whole command, from starting to writing, and take the best of three runs."""
    seconds, memory = {}, {}
    for count in _COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            write_problem(generated_problem(count), path := Path(folder, "p.csv"))
            flags = ["--tensor-allocator", "TLSF", "-o", os.path.join(folder, "s.csv")]
            command = [sys.executable, "-c", _MEASURED, str(path), *flags]
            trials = []
            for _ in range(3):
                start = time.perf_counter()
                printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                trials.append(time.perf_counter() - start)
        print(printed.rpartition("Wrote")[0].partition("The most")[0])
        seconds[count], memory[count] = min(trials), int(printed.split()[-1]) / 1024
    few, many = _COUNTS
    growth = seconds[many] / seconds[few]
    yield f"TLSF takes under 10 s for {many:,} buffers: {seconds[many]:.2f} s", seconds[many] < 10
    yield f"It takes under 1 GiB: {memory[many]:.0f} MiB", memory[many] < 1024
    yield f"Its time grows at most 15-fold from {few:,}: {growth:.1f}-fold", growth <= 15


# The kernel's other figure for the peak would include the memory of this process.
_MEASURED = (
    "import sys; from npu_alloc.cli import main; assert main() == 0; "
    "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
)


def _capacity(path: Path) -> int:
    figure = path.stem.rpartition(".")[2]
    return int(figure) if figure.isdigit() else 0


if __name__ == "__main__":
    sys.exit(main())
