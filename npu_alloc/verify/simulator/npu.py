"""This module runs one command stream over its regions."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import VerificationError
from .commands import actions, read_payload
from .hardware import TABLE_BYTES, DecodedTransfer, Fetched
from .hazards import PendingCommand, Pipeline
from .kernels import DecodedFeatureMap, DecodedKernel, InnerOperand, Integers, Operand, WindowAxis
from .memory import MappedRegion, SimulatedMemory, TouchedBytes, check_writable
from .registers import Registers
from .weights import filter_shape

SHRAM_BYTES = 48 << 10
"""No NPU has more memory of its own that a transfer can reach."""
_IN_SHRAM, _REGION_MASK = 1 << 8, 0xFF
_MOST_REPEATED = 1 << 22
_BYTE, _INDEX = np.dtype(np.uint8), np.dtype("<i4")
_POOLS = ("max pool", "min pool", "average pool", "sum pool", "no pool")

KernelHook = Callable[[int, NDArray[Any]], NDArray[Any]]
"""A hook takes a kernel's number in its stream and its output, and returns what to store. A
transfer that goes by indices counts as a kernel."""
WeightCache = dict[Hashable, NDArray[np.int16]]
"""Decoded weights are kept, as every stripe of a layer reads the same streams."""


class StreamFault(VerificationError):
    def __init__(self, cause: VerificationError, place: str, kernel: int) -> None:
        super().__init__(cause.check, f"{place}: {cause.evidence}")
        self.kernel = kernel
        """This is the number of the kernel that was running, or of the next to run."""


class Npu:
    """An `Npu` runs a single stream, because the driver resets the hardware for each.

    Its kernels are decoded once. Its hazards are the same in every run, and so are checked only in
    the first, unless it has a transfer that goes by indices.
    """

    def __init__(
        self,
        payload: bytes,
        memory: SimulatedMemory,
        regions: Sequence[MappedRegion],
        shram: MappedRegion,
        weights: WeightCache,
    ) -> None:
        self._hardware, self._words = read_payload(payload)
        self._memory = memory
        self._regions = regions
        # Strides of 0 let any shape pass the bounds check, which takes memory for each element.
        self._most_elements = max(_MOST_REPEATED, *(region.size for region in regions))
        self._shram = shram.part("SHRAM", 0, self._hardware.own_bytes)
        self._tables = TouchedBytes(self._shram, self._shram.size - TABLE_BYTES, TABLE_BYTES)
        self._weights = weights
        self._decoded: dict[int, DecodedKernel] = {}
        self._pipeline: Pipeline | None = None
        self._is_free_of_hazards = False
        self._chain: list[PendingCommand] = []
        """These kernels have passed their results on through buffers. They run as one with the
        next that stores its own."""
        self._buffers: dict[int | None, NDArray[Any]] = {}
        self._kept: Integers | None = None

    def run(self, hook: KernelHook, kernels: int = 0) -> int:
        """Run the stream, numbering its kernels on from `kernels`. Return the next number."""
        self._memory.fill_with_noise(self._tables)
        self._pipeline = None if self._is_free_of_hazards else Pipeline(self._hardware)
        self._chain, self._buffers, self._kept = [], {}, None
        transfers, has_indices = 0, False
        for action, parameter, registers in actions(self._hardware, self._words):
            if action == "KERNEL_WAIT" and self._pipeline:
                self._pipeline.wait_for_kernels(parameter & 15)
            if action == "DMA_WAIT" and self._pipeline:
                self._pipeline.wait_for_transfers(parameter & 15)
            if action.endswith("_WAIT"):
                continue
            is_transfer = action == "DMA_START"
            name = f"transfer {transfers}" if is_transfer else f"kernel {kernels}"
            try:
                if is_transfer:
                    transfer, order = self._hardware.read_transfer(registers), (0, 1, 2)
                    output, values = self._transfer(name, transfer, registers)
                    transfers += 1
                    if not transfer.indexed:
                        self._memory.load(output, values)
                        continue
                    has_indices = True
                else:
                    if not (kernel := self._decoded.get(kernels)):
                        kernel = self._hardware.read_kernel(action, parameter, registers)
                        self._hardware.check_buffers(kernel)
                        self._decoded[kernels] = kernel
                    stored, values = self._compute(name, kernel)
                    if not stored or isinstance(kernel.output, InnerOperand):
                        kernels += 1
                        continue
                    output, order = stored, kernel.output.order
            except VerificationError as error:
                raise StreamFault(error, name, kernels) from None
            values = hook(kernels, values.transpose(order)).transpose(np.argsort(order))
            self._memory.load(output, values)
            kernels += 1
        self._pipeline, self._is_free_of_hazards = None, not has_indices
        return kernels

    def _region(self, number: int) -> MappedRegion:
        if number & _IN_SHRAM:
            return self._shram
        if (number := number & _REGION_MASK) >= len(self._regions):
            raise VerificationError("bounds", f"region {number} has no memory")
        return self._regions[number]

    def _transfer(
        self, name: str, transfer: DecodedTransfer, registers: Registers
    ) -> tuple[TouchedBytes, NDArray[Any]]:
        """Check a transfer for hazards. Return where its bytes go, and those bytes."""
        (outer, inner), reads = transfer.counts, []
        if outer * inner > 1 and outer * inner * transfer.length > self._most_elements:
            raise VerificationError("bounds", f"no region holds its {outer * inner} lines")
        planes, lines = np.arange(outer)[:, None], np.arange(inner)
        if transfer.indexed:
            skip = registers["DMA_IDX_SKIP1"] if outer > 1 else 0
            places = (planes * inner + lines) * _INDEX.itemsize
            addresses = registers["DMA_IDX"] + places + planes * skip
            if (addresses % _INDEX.itemsize).any():
                raise VerificationError("alignment", f"its indices lie at {addresses.min()}")
            region = self._region(registers["DMA_IDX_REGION"])
            reads.append(TouchedBytes(region, addresses, _INDEX.itemsize))
            indices = self._memory.read(reads[0], _INDEX).astype(np.int64)
            if indices.min() < 0 or indices.max() > registers["DMA_IDX_MAX"]:
                raise VerificationError("arithmetic", "one of its indices is out of range")

        def place(end: str, strides: tuple[int, int]) -> TouchedBytes:
            region, start = self._region(registers[f"{end}_REGION"]), registers[end]
            if outer * inner == 1 and not transfer.indexed:
                return TouchedBytes(region, start, transfer.length)
            starts = (
                planes * strides[0] + (indices if end == transfer.indexed else lines) * strides[1]
            )
            return TouchedBytes(region, start + starts[:, :, None], 1, transfer.length)

        source = place("DMA_SRC", transfer.source_strides)
        destination = place("DMA_DST", transfer.destination_strides)
        if self._pipeline:
            self._pipeline.start_transfer(PendingCommand(name, [source, *reads], [destination]))
        check_writable(destination)
        return destination, self._memory.read(source, _BYTE)

    def _compute(
        self, name: str, kernel: DecodedKernel
    ) -> tuple[TouchedBytes | None, NDArray[Any]]:
        """Check a kernel for hazards and run it. Return where its output goes, and the values."""
        inputs = [self._place(source) for source in kernel.inputs]
        weights, scales = (
            [TouchedBytes(self._region(region), *place) for region, *place in streams]
            for streams in (kernel.weights, kernel.scales)
        )
        output, spoiled, tables = self._place(kernel.output), list[TouchedBytes](), []
        result = kernel.output
        if (
            isinstance(result, DecodedFeatureMap)
            and result.is_bricked
            and result.stored_shape[2] % 16
        ):
            spoiled += filter(None, [self._place(result, spare_lanes=True)])
        if table := kernel.table:
            tables.append(
                TouchedBytes(self._shram, table.address, table.entries * table.entry.itemsize)
            )
        elif self._hardware.kernels_reach_tables:
            spoiled.append(self._tables)
        maps = list(filter(None, inputs))
        writes = [check_writable(output), *spoiled] if output else []
        in_step = maps if _is_pointwise(kernel) else []
        self._start(
            PendingCommand(name, [*maps, *weights, *scales, *tables], writes, kernel, in_step)
        )

        operands = list(map(self._operand, kernel.inputs, inputs))
        filters = self._filters(kernel, self._contents(weights)) if weights else None
        entries = self._memory.read(tables[0], table.entry).astype(np.int64) if table else None
        fetched = Fetched(operands, filters, self._contents(scales), entries, self._kept)
        values = self._hardware.compute(kernel, fetched)
        for place in spoiled:
            self._memory.fill_with_noise(place)
        if isinstance(result, InnerOperand) and result.buffer is not None:
            self._buffers[result.buffer] = values
        else:
            self._buffers, self._kept = {}, None if output else values
        return output, values

    def _start(self, command: PendingCommand) -> None:
        """Hand a kernel to the pipeline, along with any that are chained ahead of it."""
        assert command.kernel
        if not self._pipeline:
            return
        self._chain.append(command)
        if isinstance(output := command.kernel.output, InnerOperand) and output.buffer is not None:
            return
        (first, *_), chain, self._chain = self._chain, self._chain, []
        reads = [read for link in chain for read in link.reads]
        in_step = [read for link in chain for read in link.in_step]
        self._pipeline.start_kernel(
            PendingCommand(command.name, reads, command.writes, first.kernel, in_step)
        )

    def _operand(self, source: Operand, place: TouchedBytes | None) -> Integers:
        if place:
            values = self._memory.read(place, source.dtype)
        elif isinstance(source, InnerOperand) and source.scalar is not None:
            values = np.full(source.shape, source.scalar)
        else:
            chained = self._buffers.get(source.buffer if isinstance(source, InnerOperand) else None)
            if chained is None or (chained.size, chained.dtype) != (
                math.prod(source.shape),
                source.dtype,
            ):
                raise VerificationError("unwritten", "it reads a chaining buffer of other contents")
            values = chained.reshape(source.shape)
        return np.asarray(np.subtract(values, source.zero_point, dtype=np.int64))

    def _filters(self, kernel: DecodedKernel, streams: list[bytes]) -> NDArray[np.int16]:
        form = kernel.kind, kernel.inputs[0].dtype, kernel.block[2], kernel.microblock[2]
        modes = kernel.registers["KERNEL_STRIDE"], kernel.registers.get("WEIGHT_FORMAT")
        if (
            key := (*streams, self._hardware, filter_shape(kernel), form, modes)
        ) not in self._weights:
            self._weights[key] = self._hardware.read_weights(kernel, streams)
        return self._weights[key]

    def _place(self, source: Operand, spare_lanes: bool = False) -> TouchedBytes | None:
        if math.prod(source.shape) > self._most_elements:
            raise VerificationError("bounds", f"no region holds {list(source.shape)} elements")
        if isinstance(source, InnerOperand):
            return None
        starts, count = source.runs(spare_lanes)
        return TouchedBytes(self._region(source.region), starts, source.dtype.itemsize, count)

    def _contents(self, places: Sequence[TouchedBytes]) -> list[bytes]:
        return [self._memory.read(place, _BYTE).tobytes() for place in places]


def _is_pointwise(kernel: DecodedKernel) -> bool:
    is_one_pixel = kernel.rows == kernel.columns == WindowAxis() and not kernel.upscale
    return kernel.is_elementwise or (kernel.kind in _POOLS and is_one_pixel)
