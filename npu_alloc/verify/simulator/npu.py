"""This module runs one command stream over its regions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import VerificationError
from . import arithmetic
from .commands import BANK_BYTES, TABLE_BYTES, Registers, actions, read_payload
from .hazards import PendingCommand, Pipeline
from .kernels import DecodedFeatureMap, DecodedKernel, read_kernel
from .memory import MappedRegion, SimulatedMemory, TouchedBytes
from .shram import check_shram
from .weights import WeightDecoder, scale_records

SHRAM_BYTES = 48 * BANK_BYTES
_IN_SHRAM = 1 << 8
_SLOT_BYTES = 256
_MOST_REPEATED = 1 << 22
_BYTE = np.dtype(np.uint8)

KernelHook = Callable[[int, NDArray[Any]], NDArray[Any]]
"""A hook takes a kernel's number in its stream and its output, and returns what to store."""


class StreamFault(VerificationError):
    def __init__(self, cause: VerificationError, place: str, kernel: int) -> None:
        super().__init__(cause.check, f"{place}: {cause.evidence}")
        self.kernel = kernel
        """This is the number of the kernel that was running, or of the next to run."""


class Npu:
    """An `Npu` runs a single stream, because the driver resets the hardware for each."""

    def __init__(
        self,
        payload: bytes,
        memory: SimulatedMemory,
        regions: Sequence[MappedRegion],
        shram: MappedRegion,
        decoder: WeightDecoder,
    ) -> None:
        self._hardware, self._words = read_payload(payload)
        self._memory = memory
        self._regions = regions
        # Strides of 0 let any shape pass the bounds check, which takes memory for each element.
        self._most_elements = max(_MOST_REPEATED, *(region.size for region in regions))
        self._shram = shram.part("SHRAM", 0, self._hardware.banks * BANK_BYTES)
        self._tables = TouchedBytes(self._shram, self._hardware.table_address, TABLE_BYTES)
        self._decoder = decoder
        self._pipeline = Pipeline(self._hardware)

    def run(self, hook: KernelHook, kernels: int = 0) -> int:
        """Run the stream, numbering its kernels on from `kernels`. Return the next number."""
        self._memory.fill_with_noise(self._tables)
        transfers = 0
        for action, parameter, registers in actions(self._words):
            if action == "KERNEL_WAIT":
                self._pipeline.wait_for_kernels(parameter & 15)
                continue
            if action == "DMA_WAIT":
                self._pipeline.wait_for_transfers(parameter & 15)
                continue
            is_transfer = action == "DMA_START"
            name = f"transfer {transfers}" if is_transfer else f"kernel {kernels}"
            try:
                if is_transfer:
                    self._transfer(name, registers)
                    transfers += 1
                    continue
                kernel = read_kernel(action, parameter, registers, self._hardware)
                check_shram(kernel, self._hardware)
                output, values = self._compute(name, kernel)
            except VerificationError as error:
                raise StreamFault(error, name, kernels) from None
            self._memory.load(output, hook(kernels, values))
            kernels += 1
        return kernels

    def _region(self, number: int) -> MappedRegion:
        if number & _IN_SHRAM:
            return self._shram
        if number >= len(self._regions):
            raise VerificationError("bounds", f"region {number} has no memory")
        return self._regions[number]

    def _transfer(self, name: str, registers: Registers) -> None:
        length = registers["DMA_LENGTH"]
        source, destination = (
            TouchedBytes(self._region(registers[f"{end}_REGION"]), registers[end], length)
            for end in ("DMA_SRC", "DMA_DST")
        )
        is_strict = self._hardware.transfers_in_flight == 1  # The U55 needs aligned transfers.
        if is_strict and (source.low | destination.low | length) % 16:
            raise VerificationError("alignment", f"it moves {source} to {destination}")
        self._pipeline.start_transfer(PendingCommand(name, [source], [destination]))
        self._memory.write(destination, self._memory.read(source, _BYTE))

    def _compute(self, name: str, kernel: DecodedKernel) -> tuple[TouchedBytes, NDArray[Any]]:
        """Check a kernel for hazards and run it. Return where its output goes, and the values."""
        inputs = [self._place(source) for source in kernel.inputs]
        weights, scales = (self._streams(kernel, what) for what in ("WEIGHT", "SCALE"))
        output, spoiled = self._place(kernel.output), []
        if kernel.output.is_bricked and kernel.output.shape[2] % 16:
            spoiled.append(self._place(kernel.output, spare_lanes=True))
        tables = []
        if (slot := kernel.table_slot) is not None:
            entry, count = arithmetic.table_type(kernel)
            address = self._hardware.table_address + slot * _SLOT_BYTES
            tables.append(TouchedBytes(self._shram, address, count * entry.itemsize))
        elif self._hardware.kernels_reach_tables:
            spoiled.append(self._tables)
        if not output.region.is_writable:
            raise VerificationError("bounds", f"{output} are written, but are constant")
        reads = [*inputs, *weights, *scales, *tables]
        self._pipeline.start_kernel(PendingCommand(name, reads, [output, *spoiled], kernel))

        operands = [
            self._memory.read(place, source.dtype).astype(np.int64) - source.zero_point
            for place, source in zip(inputs, kernel.inputs, strict=True)
        ]
        if kernel.has_weights:
            filters = self._decoder.weights(kernel, self._hardware, self._contents(weights))
            records = scale_records(self._contents(scales), kernel.output.shape[2])
            values = arithmetic.convolve(kernel, operands[0], filters, records)
        elif kernel.is_elementwise:
            values = arithmetic.elementwise(kernel, operands)
        else:
            values = arithmetic.pool(kernel, operands[0])
        table = self._memory.read(tables[0], entry).astype(np.int64) if tables else None
        for place in spoiled:
            self._memory.fill_with_noise(place)
        return output, arithmetic.finish(kernel, values, table)

    def _place(self, source: DecodedFeatureMap, spare_lanes: bool = False) -> TouchedBytes:
        if math.prod(source.shape) > self._most_elements:
            raise VerificationError("bounds", f"no region holds {list(source.shape)} elements")
        addresses = source.addresses(spare_lanes)
        return TouchedBytes(self._region(source.region), addresses, source.dtype.itemsize)

    def _streams(self, kernel: DecodedKernel, what: str) -> list[TouchedBytes]:
        """Locate the WEIGHT or SCALE stream of each core that has a channel to work on."""
        if not kernel.has_weights:
            return []
        registers, places = kernel.registers, []
        cores = registers.count("PARALLEL_MODE") if self._hardware.cores > 1 else 1
        for core in range(min(cores, kernel.output.shape[2])):
            base, length = (registers[f"{what}{core}_{n}"] for n in ("BASE", "LENGTH"))
            if (base | length) % 16 or not length:
                raise VerificationError("alignment", f"its {what}S are {length} B at {base}")
            region = self._region(registers[f"{what}_REGION"])
            places.append(TouchedBytes(region, base, length))
        return places

    def _contents(self, places: Sequence[TouchedBytes]) -> list[bytes]:
        return [self._memory.read(place, _BYTE).tobytes() for place in places]
