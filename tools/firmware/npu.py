"""This module stands in for the NPU: the real driver starts a stream, and our simulator runs it."""

from __future__ import annotations

import struct
from collections.abc import Mapping

import numpy as np

from npu_alloc.support.errors import VerificationError
from npu_alloc.support.sizes import round_up
from npu_alloc.verify.simulator.commands import read_payload
from npu_alloc.verify.simulator.memory import MappedRegion, SimulatedMemory, TouchedBytes
from npu_alloc.verify.simulator.npu import SHRAM_BYTES, Npu, WeightCache

from .image import address_of
from .machine import PC, Machine

# The registers are plain memory that holds the ID, the status and the configuration.
_REGISTERS = struct.Struct("<II32xI")
_ARCHITECTURE_1_1, _STREAM_ENDED = 0x1010_0000, 1 << 5
_JOB = "<20x5I"  # In struct ethosu_driver: the payload, its size, bases, their sizes and count.
_ALIGNMENT = 16


def start_driver(machine: Machine, registers: int, macs: int, cache: range) -> None:
    """Start the driver for an Ethos-U55 with that many MACs. An empty `cache` means no fast
    memory."""
    machine.write(
        registers, _REGISTERS.pack(_ARCHITECTURE_1_1, _STREAM_ENDED, macs.bit_length() - 1)
    )
    fast = cache.start if cache else 0, len(cache)
    status = machine.call("ethosu_init", address_of("ethosu_drv"), registers, *fast, 1, 0)
    assert status == 0, machine.said()


class SimulatedNpu:
    """It reaches the model, and the memories that it may write, at their addresses on the board."""

    def __init__(self, machine: Machine, model: range, writable: Mapping[str, range]) -> None:
        self.streams = 0
        """This counts the streams that it has run."""
        self._machine = machine
        self._weights: WeightCache = {}
        self._shram = MappedRegion("SHRAM", 0, SHRAM_BYTES)
        self._copies: dict[range, MappedRegion] = {}
        end = SHRAM_BYTES
        for name, span in {"the model": model, **writable}.items():
            self._copies[span] = MappedRegion(name, end, len(span), name in writable)
            end += round_up(len(span), _ALIGNMENT)
        self._memory = SimulatedMemory(end, seed=0)
        self._writable = [span for span in writable.values() if span]
        self._copy_in(model)
        machine.replace("ethosu_dev_run_command_stream", self._run_stream)

    def _run_stream(self, registers: list[int]) -> None:
        """Raise `VerificationError` for whatever the hardware could get wrong."""
        machine, driver = self._machine, address_of("ethosu_drv")
        _, stream, length, bases = registers[:4]
        start, size, _, sizes, count = machine.unpack(_JOB, driver)
        payload = machine.read(start, size)
        if tuple(read_payload(payload)[1]) != machine.unpack(f"<{length // 4}I", stream):
            raise VerificationError("payload", "the driver finds another stream in it than we do")
        places = machine.unpack(f"<{count}Q", bases), machine.unpack(f"<{count}I", sizes)
        regions = [self._region(*place) for place in zip(range(count), *places, strict=True)]
        for span in self._writable:
            self._copy_in(span)
        npu = Npu(payload, self._memory, regions, self._shram, self._weights)
        npu.run(lambda _, values: values)
        for span in self._writable:
            machine.write(span.start, self._memory.peek(self._whole(span)))
        self.streams += 1
        registers[0], registers[PC] = driver, address_of("ethosu_irq_handler")

    def _region(self, number: int, address: int, size: int) -> MappedRegion:
        for span, copy in self._copies.items():
            if span.start <= address and address + size <= span.stop:
                return copy.part(f"region {number}, in {copy.name}", address - span.start, size)
        if size:
            raise VerificationError("bounds", f"region {number} is {size:,} B at {address:#x}")
        return MappedRegion(f"region {number}", 0, 0)

    def _copy_in(self, span: range) -> None:
        data = self._machine.read(span.start, len(span))
        self._memory.load(self._whole(span), np.frombuffer(data, np.uint8))

    def _whole(self, span: range) -> TouchedBytes:
        return TouchedBytes(self._copies[span], 0, len(span))
