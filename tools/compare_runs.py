"""This script checks that reports and written files are the same, byte for byte, under other hash
seeds and other Pythons. Those need the same extras as this one. It exits with 1 if anything
differs."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent
_NPU = ("--accelerator-config", "ethos-u55-128")
_FOR_MODELS = _NPU, (*_NPU, "--optimise", "Performance"), ("--accelerator-config", "cpu")


def results(
    python: str, seed: int, path: Path, flags: Sequence[str], folder: Path
) -> dict[str, object]:
    """Run this checkout's command, and return what it wrote."""
    written = folder / f"written{path.suffix}"
    written.unlink(missing_ok=True)
    command = [python, "-m", "npu_alloc", str(path), *flags, "--json", "-", "-o", str(written)]
    environment = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": str(_ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True)
    data = written.read_bytes() if written.exists() else None
    return {"status": done.returncode, "report": done.stdout, "file": data}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/run.py repeat", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="models, and problems as CSV files")
    parser.add_argument(
        "--python",
        action="append",
        help="another interpreter; may be repeated. Each gets a hash seed of its own",
    )
    arguments, same, differing = parser.parse_args(), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for path in arguments.files:
            for flags in [()] if path.suffix == ".csv" else _FOR_MODELS:
                wanted = results(sys.executable, 0, path, flags, Path(folder))
                faults = [
                    f"the {part} with {python}"
                    for seed, python in enumerate(arguments.python or [sys.executable], 1)
                    for part, found in results(python, seed, path, flags, Path(folder)).items()
                    if found != wanted[part]
                ]
                verdict = "DIFFERS" if faults else "refused" if wanted["status"] else "same"
                same, differing = same + (verdict == "same"), differing + bool(faults)
                print(
                    f"{verdict:7} ", path.name, *flags, *(f"\n    {f}" for f in faults), flush=True
                )
    print(f"{same} are the same, and {differing} differ.")
    return int(differing > 0 or not same)


if __name__ == "__main__":
    sys.exit(main())
