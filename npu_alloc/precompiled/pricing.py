"""This module estimates the cost of any compiled model's command streams from their registers."""

from __future__ import annotations

import math
from collections import Counter

from tflite_frontend.ir.operations import KernelWindow, Slide, Upscale
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.glue import payloads_of
from tflite_frontend.model.graph import Model

from ..target.cost.cycles import BusyCycles
from ..target.cost.jobs import Access, KernelJob, Pattern, broadcast_axes
from ..target.cost.passes import CostModel
from ..target.cost.timeline import Timeline, transfer_busy
from ..target.description import Target
from ..target.memory import Area, Layout
from ..target.work import Work
from ..verify.simulator.commands import positioned_actions, read_payload
from ..verify.simulator.hardware import DecodedTransfer
from ..verify.simulator.kernels import DecodedKernel, InnerOperand, Operand
from ..verify.simulator.registers import Registers

_KINDS = {
    "conv": "CONV_2D",
    "depthwise": "DEPTHWISE_CONV_2D",
    "product": "MATRIX_PRODUCT",
    "max pool": "MAX_POOL_2D",
    "sum over depth": "SUM_OVER_DEPTH",
    "bilinear": "RESAMPLE",
    "nearest": "RESAMPLE",
    "mul": "MUL",
    "add": "ADD",
    "sub": "SUB",
    "div": "DIVIDE",
}
_ANY_OTHER_ELEMENTWISE, _ANY_OTHER_POOL = "ABS", "AVERAGE_POOL_2D"
_UPSCALES = {1: Upscale.REPEAT, 2: Upscale.ZEROS}
_CONSTANTS, _CACHE, _IN_SHRAM, _REGION_MASK = 0, 2, 1 << 8, 0xFF


@frozen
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
        self._target, self._model = target, CostModel(target)
        self._chain: list[tuple[KernelJob, BusyCycles]] = []

    def add_stream(self, payload: bytes) -> None:
        hardware, words = read_payload(payload)
        last_kernel = 0
        for position, action, parameter, registers in positioned_actions(hardware, words):
            if action == "KERNEL_WAIT":
                self.timeline.wait_for_kernels(parameter & 15)
            elif action == "DMA_WAIT":
                self.timeline.wait_for_transfers(parameter & 15)
            elif action == "DMA_START":
                self._add_transfer(hardware.read_transfer(registers), registers)
            else:
                kernel = hardware.read_kernel(action, parameter, registers)
                self._add_kernel(kernel, 4 * (position - last_kernel))
                last_kernel = position
        self.timeline.finish()

    def _add_transfer(self, transfer: DecodedTransfer, registers: Registers) -> None:
        size, region = transfer.length * math.prod(transfer.counts), registers["DMA_DST_REGION"]
        source = self._area(registers["DMA_SRC_REGION"])
        destination = None if region & _IN_SHRAM else self._area(region)
        self.timeline.transfer(transfer_busy(size, source, destination, self._target))
        self.read[source] += size
        if destination:
            self.written[destination] += size
            if registers["DMA_SRC_REGION"] == _CONSTANTS:
                self.weight_bytes += size

    def _add_kernel(self, kernel: DecodedKernel, command_bytes: int) -> None:
        work = _work(kernel)
        block = work.as_run(kernel.block)
        inputs = tuple(self._access(m, work, n > 0) for n, m in enumerate(kernel.inputs))
        area, size = None, sum(stream.length for stream in kernel.weights + kernel.scales)
        if kernel.weights:
            area, (rows, columns, _) = (
                self._area(kernel.weights[0].region),
                work.block_counts(block),
            )
            self.read[area] += size * rows * columns
            if kernel.weights[0].region == _CONSTANTS:
                self.weight_bytes += size * rows * columns
        job = KernelJob(work, inputs, self._access(kernel.output, work), area, size)
        for source in inputs:
            self.read[source.area] += job.fetched(source, block)
        self.written[job.output.area] += job.written()
        self._chain.append((job, self._model.busy(job, block, command_bytes)))
        if not isinstance(kernel.output, InnerOperand) or kernel.output.buffer is None:
            self.timeline.kernel(self._chain_busy())
            self._chain = []

    def _chain_busy(self) -> BusyCycles:
        """Chained kernels take turns in the output stage, while the first one multiplies."""
        (_, first), family = self._chain[0], self._target.accelerator.family
        scaling = sum(
            family.output_cycles(job.work, job.output.item_bytes or 1) * math.prod(job.work.output)
            for job, _ in self._chain
        )
        areas = {area for _, busy in self._chain for area in busy.memory}
        memory = {a: sum(busy.memory.get(a, 0) for _, busy in self._chain) for a in areas}
        return BusyCycles(max(first.npu, scaling), memory)

    def _access(self, source: Operand, work: Work, is_second: bool = False) -> Access:
        """Describe to the cost model how a kernel reads or writes a feature map."""
        if isinstance(source, InnerOperand):
            return Access(self._target.arena_area, 0)
        item, (_, columns, channels) = source.dtype.itemsize, source.stored_shape
        broadcast = broadcast_axes(source.shape, work, is_second and work.kind != "CONV_2D")
        is_dense = source.is_bricked or columns == 1 or source.strides[1] == channels * item
        layout = Layout.NHCWB16 if source.is_bricked else Layout.NHWC
        pattern = Pattern.of(broadcast, is_dense)
        return Access(self._area(source.region), item, layout, pattern, broadcast)

    def _area(self, region: int) -> Area:
        areas = {_CONSTANTS: self._target.const_area, _CACHE: Area.SRAM}
        return areas.get(region & _REGION_MASK, self._target.arena_area)


def _work(kernel: DecodedKernel) -> Work:
    rows, columns = (
        Slide(axis.taps, axis.stride, axis.dilation, axis.before, axis.after)
        for axis in (kernel.rows, kernel.columns)
    )
    source, output, upscale = kernel.inputs[0], kernel.output, _UPSCALES.get(kernel.upscale)
    other = _ANY_OTHER_ELEMENTWISE if kernel.is_elementwise else _ANY_OTHER_POOL
    kind, bits = _KINDS.get(kernel.kind, other), 8 * source.dtype.itemsize
    if kind == "RESAMPLE":  # Only the ratio of its sizes counts.
        rows, columns, _ = map(Slide, output.shape, source.shape)
        upscale = Upscale.BILINEAR
    elif kernel.kind == "no pool":  # It moves whole sums, at the rate of 8-bit values.
        bits = 8
    elif (
        kernel.kind == "sum pool" and not isinstance(output, InnerOperand) and output.order[2] != 2
    ):
        kind = "TRANSPOSING_COPY"
    window = KernelWindow(rows, columns, upscale)
    modes = kernel.table is not None, kernel.is_part_kernel_first
    work = Work(kind, output.shape, source.shape[2], bits, window, *modes)
    is_sparse = bool(kernel.weights and kernel.registers.get("WEIGHT_FORMAT", 0) >> 4)
    shape, microblock = map(work.as_run, (output.shape, kernel.microblock))
    return work._replace(output=shape, microblock=microblock, is_sparse=is_sparse)
