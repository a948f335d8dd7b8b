"""This module fetches the firmware's ELF file from Arm's wheel, and finds the addresses of its
symbols."""

from __future__ import annotations

import struct
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

# Of the wheel's builds only this one is not optimised, and so keeps every function that we call.
_BUILD = "inference_runner-sse-300-26.03.0-tflm-ethos-U55-Default-noTA"
_MEMBER = f"mlia/resources/backends/applications/{_BUILD}/mlek_inference_runner.axf"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_SYMBOL_TABLE = 2

IMAGE = Path(__file__).resolve().parents[2] / "build" / "firmware" / f"{_BUILD}.axf"


def fetch() -> None:
    """Do nothing if the file is there. Raise `CalledProcessError` if pip fails."""
    if IMAGE.exists():
        return
    print(f"Fetching the firmware into {IMAGE.parent}", file=sys.stderr, flush=True)
    IMAGE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=IMAGE.parent) as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "-r", _REQUIREMENTS, "--dest", folder], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            Path(wheel.extract(_MEMBER, folder)).replace(IMAGE)


@cache
def address_of(name: str) -> int:
    """A C++ function goes by any part of its mangled name that no other function has."""
    symbols = _symbols()
    if name in symbols:
        return symbols[name]
    (address,) = {at for full, at in symbols.items() if name in full and full.startswith("_Z")}
    return address


@cache
def _symbols() -> dict[str, int]:
    return symbols_of(IMAGE.read_bytes())


def symbols_of(elf: bytes) -> dict[str, int]:
    first, size, count = struct.unpack_from("<I10xHH", elf, 32)
    sections = [struct.unpack_from("<4xI8xIII", elf, first + n * size) for n in range(count)]
    _, start, length, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    names = sections[link][1]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): value & ~1  # Less the Thumb bit.
        for name, value in struct.iter_unpack("<II8x", elf[start : start + length])
    }
