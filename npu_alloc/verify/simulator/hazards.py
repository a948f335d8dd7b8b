"""This module finds, from addresses alone, the races that a run in program order would hide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product

from tflite_frontend.model.frozen import frozen

from ...support.errors import VerificationError
from .hardware import Hardware
from .kernels import DecodedKernel, Sampling, WindowAxis
from .memory import TouchedBytes

_KERNELS_IN_FLIGHT = 2
_Box = tuple[slice, slice, slice]


@frozen
class PendingCommand:
    """A `PendingCommand` is a kernel or a DMA. Feature maps come first in its reads and writes."""

    name: str
    reads: Sequence[TouchedBytes]
    writes: Sequence[TouchedBytes]
    kernel: DecodedKernel | None = None
    """Of a chain of kernels, this is the first. The last one gives the writes."""
    in_step: Sequence[TouchedBytes] = ()
    """The kernel reads these element by element, each for the output at the same place."""


class Pipeline:
    """A `Pipeline` checks each command that starts against those that may still be running."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._kernels: list[PendingCommand] = []
        self._transfers: list[PendingCommand] = []

    def wait_for_kernels(self, remaining: int) -> None:
        del self._kernels[: max(len(self._kernels) - remaining, 0)]

    def wait_for_transfers(self, remaining: int) -> None:
        del self._transfers[: max(len(self._transfers) - remaining, 0)]

    def start_transfer(self, command: PendingCommand) -> None:
        self.wait_for_transfers(self._hardware.transfers_in_flight - 1)
        if any(read.meets(command.writes[0]) for read in command.reads):
            raise VerificationError("write order", f"it overwrites its source, {command.reads[0]}")
        _check_apart(command, self._kernels, "KERNEL_WAIT")
        _check_apart(command, self._transfers, "DMA_WAIT")
        self._transfers.append(command)

    def start_kernel(self, command: PendingCommand) -> None:
        self.wait_for_kernels(_KERNELS_IN_FLIGHT - 1)
        if command.writes:
            _check_write_order(command)
        _check_apart(command, self._transfers, "DMA_WAIT")
        if self._kernels and self._kernels[-1].writes:
            _check_block_dependency(command, self._kernels[-1], self._hardware)
        self._kernels.append(command)


def _check_apart(command: PendingCommand, running: Sequence[PendingCommand], wait: str) -> None:
    """Check that a command and the running ones share no bytes that either writes."""
    for other in running:
        writes = product(command.writes, [*other.reads, *other.writes])
        for ours, theirs in (*writes, *product(command.reads, other.writes)):
            if ours.meets(theirs):
                raise VerificationError(
                    "missing wait", f"it shares {ours} with {other.name}, with no {wait} between"
                )


def _check_write_order(command: PendingCommand) -> None:
    """Check that a kernel writes no byte twice, and overwrites an input only element for element.
    It writes some blocks while it reads others, so no other overlap is safe."""
    output = command.writes[0]
    if output.meets_itself() or any(map(output.meets, command.writes[1:])):
        raise VerificationError("write order", f"it writes some of {output} twice")
    for read in command.reads:
        meets = read.meets_out_of_step if read in command.in_step else read.meets
        if meets(output) or any(map(read.meets, command.writes[1:])):
            raise VerificationError("write order", f"it overwrites {read} while it reads them")


def _check_block_dependency(
    command: PendingCommand, previous: PendingCommand, hardware: Hardware
) -> None:
    """Check that a kernel's first jobs read nothing that the previous kernel has yet to write. With
    BLOCKDEP k, job j may run while that kernel's last k - j blocks are unwritten."""
    kernel, before = command.kernel, previous.kernel
    assert kernel is not None and before is not None
    allowed = kernel.registers["BLOCKDEP"]
    prefix = f"BLOCKDEP is {allowed}, but"
    is_table_lost = before.table and not kernel.table
    if allowed and hardware.kernels_reach_tables and is_table_lost:
        raise VerificationError(
            "block dependency", f"{prefix} it needs the banks of the table of {previous.name}"
        )
    written = previous.writes[0]
    exposed = [read for read in command.reads if allowed and read.meets(written)]
    if not exposed:
        return
    unwritten = [written.part(box) for box in islice(_blocks(before, reverse=True), allowed)]
    for job, box in enumerate(islice(_jobs(kernel), allowed)):
        for whole in exposed:
            sizes = zip(box, whole.shape, strict=False)  # Weights and tables have no axes.
            cuts = [slice(None) if size == 1 else cut for cut, size in sizes]
            read = whole.part(cuts) if cuts else whole
            if read and any(map(read.meets, filter(None, unwritten[: allowed - job]))):
                raise VerificationError(
                    "block dependency",
                    f"{prefix} job {job} reads {read} before {previous.name} has written them",
                )


def _blocks(kernel: DecodedKernel, reverse: bool = False) -> Iterator[_Box]:
    """Yield the output's blocks in the hardware's order: by depth, then width, then height."""
    rows, columns, channels = (
        [slice(at, min(at + step, size)) for at in range(0, size, step)][:: -1 if reverse else 1]
        for size, step in zip(kernel.output.shape, kernel.block, strict=True)
    )
    return product(rows, columns, channels)


def _jobs(kernel: DecodedKernel) -> Iterator[_Box]:
    """Yield the input that each job reads. A job is one block, input slice and filter piece."""
    depth, step = kernel.inputs[0].shape[2], kernel.depth_at_once
    depths = [slice(at, at + step) for at in range(0, depth, step)]
    factor = 2 if kernel.upscale else 1
    for rows, columns, channels in _blocks(kernel):
        if kernel.kind == "product":  # Any of its jobs is taken to read all.
            yield slice(None), slice(None), slice(None)
            continue
        if kernel.sampling:
            yield (
                _sampled(kernel.sampling[0], rows),
                _sampled(kernel.sampling[1], columns),
                channels,
            )
            continue
        ys = _filter_pieces(kernel.rows, rows, factor)
        xs = _filter_pieces(kernel.columns, columns, factor)
        for c, y, x in product(depths if kernel.reads_all_channels else [channels], ys, xs):
            yield y, x, c


def _sampled(axis: Sampling, outputs: slice) -> slice:
    """Return the input rows or columns between which some outputs of a resize lie."""
    first, last = (n * axis.stride + axis.offset for n in (outputs.start, outputs.stop - 1))
    return slice(max(first // axis.steps, 0), max(-(-last // axis.steps), 0) + 1)


def _filter_pieces(axis: WindowAxis, outputs: slice, factor: int) -> Iterator[slice]:
    """Yield the input rows or columns that each piece of the filter reads for some outputs."""
    for tap in range(0, axis.taps, axis.taps_at_once):
        last_tap = min(tap + axis.taps_at_once, axis.taps) - 1
        first = outputs.start * axis.stride + tap * axis.dilation - axis.before
        last = (outputs.stop - 1) * axis.stride + last_tap * axis.dilation - axis.before
        yield slice(max(first, 0) // factor, max(last // factor + 1, 0))
