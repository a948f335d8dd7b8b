"""This module builds the model for a CPU: the plan's operators in order, and the offline plan.

No tensor changes its index, so the file's signatures stay true and its tables can be kept. A tensor
that stripes have replaced gives its index to one of theirs, as an unused tensor would cost a
runtime record and bytes of the arena.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tflite_frontend.model.graph import Model, Operator, Subgraph, renumbered
from tflite_frontend.model.offline_plan import with_offline_plan

from ...constraints.resolved import ResolvedConstraints
from ...records.placement import Placement
from .subgraph import SubgraphWriter


def build_for_cpu(original: Model, placement: Placement, constraints: ResolvedConstraints) -> Model:
    numbers = range(len(original.subgraphs))
    writers = [_CpuSubgraphWriter(original, placement, constraints, n) for n in numbers]
    writers[0].hold()
    writers[0].span_arena()
    writers[0].bind_external(constraints.buffer_numbers(placement.external))
    model = replace(original, subgraphs=tuple(writer.finish() for writer in writers))
    return with_offline_plan(model, [offset for writer in writers for offset in writer.offsets])


class _CpuSubgraphWriter(SubgraphWriter):
    def __init__(
        self, original: Model, placement: Placement, constraints: ResolvedConstraints, number: int
    ) -> None:
        super().__init__(original, placement, constraints, number)
        graph, first = self.graph, self.first_id
        for index, tensor in enumerate(graph.tensors):
            self.indices[first + index] = self._add(tensor, self._listed_offset(first + index))
        self._outputs = graph.outputs
        operators = [item.stock for item in self._program.bodies[number] if item.stock]
        kept = {tensor - first for tensor in _tensors_of(operators)}
        self._free = sorted(_tensors_of(graph.operators) - kept - {*graph.inputs, *graph.outputs})
        self._operators = [renumbered(op, self.index_of) for op in operators]

    def index_of(self, tensor: int) -> int:
        if tensor not in self.indices:
            record, offset = self._program.tensors[tensor], self._listed_offset(tensor)
            if self._free:
                index = self.indices[tensor] = self._free.pop()
                self._tensors[index], self.offsets[index] = record, offset
            else:
                self.indices[tensor] = self._add(record, offset)
        return self.indices[tensor]

    def finish(self) -> Subgraph:
        return replace(self.graph, tensors=tuple(self._tensors), operators=tuple(self._operators))


def _tensors_of(operators: Iterable[Operator]) -> set[int]:
    return {t for op in operators for t in op.present_inputs + op.outputs + op.intermediates}
