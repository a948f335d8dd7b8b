"""This script sets up .venv in the checkout and runs one job in it, with Python 3.10 or later.

python3 tools/run.py example [npu-alloc flags]   build an example model and compile it
python3 tools/run.py test [pytest arguments]     run the tests
python3 tools/run.py setup                       install all that the tests and the linters need
python3 tools/run.py lint                        run ruff, import-linter and mypy
python3 tools/run.py fuzz [flags]                feed mutated files to the command, for a minute
python3 tools/run.py benchmark FOLDER [flags]    compare with Vela on a folder of models
python3 tools/run.py speed FOLDER [flags]        time the command beside Vela
python3 tools/run.py verify [flags]              time --verify as the input's pixels double
python3 tools/run.py generated [flags]           compare with Vela on 500 generated networks
python3 tools/run.py tosa [FILE...]              compare with Vela on TOSA files or random graphs
python3 tools/run.py export [NAME...]            export networks with ExecuTorch (installs 1.3 GB)
python3 tools/run.py allocators PROBLEMS MODELS  compare the allocators with their peers
python3 tools/run.py cpu FOLDER                  measure arenas on TFLite Micro, with no NPU
python3 tools/run.py firmware MODEL... [flags]   run models on Arm's Cortex-M55 firmware, in QEMU
python3 tools/run.py advice FOLDER... [flags]    time --explain --sweep, and count what it saves
python3 tools/run.py page [BUFFERS]              time the HTML page in Chromium
python3 tools/run.py scale [flags]               time generated models of up to 20,000 operators
python3 tools/run.py repeat FILE... [flags]      compare plans across hash seeds and Pythons
python3 tools/run.py package [PYTHON...]         install the last commit in every way, and run it
"""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV, EXECUTORCH_VENV = ROOT / ".venv", ROOT / "build" / "executorch-venv"
PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
# ExecuTorch has an environment of its own, with the releases that its extra `ethos-u` pins. An
# export needs few of its other dependencies.
EXECUTORCH = (
    "torch==2.13.0",
    "--no-deps executorch==1.5.1 torchao==0.18.0",
    "--no-warn-conflicts ethos-u-vela==5.1.0 tosa-tools==2026.5.0 pyyaml ruamel.yaml tabulate "
    "packaging pandas",
)
EXAMPLE, COMPILED = "build/example.tflite", "build/example_npu.tflite"
# pip compiles the bytecode of Vela and the rest, but not that of an editable install such as ours.
COMPILE = "-m compileall -q npu_alloc tflite_frontend"
LINT_IMPORTS = "-c 'from importlinter.cli import lint_imports_command as run; run()' --no-cache"

# Each job has its extras and its Python commands. The last gets the user's arguments.
JOBS = {
    "example": (
        "verify",
        [
            f"tools/build_example.py {EXAMPLE}",
            f"-m npu_alloc {EXAMPLE} --accelerator-config ethos-u55-128 -o {COMPILED}",
        ],
    ),
    "test": ("test,verify,tosa,exact", [COMPILE, "-m pytest --numprocesses=auto --dist=worksteal"]),
    "setup": ("test,lint,verify,tosa,exact", [COMPILE]),
    "lint": ("lint", ["-m ruff check .", "-m ruff format --check .", LINT_IMPORTS, "-m mypy"]),
    "fuzz": ("verify,tosa", [COMPILE, "-m tools.fuzz"]),
    "benchmark": ("verify", [COMPILE, "-m tools.benchmark"]),
    "speed": ("ethos-u", [COMPILE, "-m tools.benchmark_speed"]),
    "verify": ("verify", [COMPILE, "-m tools.benchmark_verify"]),
    "generated": ("verify", [COMPILE, "-m tools.generated"]),
    "tosa": ("tosa", [COMPILE, "-m tools.tosa"]),
    "export": ("tosa", [COMPILE, "-m tools.export"]),
    "allocators": ("ethos-u,exact,peers", ["-m tools.allocators"]),
    "cpu": ("verify", ["tools/benchmark_cpu.py"]),
    "firmware": ("verify", [COMPILE, "-m tools.firmware"]),
    "advice": ("verify,tosa", [COMPILE, "-m tools.benchmark_advice"]),
    "page": ("test,verify", ["-m tools.benchmark_page"]),
    "scale": ("verify", [COMPILE, "-m tools.benchmark_scale"]),
    "repeat": ("verify", [COMPILE, "tools/compare_runs.py"]),
    "package": ("package", ["tools/check_package.py"]),
}


def install(venv: Path, extras: list[str]) -> None:
    """Install the checkout, unless that was done for these extras and these requirements."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:12]
    stamps = [venv / f"installed-{digest}-{extra}" for extra in extras]
    if all(stamp.exists() for stamp in stamps):
        return
    print(f"Installing into {venv}", file=sys.stderr, flush=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    for words in (*EXECUTORCH * (venv == EXECUTORCH_VENV), f"--editable .[{','.join(extras)}]"):
        subprocess.run([*map(str, pip), *words.split()], cwd=ROOT, check=True)
    for stamp in stamps:
        stamp.touch()


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in JOBS or sys.version_info < (3, 10):
        print(__doc__, file=sys.stderr)
        return 2
    extras, commands = JOBS[arguments[0]]
    venv = EXECUTORCH_VENV if arguments[0] == "export" else VENV
    try:
        install(venv, extras.split(","))
        for command in commands:
            own = arguments[1:] if command is commands[-1] else []
            subprocess.run([venv / PYTHON, *shlex.split(command), *own], cwd=ROOT, check=True)
    except subprocess.CalledProcessError as error:
        return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
