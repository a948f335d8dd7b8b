"""This script times npu-alloc beside Vela on each model in a folder.

Both run as whole processes in a reference configuration, and Vela with --optimise Size. The
commands take turns, so that a change in the machine's speed affects all alike. Time is user plus
system CPU time, the least of several runs. It needs a POSIX system.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from npu_alloc import load_target

from .benchmark import SYSTEMS, flags_of, is_compiled, print_table, program

TARGETS = {"Plan": 0.85, "With -o": 1.1}
"""For the Ethos-U55, the mean ratio to Vela's time should be at most this."""


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(model: Path, flags: list[str], repeats: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = ([program(name), str(model), *flags] for name in ("npu-alloc", "vela"))
        commands = {
            "Vela": [*theirs, "--optimise=Size", f"--output-dir={folder}"],
            "Plan": ours,
            "With -o": [*ours, "-o", str(Path(folder, "ours.tflite"))],
        }
        rounds = [{n: cpu_seconds(one) for n, one in commands.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in commands}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--accelerator-config", choices=SYSTEMS, default=next(iter(SYSTEMS)))
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--exclude", nargs="*", default=[], metavar="NAME")
    args = parser.parse_args()
    found = sorted(args.folder.glob("*.tflite"))
    models = [path for path in found if path.stem not in args.exclude and not is_compiled(path)]
    if not models or args.repeats < 1:
        parser.error("give a folder that holds .tflite files, and at least one repeat")
    npu = args.accelerator_config
    flags = flags_of(load_target(npu, system_config=SYSTEMS[npu], memory_mode="Shared_Sram"))

    rows, ratios = [], {name: list[float]() for name in TARGETS}
    for model in models:
        print(f"{model.name}: measuring", file=sys.stderr, flush=True)
        seconds = measure(model, flags, args.repeats)
        for name, column in ratios.items():
            column.append(seconds[name] / seconds["Vela"])
        last = {name: f"{column[-1]:.2f}" for name, column in ratios.items()}
        rows.append({"Model": model.stem, "Vela (s)": f"{seconds['Vela']:.2f}"} | last)
    means = {name: geometric_mean(column) for name, column in ratios.items()}
    worst = {name: max(column) for name, column in ratios.items()}
    for title, figures in {"Geometric mean": means, "Worst": worst, "Target": TARGETS}.items():
        cells = {name: f"{figure:.2f}" for name, figure in figures.items()}
        rows.append({"Model": title, "Vela (s)": ""} | cells)
    print_table(rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
