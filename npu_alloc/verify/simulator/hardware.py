"""`Hardware` is all that the simulator must know of one size of one family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .kernels import DecodedKernel, Integers
from .registers import Registers

TABLE_BYTES = 2048
"""Lookup tables lie in this many bytes at the end of the NPU's own memory."""


class Commands(NamedTuple):
    """`Commands` names the codes that act, those that set a register, and those that have data."""

    actions: Mapping[int, str]
    short: Mapping[int, str]
    long: Mapping[int, str]


class DecodedTransfer(NamedTuple):
    """A `DecodedTransfer` copies lines of bytes. Its counts and strides go from the outermost."""

    length: int
    counts: tuple[int, int] = (1, 1)
    source_strides: tuple[int, int] = (0, 0)
    destination_strides: tuple[int, int] = (0, 0)
    indexed: str | None = None
    """At this end, DMA_SRC or DMA_DST, a list in memory gives the inner index of each line."""


class Fetched(NamedTuple):
    """`Fetched` has all that a kernel reads. Its operands are less their zero points."""

    operands: Sequence[Integers]
    weights: NDArray[np.int16] | None
    scales: Sequence[bytes]
    table: Integers | None
    kept: Integers | None
    """The kernel before left these sums in the accumulators."""


class Hardware(ABC):
    commands: ClassVar[Commands]
    transfers_in_flight: int
    own_bytes: int
    """A transfer can reach this much of the NPU's own memory."""
    kernels_reach_tables: bool
    """That is so small that a kernel with no table uses the tables' bytes."""

    @abstractmethod
    def read_kernel(self, action: str, mode: int, live: Registers) -> DecodedKernel:
        """Decode and check the kernel that a command starts, from a copy of the registers."""

    @abstractmethod
    def check_buffers(self, kernel: DecodedKernel) -> None:
        """Check that the kernel's blocks fit the NPU's own memory."""

    @abstractmethod
    def read_transfer(self, registers: Registers) -> DecodedTransfer:
        """Decode and check the transfer that starts."""

    @abstractmethod
    def read_weights(self, kernel: DecodedKernel, streams: Sequence[bytes]) -> NDArray[np.int16]:
        """Return weights by output channel, row, column and input channel."""

    @abstractmethod
    def compute(self, kernel: DecodedKernel, fetched: Fetched) -> NDArray[Any]:
        """Return the values that the kernel stores, or its sums if it keeps those."""
