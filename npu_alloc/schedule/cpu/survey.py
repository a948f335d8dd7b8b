"""This module gathers what the search for stripes must know about an unstriped program."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from tflite_frontend.ir.cascades import overwritable_inputs
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.graph import Operator

from ...allocators.bounds import live_bytes
from ...liveness.requirements import Requirements
from ...target.tflm.records import operator_bytes, tensor_bytes
from .placing import CpuProblem
from .stripe_padding import RowOperator, macs_of, stock_row_operator

LONGEST_SPAN = 16


class Survey:
    """A `Survey` names a pass by its position in `passes`, which has the subgraphs end to end."""

    def __init__(self, requirements: Requirements, whole: CpuProblem) -> None:
        program = requirements.program
        self.requirements = requirements
        self.options, self.tensors = requirements.options, program.tensors
        self.passes = [item for body in program.bodies for item in body]
        self.row_operator = cache(lambda at: stock_row_operator(self.passes[at], program))
        self.is_view = requirements.may_slice_at
        self.overwritable = cache(self._overwritable)
        self.helper_records = cache(self._helper_records)
        self.record_bytes = [self._records(p.stock) if p.stock else 0 for p in self.passes]
        """One more copy of each operator would add this much to the runtime's records."""
        self.scratch = [whole.scratch.get(item, 0) for item in self.passes]
        self.macs = [macs_of(p.stock, self.tensors) if p.stock else 0 for p in self.passes]
        self.macs_by_subgraph: Counter[int] = Counter()
        for item, macs in zip(self.passes, self.macs, strict=True):
            self.macs_by_subgraph[item.subgraph] += macs
        self._ranges = whole.ranges
        self._reads = Counter(v.tensor for p in set(program.passes) for v in p.operation.reads)
        self._steps: dict[Pass, list[int]] = defaultdict(list)
        for step, item in enumerate(program.passes):
            self._steps[item].append(step)
        live = live_bytes(whole.problem, len(program.passes))
        self.live = [max((live[n] for n in self._steps[p]), default=0) for p in self.passes]
        """These are the live bytes at each pass, with scratch, in the call that has the most."""
        self.floor = max(live[n] for n, item in enumerate(program.passes) if not item.stock)
        """The floor is the most that is live where the runtime hands whole tensors over."""
        changes = [0] * (len(live) + 1)
        for buffer in whole.problem.buffers:
            for life in buffer.lifetime:
                changes[life.start + 1] += buffer.size
                changes[life.stop] -= buffer.size
        self._carried = list(accumulate(changes))

    def spans_to(self, stop: int) -> Iterator[tuple[RowOperator, ...]]:
        """Yield the spans that end just before `stop` and keep their inner tensors private."""
        span: tuple[RowOperator, ...] = ()
        reads: Counter[int] = Counter()
        for at in reversed(range(max(stop - LONGEST_SPAN, 0), stop)):
            if not (operator := self.row_operator(at)):
                return
            output = operator.output
            is_private = 0 < reads[output] == self._reads[output]
            if span and (not is_private or self.requirements.rules.get(output)):
                return
            span = operator, *span
            reads.update(t for t in operator.operator.present_inputs if t in operator.sources)
            yield span

    def carried_into(self, at: int) -> int:
        """Return the bytes that are live at a pass and were already live before it."""
        return max(self._carried[step] for step in self._steps[self.passes[at]])

    def dies_by(self, tensor: int, at: int) -> bool:
        """Tell whether a tensor has a buffer of its own, which nothing needs after pass `at`."""
        slot = self._ranges.slots.get(self.requirements.program.owner(tensor))
        buffer = slot and self._ranges.problem.buffers[slot.buffer]
        step = self._steps[self.passes[at]][0]
        return bool(buffer and not buffer.windows and buffer.lifetime[0].stop <= step + 1)

    def row_bytes(self, tensor: int) -> int:
        return self.tensors[tensor].size_bytes // self.tensors[tensor].shape[1]

    def _overwritable(self, at: int) -> list[int]:
        return list(overwritable_inputs(self.passes[at].operation, self.tensors))

    def _helper_records(self, tensor: int) -> list[int]:
        """Return the runtime's bytes for a SLICE, a PAD and a CONCATENATION of the tensor. A SLICE
        counts two tensors, as most have a constant that no other has."""
        return [
            self._records(Operator(kind, (tensor,), (tensor,)), count)
            for kind, count in (("SLICE", 2), ("PAD", 1), ("CONCATENATION", 1))
        ]

    def _records(self, op: Operator, tensors: int = 1) -> int:
        """Return the runtime's bytes for one more such operator, and that many more tensors."""
        kernels = self.options.kernels_on_cpu
        return operator_bytes(op, self.tensors, kernels) + tensors * tensor_bytes(kernels)
