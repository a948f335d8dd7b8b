"""This module compiles a model's glue for the board, and plays the application that it calls."""

from __future__ import annotations

import shutil
import struct
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from npu_alloc.records.plan import CompiledModel
from npu_alloc.report.glue import KERNELS, glue_source
from npu_alloc.report.interface import streaming_of
from npu_alloc.support.errors import InputError
from tflite_frontend.model.graph import Model
from tflite_frontend.model.schema import OPERATOR_CODES

from .image import address_of, symbols_of
from .machine import LR, PC, Machine

COMPILER = "arm-none-eabi-gcc"
HEADERS = Path(__file__).with_name("include")
FLAGS = ("-mcpu=cortex-m55", "-std=c99", "-Os", "-Wall", "-Wextra", "-Wpedantic", "-Werror")

_CODE, _NAMES = 0x7_0000, 0x7_E000  # Both are in the code memory, beyond the firmware's code.
_FROM_THE_FIRMWARE = (
    "ethosu_reserve_driver",
    "ethosu_release_driver",
    "ethosu_invoke_v3",
    "memcpy",
)
_STUBS = "int model_fill_rows(void) { return 1; }\nvoid *model_buffer(void) { return 0; }\n"
_PACKET_BYTES = 1024
_REGISTRATION_BYTES, _CODE_FIELD = 28, "<20xI"  # Five functions, an operator's code and a name.


@dataclass(frozen=True, slots=True)
class Glue:
    code: bytes
    symbols: Mapping[str, int]
    streamed: int | None
    """This is the place of the streamed input among the original's inputs."""
    row_bytes: int

    @classmethod
    def of(cls, compiled: CompiledModel) -> Glue | None:
        """Compile the file that --glue writes, or return None if the model needs none."""
        if KERNELS.keys().isdisjoint(compiled.kernels):
            return None
        if not shutil.which(COMPILER):
            raise InputError(
                f"its glue needs {COMPILER}. On Debian, run: apt-get install gcc-arm-none-eabi "
                "libnewlib-dev"
            )
        plan, streaming = compiled.plan, streaming_of(compiled.plan)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "glue.c").write_text(glue_source([plan], compiled.kernels, "MODEL"), "utf-8")
            (folder / "stubs.c").write_text(_STUBS, "utf-8")
            known = (f"-Wl,--defsym={one}={address_of(one) | 1}" for one in _FROM_THE_FIRMWARE)
            link = (
                "-mlong-calls",
                "-nostdlib",
                f"-Wl,-N,-e,0,-Ttext={_CODE:#x},--no-warn-rwx-segments",
            )
            for command in (
                [COMPILER, *FLAGS, f"-I{HEADERS}", *link, *known, "glue.c", "stubs.c", "-o", "elf"],
                ["arm-none-eabi-objcopy", "-O", "binary", "elf", "code"],
            ):
                subprocess.run(command, cwd=folder, check=True)
            code, symbols = (
                (folder / "code").read_bytes(),
                symbols_of((folder / "elf").read_bytes()),
            )
        index, inputs = plan.request.streamed_input, plan.model.subgraphs[0].inputs
        place = None if index is None else inputs.index(index)
        return cls(code, symbols, place, streaming.row_bytes if streaming else 0)


class Application:
    """It delivers each band as late as the glue allows. Until then the band holds noise."""

    def __init__(self, machine: Machine, glue: Glue, buffers: Mapping[int, int]) -> None:
        """`buffers` has the address of each external buffer, by its number."""
        self.frame = b""
        self._machine, self._glue, self._buffers = machine, glue, buffers
        self._arriving = 0, b""
        for at in range(0, len(glue.code), _PACKET_BYTES):
            machine.write(_CODE + at, glue.code[at : at + _PACKET_BYTES])
        machine.replace_at(glue.symbols["model_fill_rows"], self._fill_rows)
        machine.replace_at(glue.symbols["model_buffer"], self._buffer)

    def register(self, resolver: int, model: Model) -> None:
        """Do what AddCustom does. The resolver is full, so kernels that go unused make room."""
        machine = self._machine
        used = {OPERATOR_CODES.get(op.kind) for graph in model.subgraphs for op in graph.operators}
        entries = count(resolver + 4, _REGISTRATION_BYTES)
        free = (at for at in entries if machine.unpack(_CODE_FIELD, at)[0] not in used)
        for number, (label, kernel) in enumerate(KERNELS.items()):
            if registration := self._glue.symbols.get(f"model_{kernel}"):
                machine.write(name := _NAMES + 64 * number, label.encode() + b"\0")
                functions = machine.read(registration, _REGISTRATION_BYTES - 8)
                machine.write(
                    next(free), functions + struct.pack("<2I", OPERATOR_CODES["CUSTOM"], name)
                )

    def _fill_rows(self, registers: list[int]) -> None:
        address, first, rows = registers[:3]
        size = self._glue.row_bytes
        if self._arriving[1]:
            self._machine.write(*self._arriving)
        self._machine.write(address, np.random.default_rng(first).bytes(rows * size))
        self._arriving = address, self.frame[first * size : (first + rows) * size]
        registers[0], registers[PC] = 0, registers[LR] & ~1

    def _buffer(self, registers: list[int]) -> None:
        registers[0], registers[PC] = self._buffers[registers[0]], registers[LR] & ~1
