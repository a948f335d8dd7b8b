"""This module names the builds of TFLite Micro that we model, and has records of arena sizes."""

from __future__ import annotations

from tflite_frontend.model.frozen import frozen

# The first is the wheel: a 64-bit host with the reference kernels. The next two are a Cortex-M
# with CMSIS-NN. The last takes, item by item, the most of those three.
REFERENCE, DSP, HELIUM, ANY = KERNELS = ("reference", "dsp", "helium", "any")


@frozen
class ArenaSize:
    """An `ArenaSize` has bytes worked out from a model. The head is `planned + scratch`."""

    planned: int
    """The highest tensor ends here."""
    scratch: int
    """The kernels' scratch buffers add this much above the tensors."""
    largest_scratch: int
    """No operator asks for more scratch than this."""
    persistent: int
    """This is the runtime's tail, which holds its records and the variables."""
    start_up: int
    """The runtime briefly needs this much beyond head and tail while it allocates."""
    unknown: tuple[str, ...] = ()
    """The needs of these operators are a guess."""

    @property
    def total(self) -> int:
        return self.planned + self.scratch + self.persistent + self.start_up


@frozen
class Measured:
    """A `Measured` has the bytes that the `tflite_micro` wheel took for a model."""

    head: int
    tail: int
    smallest: int
    """This is the least multiple of 16 in which the model allocates."""
