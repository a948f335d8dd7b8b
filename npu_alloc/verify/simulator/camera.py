"""This module stands in for an application that streams an input, as late as it is allowed to."""

from __future__ import annotations

import numpy as np

from tflite_frontend.model.glue import Band

from ...support.errors import VerificationError
from .memory import MappedRegion, SimulatedMemory, TouchedBytes


class Camera:
    """A `Camera` gives the rows of one frame only as they are asked for, and only in order. A band
    holds noise until the next is asked for, and nothing may write there meanwhile."""

    def __init__(
        self, frame: bytes, row_bytes: int, memory: SimulatedMemory, arena: MappedRegion
    ) -> None:
        self._frame, self._row_bytes = np.frombuffer(frame, np.uint8), row_bytes
        self._memory, self._arena = memory, arena
        self._sent = 0
        self._arriving: tuple[TouchedBytes, bytes] | None = None

    def fill(self, band: Band) -> None:
        if self._arriving:
            place, noise = self._arriving
            if self._memory.peek(place) != noise:
                raise VerificationError(
                    "bands", f"the NPU writes over {place} as rows arrive there"
                )
            self._memory.write(place, self._frame[self._sent - len(noise) : self._sent])
        size, self._arriving = band.rows * self._row_bytes, None
        if band.first_row * self._row_bytes != self._sent or self._sent + size > self._frame.size:
            raise VerificationError("bands", f"row {band.first_row} is asked for out of turn")
        if size:
            place = TouchedBytes(self._arena, band.offset, size)
            self._memory.fill_with_noise(place)
            self._arriving, self._sent = (place, self._memory.peek(place)), self._sent + size

    def check_done(self) -> None:
        if self._arriving or self._sent != self._frame.size:
            raise VerificationError("bands", "the operator ends before all the rows have arrived")
