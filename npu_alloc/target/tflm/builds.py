"""The builds of TFLite Micro whose arenas we can work out, and records of an arena's size."""

from __future__ import annotations

from dataclasses import dataclass

# The first is the wheel: a 64-bit host with the reference kernels. The next two are a Cortex-M
# with CMSIS-NN. The last takes, item by item, the most of those three.
REFERENCE, DSP, HELIUM, ANY = KERNELS = ("reference", "dsp", "helium", "any")


@dataclass(frozen=True, slots=True)
class ArenaSize:
    """Bytes worked out from a model. The runtime's head is `planned + scratch`."""

    planned: int
    """Up to the end of the highest tensor."""
    scratch: int
    """What the kernels' scratch buffers add above that."""
    largest_scratch: int
    """The most that one operator asks for."""
    persistent: int
    """The runtime's tail: its records, and variables."""
    start_up: int
    """What allocating needs for a moment beyond head and tail."""
    unknown: tuple[str, ...] = ()
    """Operators whose needs are a guess."""

    @property
    def total(self) -> int:
        return self.planned + self.scratch + self.persistent + self.start_up


@dataclass(frozen=True, slots=True)
class Measured:
    """Bytes that the wheel took."""

    head: int
    tail: int
    smallest: int
    """The least multiple of 16 in which the model allocates."""
