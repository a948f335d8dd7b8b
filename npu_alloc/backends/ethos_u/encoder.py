"""An `Encoder` turns kernels and transfers into the payload that the NPU's driver takes.

Every family frames its commands alike, and needs the same waits. Transfers run beside kernels, so
each waits for any of the other kind that uses its bytes, and a transfer for other transfers too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Frame

from ...support.errors import InputError
from ...target.estimates import MAX_STREAM_BYTES
from ...target.families.family import TABLE_BYTES
from ...target.work import Work
from . import registers
from .commands import INTERNAL, AddressRange, Command, Footprint, IndexedCopy, Kernel, Transfer
from .registers import DMA_START, DMA_WAIT, KERNEL_WAIT, Settings, Words

_KERNELS_IN_FLIGHT = 2
_MAGIC = int.from_bytes(b"COP1", "little")
_CONFIGURE, _STREAM, _PADDING = 0x0010_0001, 2, 5


class Encoder(ABC):
    identity: tuple[int, int]
    """The driver compares these two words with the NPU's configuration and its version."""
    transfers_in_flight: int
    table_address: int
    """The lookup tables start here in the NPU's own memory."""
    keeps_tables = True
    """A kernel that has no table leaves the tables as they are."""

    @property
    def tables(self) -> AddressRange:
        return AddressRange(INTERNAL, self.table_address, TABLE_BYTES)

    @abstractmethod
    def weight_streams(self, weights: NDArray[np.int16], work: Work, block: Frame) -> list[bytes]:
        """Order and compress the weights of some output channels."""

    @abstractmethod
    def scale_streams(self, records: NDArray[np.int64], work: Work, block: Frame) -> list[bytes]:
        """Pack the bias, the multiplier and the shift of each of those channels."""

    @abstractmethod
    def kernel_settings(self, kernel: Kernel) -> tuple[Settings, int, int]:
        """Return a kernel's registers, and the code and parameter of the command that starts it."""

    def transfer_settings(self, transfer: Transfer | IndexedCopy) -> Settings:
        assert isinstance(transfer, Transfer)
        return registers.transfer_settings(transfer)

    def first_settings(self) -> Settings:
        return {}

    def weight_key(self, work: Work, block: Frame) -> Hashable:
        """Return what else the order of weights depends on in this family."""
        return None

    def runnable_parts(self, kernel: Kernel) -> Iterator[Kernel]:
        """Yield the kernels, from the top row down, as which the hardware runs one."""
        yield kernel

    def footprint(self, command: Command) -> Footprint:
        """As in Vela, a kernel that has a table is taken to read all the tables."""
        if isinstance(command, Kernel):
            tables = [self.tables] if command.table else []
            return Footprint(command.reads + tables, command.output.ranges)
        if isinstance(command, Transfer):
            return Footprint([command.source], [command.destination])
        return Footprint(command.source.ranges + command.indices.ranges, command.destination.ranges)

    def may_overlap(self, before: Kernel, kernel: Kernel) -> bool:
        """Return whether two kernels are wholly independent, so that they may run at once."""
        first, second = (Footprint(k.reads, k.output.ranges) for k in (before, kernel))
        return not first.clashes_with(second)

    def payload(self, commands: Sequence[Command]) -> bytes:
        words = self._words(commands)
        if 4 * len(words) >= MAX_STREAM_BYTES:
            raise InputError(
                "a command stream would exceed the driver's limit of 16 MiB. Try --optimise "
                "Performance, or keep an operator on the CPU with --ignore-ops, which splits the "
                "stream."
            )
        high, low = divmod(len(words), 1 << 16)
        header = (
            _MAGIC,
            _CONFIGURE,
            *self.identity,
            *[_PADDING] * 3,
            _STREAM | high << 8 | low << 16,
        )
        return np.array([*header, *words], "<u4").tobytes()

    def _words(self, commands: Sequence[Command]) -> list[int]:
        stream = Words()
        kernels: deque[Footprint] = deque(maxlen=_KERNELS_IN_FLIGHT)
        transfers: deque[Footprint] = deque(maxlen=self.transfers_in_flight)

        def wait(code: int, running: deque[Footprint], footprint: Footprint) -> None:
            """Wait for the latest of the running commands that clashes, and so for all before."""
            for later, other in enumerate(reversed(running)):
                if footprint.clashes_with(other):
                    stream.command(code, later)
                    while len(running) > later:
                        running.popleft()
                    return

        stream.set(self.first_settings())
        for command in commands:
            footprint = self.footprint(command)
            if isinstance(command, Kernel):
                settings, code, mode = self.kernel_settings(command)
                stream.set(settings)
                stream.set({registers.BLOCKDEP: command.block_dependency})
                wait(DMA_WAIT, transfers, footprint)
                stream.command(code, mode)
                kernels.append(footprint)
            else:
                stream.set(self.transfer_settings(command))
                wait(KERNEL_WAIT, kernels, footprint)
                wait(DMA_WAIT, transfers, footprint)
                stream.command(DMA_START)
                transfers.append(footprint)
        if transfers:
            stream.command(DMA_WAIT)
        stream.command(registers.STOP, 0xFFFF)
        return stream.words
