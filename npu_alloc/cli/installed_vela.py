"""This module runs the installed Vela as a process of its own, and collects what it makes."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tflite_frontend.model.frozen import frozen

# As for the `vela` command, no module may come from the current folder.
_VELA = """import sys
sys.path = [path for path in sys.path if path]
from ethosu.vela.vela import main
sys.exit(main())"""


@frozen
class VelaRun:
    output_dir: str
    files: dict[str, bytes]
    """The keys are the paths that Vela would have written."""
    output: str
    errors: str


def run_vela(words: Sequence[str], output_dir: str) -> VelaRun | None:
    """Return Vela's files and printout, or None if it is missing or fails. It works in a folder of
    its own, so that a failure leaves nothing behind."""
    with tempfile.TemporaryDirectory() as folder:
        end = words.index("--") if "--" in words else len(words)
        own = [*words[:end], "--output-dir", folder, *words[end:]]
        done = subprocess.run(
            [sys.executable, "-c", _VELA, *own],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
        )
        made = sorted(Path(folder).iterdir())
        files = {os.path.join(output_dir, path.name): path.read_bytes() for path in made}
    if done.returncode:
        return None
    return VelaRun(output_dir, files, done.stdout.replace(folder, output_dir), done.stderr)
