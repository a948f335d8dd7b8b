"""This module reports what the application must know: the model's ends, and any streamed input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tflite_frontend.ir.operations import frame_of
from tflite_frontend.model.frozen import frozen

from ..records.plan import Plan
from ..support.text import counted, printable, wrapped
from ..target.cost.cycles import CYCLES_PER_CALL


@frozen
class Streaming:
    """`Streaming` describes an input that arrives in bands. The fields are JSON keys."""

    name: str
    rows: int
    columns: int
    channels: int
    row_bytes: int
    """A row is its pixels from left to right, each with its channels together."""
    band_rows: int
    buffer_rows: int
    """The ring holds this many rows, the spare band's among them."""
    rows_per_second: int
    """This estimates the fastest steady rate at which each band is asked for before it starts."""


def streaming_of(plan: Plan) -> Streaming | None:
    schedule, index = plan.placement.schedule, plan.request.streamed_input
    if index is None or not plan.performance:
        return None
    tensor, step = schedule.program.tensors[index], next(s for s in schedule.steps if s.bands)
    frame, band = frame_of(tensor.shape), len(step.bands[0])
    cycles = plan.performance.band_cycles + CYCLES_PER_CALL
    rate = int(band * plan.target.core_clock_hz / cycles)
    sizes = tensor.size_bytes // frame[0], band, step.parts[index].rows
    return Streaming(tensor.label(index), *frame, *sizes, rate)


def interface_json(plan: Plan) -> dict[str, Any]:
    main, streaming = plan.model.subgraphs[0], streaming_of(plan)

    def end(index: int) -> dict[str, Any]:
        tensor = main.tensors[index]
        scale, zero_point = tensor.scaling or (None, None)
        form = {"name": tensor.label(index), "dtype": str(tensor.dtype), "shape": [*tensor.shape]}
        return form | {"scale": scale, "zero_point": zero_point}

    return {
        "inputs": list(map(end, main.inputs)),
        "outputs": list(map(end, main.outputs)),
        "streamed_input": streaming and asdict(streaming),
    }


def streaming_lines(plan: Plan) -> Iterator[str]:
    if one := streaming_of(plan):
        yield from wrapped(
            printable(
                f"Streamed: {one.name!r} arrives as {one.rows:,} rows of {one.row_bytes:,} B, in "
                f"bands of {counted(one.band_rows, 'row')}. Its buffer holds {one.buffer_rows:,} "
                "rows, with a spare band that fills while the NPU works. The plan keeps up with an "
                f"estimated {one.rows_per_second:,} rows a second. Its cycles leave out the "
                f"driver's time for {counted(plan.npu_calls, 'call')} of the NPU, which may add "
                f"some {plan.npu_calls * CYCLES_PER_CALL:,}."
            )
        )
