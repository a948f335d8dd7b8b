"""Races that a run in program order would hide, worked out from addresses alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from ...support.errors import VerificationError
from .commands import Hardware
from .kernels import DecodedKernel, WindowAxis
from .memory import TouchedBytes

_KERNELS_IN_FLIGHT = 2
_Box = tuple[slice, slice, slice]


@dataclass(frozen=True, slots=True)
class PendingCommand:
    """A kernel or a transfer. A kernel's feature maps come first in its reads and its writes."""

    name: str
    reads: Sequence[TouchedBytes]
    writes: Sequence[TouchedBytes]
    kernel: DecodedKernel | None = None


class Pipeline:
    """Follows what may still be running. Each start checks the newcomer against all of it."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._kernels: list[PendingCommand] = []
        self._transfers: list[PendingCommand] = []

    def wait_for_kernels(self, left: int) -> None:
        del self._kernels[: max(len(self._kernels) - left, 0)]

    def wait_for_transfers(self, left: int) -> None:
        del self._transfers[: max(len(self._transfers) - left, 0)]

    def start_transfer(self, work: PendingCommand) -> None:
        self.wait_for_transfers(self._hardware.transfers_in_flight - 1)
        if work.reads[0].meets(work.writes[0]):
            raise VerificationError("write order", f"it overwrites its source, {work.reads[0]}")
        _check_apart(work, self._kernels, "KERNEL_WAIT")
        _check_apart(work, self._transfers, "DMA_WAIT")
        self._transfers.append(work)

    def start_kernel(self, work: PendingCommand) -> None:
        self.wait_for_kernels(_KERNELS_IN_FLIGHT - 1)
        _check_write_order(work)
        _check_apart(work, self._transfers, "DMA_WAIT")
        if self._kernels:
            _check_block_dependency(work, self._kernels[-1], self._hardware)
        self._kernels.append(work)


def _check_apart(work: PendingCommand, running: Sequence[PendingCommand], wait: str) -> None:
    for other in running:
        pairs = (
            *product(work.writes, [*other.reads, *other.writes]),
            *product(work.reads, other.writes),
        )
        for ours, theirs in pairs:
            if ours.meets(theirs):
                raise VerificationError(
                    "missing wait", f"it shares {ours} with {other.name}, with no {wait} between"
                )


def _check_write_order(work: PendingCommand) -> None:
    """Blocks are written while others are read, so only an element's own place is safe."""
    kernel, output = work.kernel, work.writes[0]
    assert kernel is not None
    places = np.sort(output.starts, axis=None, kind="stable")
    if (places[1:] == places[:-1]).any() or any(map(output.meets, work.writes[1:])):
        raise VerificationError("write order", f"it writes some of {output} twice")
    is_pointwise = kernel.is_elementwise or (
        kernel.kind in ("max pool", "average pool")
        and kernel.rows == kernel.columns == WindowAxis()
        and not kernel.upscale
    )
    for read, write in product(work.reads, work.writes):
        lost = read.touched_by(write)
        if is_pointwise and (read.size, read.starts.shape) == (output.size, output.starts.shape):
            lost = lost & (read.starts != output.starts)
        if lost.any():
            raise VerificationError("write order", f"it overwrites {read} while it reads them")


def _check_block_dependency(
    work: PendingCommand, previous: PendingCommand, hardware: Hardware
) -> None:
    """With BLOCKDEP k, job j may run while the last k - j blocks before it are unwritten."""
    kernel, before = work.kernel, previous.kernel
    assert kernel is not None and before is not None
    allowed = kernel.registers["BLOCKDEP"]
    tensor_rule = f"BLOCKDEP is {allowed}, but"
    is_table_lost = before.table_slot is not None and kernel.table_slot is None
    if allowed and hardware.kernels_reach_tables and is_table_lost:
        raise VerificationError(
            "block dependency", f"{tensor_rule} it needs the banks of the table of {previous.name}"
        )
    written = previous.writes[0]
    if not allowed or not any(read.meets(written) for read in work.reads):
        return
    unwritten = [written.part(box) for box in islice(_blocks(before, reverse=True), allowed)]
    for job, box in enumerate(islice(_jobs(kernel), allowed)):
        for read in work.reads:
            if read.starts.ndim:
                cuts = zip(box, read.starts.shape, strict=True)
                index = tuple(slice(None) if size == 1 else cut for cut, size in cuts)
                if not read.starts[index].size:
                    continue
                read = read.part(index)
            if any(read.meets(block) for block in unwritten[: allowed - job]):
                raise VerificationError(
                    "block dependency",
                    f"{tensor_rule} job {job} reads {read} before {previous.name} has written them",
                )


def _blocks(kernel: DecodedKernel, reverse: bool = False) -> Iterator[_Box]:
    """The output's blocks: by depth, then width, then height."""
    rows, columns, channels = (
        [slice(at, min(at + step, size)) for at in range(0, size, step)][:: -1 if reverse else 1]
        for size, step in zip(kernel.output.shape, kernel.block, strict=True)
    )
    return product(rows, columns, channels)


def _jobs(kernel: DecodedKernel) -> Iterator[_Box]:
    """The input that each job reads. A job is one block, input slice and filter piece."""
    depth, step = kernel.inputs[0].shape[2], kernel.depth_at_once
    factor = 2 if kernel.upscale else 1
    for rows, columns, channels in _blocks(kernel):
        slices = (
            [slice(at, at + step) for at in range(0, depth, step)] if kernel.is_deep else [channels]
        )
        for c, y, x in product(
            slices, _pieces(kernel.rows, rows, factor), _pieces(kernel.columns, columns, factor)
        ):
            yield y, x, c


def _pieces(axis: WindowAxis, outputs: slice, factor: int) -> Iterator[slice]:
    for tap in range(0, axis.taps, axis.taps_at_once):
        last_tap = min(tap + axis.taps_at_once, axis.taps) - 1
        first = outputs.start * axis.stride + tap * axis.dilation - axis.before
        last = (outputs.stop - 1) * axis.stride + last_tap * axis.dilation - axis.before
        yield slice(max(first, 0) // factor, max(last // factor + 1, 0))
