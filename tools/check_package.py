"""This script installs the package as users do, and runs the main job on each installation.

The wheel, the source archive and a git URL of the last commit each go into an empty environment
outside the checkout, first bare and then with the extras. The jobs run in a folder whose name has a
space and letters beyond ASCII, on a console that is not UTF-8.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXTRAS = "[verify,exact]"
MODEL = "modèle 模型.tflite"
PLAN = [MODEL, "--accelerator-config", "ethos-u55-128"]
SHIPPED = """
import importlib.metadata as m, sys
files = {file.as_posix() for file in m.files("npu-alloc")}
wanted = {"npu_alloc/py.typed", "tflite_frontend/py.typed"}
sys.exit(not (wanted <= files and any(file.endswith("/LICENSE") for file in files)))
"""
NOT_UTF8 = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}


class Failed(Exception):
    pass


def run(command: list[str | Path], folder: Path, status: int = 0, console: bool = False) -> bytes:
    """Return what it printed, on both streams."""
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    variables |= NOT_UTF8 if console else {}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True)
    if done.returncode != status:
        said = (done.stdout + done.stderr).decode(errors="replace")[-2000:]
        raise Failed(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{said}")
    return done.stdout + done.stderr


def sources(scratch: Path) -> dict[str, str]:
    """`build` makes the wheel from the source archive, so that misses nothing either."""
    run(["git", "clone", "--quiet", ROOT, "clone"], scratch)
    run([sys.executable, "-m", "build", "--outdir", "dist", "clone"], scratch)
    return {
        "wheel": next(scratch.glob("dist/*.whl")).as_uri(),
        "source archive": next(scratch.glob("dist/*.tar.gz")).as_uri(),
        # With extras, the pip that comes with Python 3.10 needs a host in the URL.
        "git URL": (scratch / "clone").as_uri().replace("file://", "git+file://localhost"),
    }


def installed(python: str, source: str, scratch: Path) -> Iterator[tuple[str, str]]:
    """Return each job that passed, with a digest of the file that it wrote."""
    work = scratch / "des modèles"
    work.mkdir()
    run([sys.executable, ROOT / "tools/build_example.py", MODEL], work)
    run([python, "-m", "venv", "venv"], scratch)
    scripts = scratch / "venv" / ("Scripts" if os.name == "nt" else "bin")
    own, pip = scripts / "python", ["-m", "pip", "install", "--quiet"]

    def job(name: str, *arguments: str, writes: str) -> tuple[str, str]:
        run([scripts / "npu-alloc", *arguments], work, console=True)
        return name, hashlib.sha256((work / writes).read_bytes()).hexdigest()

    run([own, *pip, source], scratch)
    run([own, "-c", SHIPPED], work)
    run([own, "-m", "npu_alloc", "--version"], work)
    yield job("plan", *PLAN, "--json", "plan.json", "--html", "plan.html", writes="plan.json")
    yield job("cpu", MODEL, "--accelerator-config", "cpu", "-o", "cpu.tflite", writes="cpu.tflite")
    if b'".[ethos-u]"' not in run([scripts / "npu-alloc", *PLAN, "-o", "npu.tflite"], work, 2):
        raise Failed("with no encoder, -o does not say what to install")

    run([own, *pip, f"npu-alloc{EXTRAS} @ {source}"], scratch)
    listed = run([own, "-m", "pip", "list"], scratch)
    yield job("-o", *PLAN, "-o", "npu.tflite", writes="npu.tflite")
    run([scripts / "npu-alloc-vela", *PLAN], work, console=True)
    if b"litert" in listed:
        yield job("--verify", *PLAN, "-o", "same.tflite", "--verify", writes="same.tflite")
    if b"ortools" in listed:
        yield job("Exact", *PLAN, "--tensor-allocator=Exact", "--json=e.json", writes="e.json")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    pythons = parser.parse_args().pythons
    digests: dict[str, str] = {}
    try:
        with tempfile.TemporaryDirectory() as built:
            for kind, source in sources(Path(built)).items():
                for python in pythons:
                    with tempfile.TemporaryDirectory() as scratch:
                        jobs = dict(installed(python, source, Path(scratch)))
                    for name, digest in jobs.items():
                        if digests.setdefault(name, digest) != digest:
                            raise Failed(f"{name} writes other bytes from the {kind} on {python}")
                    version = run([python, "--version"], ROOT).decode().strip()
                    print(f"{version}, {kind}: {', '.join(jobs)}", flush=True)
    except Failed as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
