"""This module describes buffers for the page's script. A span is a half-open pair of passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tflite_frontend.ir.operations import frame_of

from ...allocators.problem import Buffer, Offsets, Problem, common_intervals
from ...records.placement import Purpose, Region
from ...records.plan import Plan
from ...support.text import counted, printable
from ...target.storage import storage_bytes
from ..entries import Entry, entries, storage
from ..interface import streaming_of

Edges = Sequence[int] | Mapping[int, int]
"""`Edges` give the pass at which each step starts."""

_KINDS = {
    Purpose.FEATURE_MAP: "tensor",
    Purpose.ARENA: "tensor",
    Purpose.ROLLING: "rolling",
    Purpose.VARIABLE: "state",
    Purpose.RESERVED: "reserved",
    Purpose.WEIGHT_BUFFER: "weights",
    Purpose.WEIGHTS: "weights",
}


def rectangles(buffer: Buffer, offset: int, edges: Edges) -> dict[str, Any]:
    """Say where and when a buffer lies, and which of its bytes it holds in each window."""
    spans = [[edges[span.start], edges[span.stop]] for span in buffer.lifetime]
    windows = [
        [edges[w.steps.start], edges[w.steps.stop], w.held.start, w.held.stop - w.held.start]
        for w in buffer.windows
    ]
    found = {"offset": offset, "size": buffer.size, "spans": spans or [[0, 0]]}
    return found | ({"windows": windows} if windows else {})


def shared_parts(
    problem: Problem, offsets: Offsets, edges: Edges, first: int = 0
) -> Iterator[dict[str, Any]]:
    """Yield the rectangles that two buffers share, which only an `Overlap` allows. The problem's
    buffers are numbered from `first`."""
    pairs = (sorted((o.first, o.second)) for o in problem.overlaps)
    for pair in dict.fromkeys(map(tuple, pairs)):
        low = max(offsets[index] for index in pair)
        high = min(offsets[index] + problem.buffers[index].size for index in pair)
        for both in common_intervals(*(problem.buffers[index].lifetime for index in pair)):
            if low < high:
                span, buffers = [edges[both.start], edges[both.stop]], [first + n for n in pair]
                yield {"buffers": buffers, "span": span, "offset": low, "size": high - low}


class BufferDescriber:
    """A `BufferDescriber` describes the buffers of one plan, whose steps start at `edges`."""

    def __init__(self, plan: Plan, edges: Sequence[int]) -> None:
        self._plan, self._edges, self._program = plan, edges, plan.placement.schedule.program
        self._streaming = streaming_of(plan)
        self._users: dict[int, list[int]] = defaultdict(list)
        passes = (item for step in plan.placement.schedule.steps for item in step.passes)
        for number, item in enumerate(passes, edges[0]):
            for tensor in set(item.operation.tensors):
                self._users[tensor].append(number)

    def buffers_of(self, region: Region) -> Iterator[dict[str, Any]]:
        is_constant = region.ranges.memory_type.is_permanent
        for entry in entries(self._plan.placement, region):
            first = entry.tensors[0][0].label(entry.ids[0]) if entry.ids else "(no name)"
            found = {
                "name": printable(entry.buffer.name or first),
                "purpose": entry.purpose.value,
                "kind": _KINDS.get(entry.purpose, "other"),
                **rectangles(entry.buffer, entry.offset, self._edges),
            }
            if is_constant:  # It is encoded, so its type and shape would mislead.
                more: dict[str, Any] = {"users": [n for t in entry.owners for n in self._users[t]]}
            else:
                more = {"storage": entry.storage, "inner": list(self._inner(entry, found["spans"]))}
                more |= self._bands(entry) or self._slices(entry)
            yield found | {key: value for key, value in more.items() if value}

    def _inner(self, entry: Entry, spans: Sequence[Sequence[int]]) -> Iterator[dict[str, Any]]:
        """Describe each tensor that the buffer is not named after, by its own bytes and life."""
        program, is_compiled = self._program, entry.purpose is Purpose.ARENA
        held = list(zip(entry.ids, entry.tensors, strict=True))
        for index, (tensor, slot) in held if is_compiled else held[1:]:
            owner, own = program.owner(index), spans
            is_nested = is_compiled or owner in self._plan.placement.schedule.nests
            if is_nested and owner not in program.state and (users := self._users[owner]):
                first, end = users[0], users[-1] + 1
                clipped = ([max(start, first), min(stop, end)] for start, stop in spans)
                own = [span for span in clipped if span[0] < span[1]]
            yield {
                "name": printable(tensor.label(index)),
                "storage": storage(tensor, slot),
                "offset": entry.offset + slot.offset,
                "size": storage_bytes(program.tensors[owner], slot.layout, slot.part, multiple=1),
                "spans": own or spans,
            }

    def _bands(self, entry: Entry) -> dict[str, Any]:
        """Describe the ring of a streamed input, which the map cuts into its bands."""
        one = self._streaming
        if not one or self._plan.request.streamed_input not in entry.owners:
            return {}
        count = sum(len(step.bands) for step in self._plan.placement.schedule.steps)
        text = (
            f"Streamed in {counted(count, 'band')} of {counted(one.band_rows, 'row')}; "
            f"it holds {one.buffer_rows:,} of {counted(one.rows, 'row')}"
        )
        return {"kind": "bands", "band": one.band_rows * one.row_bytes, "remark": text}

    def _slices(self, entry: Entry) -> dict[str, Any]:
        """Describe a buffer in which slices of channels take turns, by its finest cut."""
        owners = entry.tensors[: len(entry.owners)]
        parts = ((frame_of(tensor.shape)[2], slot.part) for tensor, slot in owners)
        cuts = [(-(-whole // part.channels), part.channels, whole) for whole, part in parts if part]
        count, channels, whole = max(cuts, default=(1, 0, 0))
        text = f"{count} channel slices take turns here, each with {channels} of {whole} channels"
        return {"kind": "slices", "slices": count, "remark": text} if count > 1 else {}
