"""This module tells the user how far a simulated run has come."""

from __future__ import annotations

import math
import time

from tflite_frontend.model.graph import Model

from ...records.plan import CompiledModel
from ...support.progress import Progress

_SECONDS_BETWEEN_REPORTS = 0.5
_NEARLY_DONE = 0.99


class RunProgress:
    """A `RunProgress` measures a run by the values that its kernels and CPU operators make."""

    def __init__(self, compiled: CompiledModel, file: Model, progress: Progress) -> None:
        boxes = (origin.box for origins in compiled.origins.values() for origin in origins)
        self._total = sum(math.prod(box.shape) for box in boxes) + sum(
            graph.tensors[index].elements
            for graph in file.subgraphs
            for op in graph.operators
            if not op.runs_streams
            for index in op.outputs
        )
        self._progress = progress
        self._stage, self._done, self._reported = "", 0, 0.0

    def start(self, run: str) -> None:
        self._stage, self._done, self._reported = f"simulating {run}", 0, time.monotonic()
        self._progress(self._stage)

    def advance(self, values: int) -> None:
        self._done += values
        if (now := time.monotonic()) - self._reported >= _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            # A loop makes its values many times, and so can outlast the total.
            share = min(self._done / max(self._total, 1), _NEARLY_DONE)
            self._progress(f"{self._stage}: {share:.0%}")
