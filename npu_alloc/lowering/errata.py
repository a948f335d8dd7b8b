"""This module lists the cases in which TFLite Micro's kernel is wrong and the NPU is right.

A rule adds each case that applies to `Context.faults`. Every report then has a note on it, and
--verify compares the operator with a form that the reference kernels do compute rightly.
"""

from __future__ import annotations

from enum import Enum

from tflite_frontend.model.frozen import frozen


class Fault(Enum):
    """Each value completes "TFLite Micro's kernel ..."."""

    OVERFLOW = "can overflow its 32-bit sum"
    INPUT_SCALE = "goes wrong at that input scale"
    OUTPUT_SCALE = "assumes the standard quantisation of its output"
    OUT_OF_BOUNDS = "reads past an input of one pixel"
    NOT_REQUANTISED = "keeps its input's quantisation"
    WIDE_SLOPES = "reads int16 slopes as int8"
    NARROW_BIAS = "reads an int32 bias as int64"
    IGNORED_TANH = "ignores a fused TANH"
    REFUSED = "refuses that activation or quantisation"
    COARSE_TABLE = "takes only floating point, and LiteRT's table is too coarse at that scale"
    MISSING = "takes only floating point"

    @property
    def has_no_integer_form(self) -> bool:
        """Return whether no integer kernels can be made to give the true value exactly."""
        scales = Fault.INPUT_SCALE, Fault.OUTPUT_SCALE
        return self in (Fault.OVERFLOW, *scales, Fault.OUT_OF_BOUNDS, Fault.MISSING)


@frozen
class Erratum:
    """An `Erratum` is a fault that applies to one operator, given by its place and name."""

    subgraph: int
    position: int
    name: str
    fault: Fault
