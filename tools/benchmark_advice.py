"""This script times `--explain --sweep` on each model, and counts those that flags help.

Usage: python3 tools/run.py advice FOLDER... [npu-alloc flags]

With no flags, the target is the reference configuration. It exits with 1 if a model takes 20 s.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

_REFERENCE = (
    *("--accelerator-config", "ethos-u55-128", "--config", "Arm/vela.ini"),
    *("--system-config", "Ethos_U55_High_End_Embedded", "--memory-mode", "Shared_Sram"),
)
_MOST_SECONDS = 20
_BAD_INPUT = 2


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main(words: list[str]) -> int:
    folders = list(takewhile(lambda word: not word.startswith("-"), words))
    flags = words[len(folders) :] or _REFERENCE
    paths = (path for folder in folders for path in sorted(Path(folder).glob("*")))
    seconds, helped = {}, 0
    print(f"{'Model':40} {'CPU time':>8} {'Sram':>11} {'With flags':>11}")
    for path in (path for path in paths if path.suffix in (".tflite", ".tosa")):
        command = [sys.executable, "-m", "npu_alloc", str(path), *flags, "--explain", "--sweep"]
        start = _cpu_seconds()
        run = subprocess.run([*command, "--json", "-"], capture_output=True, text=True, check=False)
        if run.returncode == _BAD_INPUT:  # It is compiled for another target, say.
            print(f"{path.name:40} {run.stderr.strip()}")
            continue
        if not run.stdout:
            sys.exit(run.stderr)
        report = json.loads(run.stdout)
        seconds[path.name] = _cpu_seconds() - start
        line = f"{path.name:40} {seconds[path.name]:6.1f} s {report['memory']['Sram']['used']:11,}"
        advice = [a for a in report["explanation"]["advice"] if a["flags"] or a["leave_out"]]
        if best := min(advice, key=lambda one: one["total_bytes"], default=None):
            helped += 1
            line += f" {best['sram_bytes']:11,}  {' '.join(best['flags'])}"
        print(line, flush=True)
    if not seconds:
        sys.exit("No model was planned. Give a folder of .tflite or .tosa files.")
    worst, mean = max(seconds, key=seconds.__getitem__), statistics.mean(seconds.values())
    print(f"\nWorst {seconds[worst]:.1f} s ({worst}), mean {mean:.1f} s")
    print(f"{helped} of {len(seconds)} models get a saving that needs no retraining.")
    return int(seconds[worst] >= _MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
