"""This module estimates the cost of any compiled model's command streams from their registers."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from tflite_frontend.ir.operations import KernelWindow, Slide, Upscale
from tflite_frontend.model.glue import payloads_of
from tflite_frontend.model.graph import Model

from ..target.blocks import Work
from ..target.cost.cycles import kernel_busy
from ..target.cost.jobs import Access, KernelJob, Pattern, broadcast_axes
from ..target.cost.timeline import Timeline, transfer_busy
from ..target.description import Target
from ..target.memory import Area, Layout
from ..verify.simulator.commands import Hardware, Registers, positioned_actions, read_payload
from ..verify.simulator.kernels import DecodedFeatureMap, DecodedKernel, read_kernel

_KINDS = {
    "conv": "CONV_2D",
    "depthwise": "DEPTHWISE_CONV_2D",
    "max pool": "MAX_POOL_2D",
    "average pool": "AVERAGE_POOL_2D",
    "sum over depth": "SUM_OVER_DEPTH",
    "mul": "MUL",
    "add": "ADD",
    "sub": "SUB",
}
_ANY_OTHER_ELEMENTWISE = "ABS"
_UPSCALES = {1: Upscale.REPEAT, 2: Upscale.ZEROS}
_CONSTANTS, _CACHE, _IN_SHRAM = 0, 2, 1 << 8


@dataclass(frozen=True, slots=True)
class StreamCost:
    """A `StreamCost` covers one run of each stream. Bytes are counted, and cycles estimated."""

    cycles: int
    weight_bytes: int
    """This counts the weights and scales that kernels and transfers read from the constants."""
    read: Counter[Area]
    """The bytes read do not include the commands themselves."""
    written: Counter[Area]


def price_streams(model: Model, target: Target) -> StreamCost:
    pricer = _Pricer(target)
    for graph in model.subgraphs:
        for op in (op for op in graph.operators if op.runs_streams):
            for payload in payloads_of(op, graph):
                pricer.add_stream(payload)
    cycles = math.ceil(pricer.timeline.end)
    return StreamCost(cycles, pricer.weight_bytes, pricer.read, pricer.written)


class _Pricer:
    def __init__(self, target: Target) -> None:
        self.timeline = Timeline()
        self.weight_bytes = 0
        self.read: Counter[Area] = Counter()
        self.written: Counter[Area] = Counter()
        self._target = target

    def add_stream(self, payload: bytes) -> None:
        hardware, words = read_payload(payload)
        last_kernel = 0
        for position, action, parameter, registers in positioned_actions(words):
            if action == "KERNEL_WAIT":
                self.timeline.wait_for_kernels(parameter & 15)
            elif action == "DMA_WAIT":
                self.timeline.wait_for_transfers(parameter & 15)
            elif action == "DMA_START":
                self._add_transfer(registers)
            else:
                kernel = read_kernel(action, parameter, registers, hardware)
                self._add_kernel(kernel, hardware, 4 * (position - last_kernel))
                last_kernel = position
        self.timeline.finish()

    def _add_transfer(self, registers: Registers) -> None:
        size, region = registers["DMA_LENGTH"], registers["DMA_DST_REGION"]
        source = self._area(registers["DMA_SRC_REGION"])
        destination = None if region & _IN_SHRAM else self._area(region)
        self.timeline.transfer(transfer_busy(size, source, destination, self._target))
        self.read[source] += size
        if destination:
            self.written[destination] += size
            if registers["DMA_SRC_REGION"] == _CONSTANTS:
                self.weight_bytes += size

    def _add_kernel(self, kernel: DecodedKernel, hardware: Hardware, command_bytes: int) -> None:
        work, registers = _work(kernel), kernel.registers
        *inputs, output = (self._access(m, work) for m in (*kernel.inputs, kernel.output))
        area, size = None, 0
        if kernel.has_weights:
            cores = range(min(hardware.cores, work.output[2]))
            size = sum(registers[f"{w}{n}_LENGTH"] for w in ("WEIGHT", "SCALE") for n in cores)
            area = self._area(registers["WEIGHT_REGION"])
            rows, columns, _ = work.block_counts(kernel.block)
            self.read[area] += size * rows * columns
            if registers["WEIGHT_REGION"] == _CONSTANTS:
                self.weight_bytes += size * rows * columns
        job = KernelJob(work, tuple(inputs), output, area, size)
        self.timeline.kernel(kernel_busy(job, kernel.block, self._target, command_bytes))
        for source in inputs:
            self.read[source.area] += job.fetched(source, kernel.block)
        self.written[output.area] += job.written()

    def _access(self, source: DecodedFeatureMap, work: Work) -> Access:
        """Describe to the cost model how a kernel reads or writes a feature map."""
        item, (_, columns, channels) = source.dtype.itemsize, source.shape
        broadcast = broadcast_axes(source.shape, work)
        is_dense = source.is_bricked or columns == 1 or source.strides[1] == channels * item
        layout = Layout.NHCWB16 if source.is_bricked else Layout.NHWC
        pattern = Pattern.of(broadcast, is_dense)
        return Access(self._area(source.region), item, layout, pattern, broadcast)

    def _area(self, region: int) -> Area:
        target = self._target
        return {_CONSTANTS: target.const_area, _CACHE: Area.SRAM}.get(region, target.arena_area)


def _work(kernel: DecodedKernel) -> Work:
    rows, columns = (
        Slide(axis.taps, axis.stride, axis.dilation, axis.before, axis.after)
        for axis in (kernel.rows, kernel.columns)
    )
    source = kernel.inputs[0]
    kind, bits = _KINDS.get(kernel.kind, _ANY_OTHER_ELEMENTWISE), 8 * source.dtype.itemsize
    window = KernelWindow(rows, columns, _UPSCALES.get(kernel.upscale))
    modes = kernel.table_slot is not None, kernel.is_part_kernel_first
    return Work(kind, kernel.output.shape, source.shape[2], bits, window, *modes)
