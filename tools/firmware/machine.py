"""This module has QEMU's Corstone-300 board, on which the firmware's functions can be called by
name.

Calls go through QEMU's debug stub, on a pipe. Data does not: the board's DRAM is a file that both
processes map.
"""

from __future__ import annotations

import mmap
import os
import select
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .image import IMAGE, address_of

QEMU = "qemu-system-arm"
SP, LR, PC = 13, 14, 15

_DRAM, _DRAM_BYTES = 0x6000_0000, 2 << 30
_RETURN = 0x7_F000  # In the code memory, beyond the firmware's code.
_IN_REGISTERS = 4
_ROOM_FOR_ARGUMENTS = 64
_CORE_REGISTERS = struct.Struct("<16I")
_RETURN_ZERO = b"\x00\x20\x70\x47"  # movs r0, #0; bx lr
_FAULTS = ("HardFault", "MemManage", "BusFault", "UsageFault", "SecureFault")

Hook = Callable[[list[int]], None]
"""A hook runs in place of a function. It is given the core's registers, and must change `PC`."""


class Crash(Exception):
    """The firmware did not come back from a call. The message says what it did instead."""


class Machine:
    """It has booted as far as the application's main loop, which never runs."""

    def __init__(self, seconds: float) -> None:
        """No call may keep the core running for longer than `seconds`."""
        self._seconds = seconds
        self._hooks: dict[int, Hook] = {}
        self._endings = {address_of(f"{fault}_Handler"): f"a {fault}" for fault in _FAULTS}
        self._endings[address_of("abort")] = "an abort"
        with ExitStack() as resources:
            self._start(resources)
            self._boot()
            self.close = resources.pop_all().close

    def read(self, address: int, size: int) -> bytes:
        if address < _DRAM:
            return bytes.fromhex(self._ask(f"m{address:x},{size:x}"))
        return self._dram[address - _DRAM : address - _DRAM + size]

    def write(self, address: int, data: bytes) -> None:
        if address < _DRAM:
            self._ask(f"M{address:x},{len(data):x}:{data.hex()}")
        else:
            self._dram[address - _DRAM : address - _DRAM + len(data)] = data

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def said(self) -> str:
        """Return what the firmware has printed since the last time that this was asked."""
        return self._console.read().decode(errors="replace")

    def replace(self, function: str, hook: Hook) -> None:
        self.replace_at(address_of(function), hook)

    def replace_at(self, address: int, hook: Hook) -> None:
        self._hooks[address] = hook
        self._break_at(address)

    def call(self, function: str, *arguments: int) -> int:
        """Arguments and the result are 32-bit words. It may raise `Crash`."""
        first, rest = arguments[:_IN_REGISTERS], arguments[_IN_REGISTERS:]
        registers = [*first, *[0] * (SP - len(first)), self._stack, _RETURN | 1]
        if rest:
            self.write(self._stack, struct.pack(f"<{len(rest)}I", *rest))
        registers = self._resume([*registers, address_of(function)])
        while (place := registers[PC]) != _RETURN:
            if place not in self._hooks:
                raise Crash(f"ends in {self._endings[place]}")
            self._hooks[place](registers)
            registers = self._resume(registers)
        return registers[0]

    def _start(self, resources: ExitStack) -> None:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        with open(folder / "dram", "w+b") as file:
            file.truncate(_DRAM_BYTES)
            self._dram = resources.enter_context(mmap.mmap(file.fileno(), _DRAM_BYTES))
        (folder / "console").touch()
        self._console = resources.enter_context((folder / "console").open("rb"))
        command = [
            *(QEMU, "-machine", "mps3-an547,memory-backend=dram", "-kernel", str(IMAGE)),
            *("-object", f"memory-backend-file,id=dram,size={_DRAM_BYTES},mem-path=dram,share=on"),
            *("-display", "none", "-monitor", "none", "-nic", "none", "-serial", "file:console"),
            *("-S", "-gdb", "stdio"),
        ]
        pipe = subprocess.PIPE
        self._qemu = resources.enter_context(
            subprocess.Popen(command, cwd=folder, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
        )
        resources.callback(self._qemu.kill)

    def _boot(self) -> None:
        self._run_to("platform_init")
        # QEMU has no NPU for it to find. The start-up code has copied it to its place by now.
        self.write(address_of("arm_ethosu_npu_init"), _RETURN_ZERO)
        self._stack = self._run_to("_Z8MainLoopv")[SP] - _ROOM_FOR_ARGUMENTS
        for address in (_RETURN, *self._endings):
            self._break_at(address)

    def _run_to(self, function: str) -> list[int]:
        self._break_at(address_of(function))
        registers = self._resume(None)
        self._ask(f"z0,{address_of(function):x},2")
        return registers

    def _break_at(self, address: int) -> None:
        self._ask(f"Z0,{address:x},2")

    def _resume(self, registers: list[int] | None) -> list[int]:
        """Return the core's registers at the next breakpoint."""
        if registers:
            self._ask(f"G{_CORE_REGISTERS.pack(*registers).hex()}")
        self._ask("c")
        return list(_CORE_REGISTERS.unpack_from(bytes.fromhex(self._ask("g"))))

    def _ask(self, packet: str) -> str:
        to, source, errors = self._qemu.stdin, self._qemu.stdout, self._qemu.stderr
        assert to and source and errors
        to.write(f"+${packet}#{sum(packet.encode()) % 256:02x}".encode())
        reply, deadline = b"", time.monotonic() + self._seconds
        while reply[-3:-2] != b"#":
            if not select.select([source], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise Crash(f"is not done after {self._seconds:g} s")
            if not (more := os.read(source.fileno(), 4096)):
                raise Crash(f"ends QEMU: {errors.read().decode(errors='replace').strip()}")
            reply += more
        return reply[reply.index(b"$") + 1 : -3].decode()
