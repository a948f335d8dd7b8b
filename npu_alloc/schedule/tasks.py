"""This module groups passes into tasks, the units that reordering moves, and counts their bytes.

A task is either consecutive passes of one operator, or a chain that could be a cascade. The tensors
inside a cascade count as nothing, and all its inputs are held until its output is made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tflite_frontend.ir.cascades import overwritable_inputs
from tflite_frontend.ir.dataflow import Dataflow
from tflite_frontend.ir.operations import Engine
from tflite_frontend.model.frozen import frozen_by_identity

from ..target.storage import storage_bytes


@frozen_by_identity
class Task:
    passes: Sequence[int]
    on_npu: bool
    tensors: tuple[int, ...]
    """These are the arena's tensors that the task shares with other tasks or with the runtime."""
    inner_bytes: int
    """The task's temporaries add this many bytes to those of `tensors`."""
    overwritable: tuple[int, ...]
    """The output may lie over these inputs, if the task is the last to use them."""
    output_bytes: int


class Tasks:
    def __init__(self, flow: Dataflow, before: Sequence[set[int]]) -> None:
        self._flow = flow
        self._before = before
        self._operations = [item.operation for item in flow.passes]
        program = flow.program
        self.sizes = {
            tensor: storage_bytes(program.tensors[tensor])
            for tensor in flow.readers.keys() | flow.writers.keys()
            if program.needs_arena(tensor) and tensor not in program.state
        }
        self.touched = [
            [t for t in dict.fromkeys(v.tensor for v in op.reads + op.writes) if t in self.sizes]
            for op in self._operations
        ]
        self._follower_counts = Counter(at for needs in before for at in needs)
        self.streams_to = [flow.streams_to(at) for at in range(len(before))]
        """Each pass has the pass that could read its output row by row, or None."""

    def groups(self, segment: range, gather: bool) -> list[list[int]]:
        """Return the passes of each task, in a legal order. With `gather`, a chain is one task even
        if other passes lie between its members."""
        units: list[list[int]] = []
        for at in segment:
            if units and self._continues(units[-1], at):
                units[-1].append(at)
            else:
                units.append([at])
        chains: dict[int, list[list[int]]] = {}  # The key is the last pass of the chain.
        for unit in units:
            at = unit[0]
            producer = max(self._before[at], default=-1)
            joins = len(unit) == 1 and producer in chains and (gather or producer == at - 1)
            chain = chains.pop(producer) if joins and self._can_join(chains[producer], at) else []
            chain.append(unit)
            chains[unit[-1]] = chain
        groups = [part for chain in chains.values() for part in self._cut(chain)]
        return sorted(groups, key=lambda group: group[-1])

    def task(self, passes: Sequence[int]) -> Task:
        flow, members = self._flow, set(passes)
        born, freed = dict.fromkeys(passes, 0), dict.fromkeys(passes, 0)
        shared, temporaries = [], set()
        for tensor in dict.fromkeys(t for at in passes for t in self.touched[at]):
            writers, readers = flow.writers[tensor], flow.readers[tensor]
            is_inner = writers and readers and tensor not in flow.outputs
            if not (is_inner and members.issuperset(writers) and members.issuperset(readers)):
                shared.append(tensor)
            elif self.streams_to[writers[0]] is None:
                temporaries.add(tensor)
                born[writers[0]] += self.sizes[tensor]
                freed[max(readers[-1], writers[-1])] += self.sizes[tensor]
        last = self._operations[passes[-1]]
        output = sum(self.sizes.get(view.tensor, 0) for view in last.writes)
        overwritable = tuple(overwritable_inputs(last, flow.program.tensors))
        live = peak = 0
        for at in passes:
            live += born[at]
            # Until the last pass there is no output yet, and then it may take a temporary's place.
            omits_output = at != passes[-1] or not temporaries.isdisjoint(overwritable)
            peak = max(peak, live - output if omits_output else live)
            live -= freed[at]
        overwritable = tuple(t for t in overwritable if t in shared and not peak)
        return Task(passes, last.engine is Engine.NPU, tuple(shared), peak, overwritable, output)

    def _continues(self, unit: Sequence[int], at: int) -> bool:
        """Tell whether pass `at` continues the work of `unit`, the passes of its operator just
        before it. The parts of a split or of a concatenation do not, so they can move apart."""
        flow, operation = self._flow, self._operations[at]
        operator = flow.passes[at].operators[0]
        if flow.passes[at - 1].operators[0] != operator:
            return False
        readers = (users[-1] for view in operation.writes if (users := flow.readers[view.tensor]))
        if any(flow.passes[reader].operators[0] == operator for reader in readers):
            return True
        reads = [view.tensor for view in operation.reads if view.tensor in self.sizes]
        if any(flow.writers[t] and unit[0] <= flow.writers[t][-1] for t in reads):
            return True
        results = [view.tensor for view in self._operations[at - 1].writes]
        is_filling = self.touched[at - 1] == results or set(reads) <= set(self.touched[at - 1])
        return is_filling and results == [view.tensor for view in operation.writes]

    def _can_join(self, chain: Sequence[Sequence[int]], at: int) -> bool:
        """Tell whether pass `at` should extend the chain. Joining makes the chain wait for the
        other inputs of that pass, while its own inputs are held."""
        head, producer = chain[0][0], chain[-1][-1]
        if self.streams_to[producer] != at or self._follower_counts[producer] != 1:
            return False
        if all(other == producer or other in self._before[head] for other in self._before[at]):
            return True
        return producer == at - 1 and self._output_bytes(producer) >= self._input_bytes(head)

    def _cut(self, chain: Sequence[Sequence[int]]) -> Iterator[list[int]]:
        """Yield the chain's passes, in two parts if its smallest tensor lies in the middle."""
        cut = 0
        if len(chain) > 1:
            sizes = [self._input_bytes(chain[0][0]), *(self._output_bytes(u[-1]) for u in chain)]
            cut = sizes.index(min(sizes)) if min(sizes) < sizes[-1] else 0
        for part in filter(None, (chain[:cut], chain[cut:])):
            yield [at for unit in part for at in unit]

    def _input_bytes(self, at: int) -> int:
        return self._bytes(view.tensor for view in self._operations[at].reads)

    def _output_bytes(self, at: int) -> int:
        return self._bytes(view.tensor for view in self._operations[at].writes)

    def _bytes(self, tensors: Iterable[int]) -> int:
        return sum(self.sizes.get(tensor, 0) for tensor in set(tensors))
