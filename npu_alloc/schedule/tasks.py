"""Groups passes into tasks, the units that reordering moves, and says what memory each takes.

A task is a run of one operator's passes, or a chain that could be a cascade. The tensors inside
a cascade count as nothing, and all its inputs are held until its output is made.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tflite_frontend.ir.cascades import overwritable_inputs
from tflite_frontend.ir.dataflow import Dataflow
from tflite_frontend.ir.operations import Engine

from ..target.storage import storage_bytes


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    passes: Sequence[int]
    on_npu: bool
    tensors: tuple[int, ...]
    """Those in the arena that it shares with other tasks or with the runtime."""
    own_bytes: int
    """What its temporaries add to them."""
    overwritable: tuple[int, ...]
    """Inputs that its output can lie over, if it is the last to use them."""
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
        self._followers = [0] * len(before)
        for found in before:
            for at in found:
                self._followers[at] += 1
        self.streams = [flow.streams_to(at) for at in range(len(before))]

    def groups(self, span: range, gather: bool) -> list[list[int]]:
        """The passes of each task, in an order that can run. With `gather`, a chain is one task
        even if other passes lie between its members."""
        runs: list[list[int]] = []
        for at in span:
            if runs and self._continues(runs[-1], at):
                runs[-1].append(at)
            else:
                runs.append([at])
        chains: dict[int, list[list[int]]] = {}  # By their last pass.
        for run in runs:
            at = run[0]
            producer = max(self._before[at], default=-1)
            joins = len(run) == 1 and producer in chains and (gather or producer == at - 1)
            chain = chains.pop(producer) if joins and self._can_join(chains[producer], at) else []
            chain.append(run)
            chains[run[-1]] = chain
        found = [part for chain in chains.values() for part in self._cut(chain)]
        return sorted(found, key=lambda group: group[-1])

    def task(self, passes: Sequence[int]) -> Task:
        flow, members = self._flow, set(passes)
        shared, changes = [], dict.fromkeys(passes, 0)
        freed, own = dict(changes), set()
        for tensor in dict.fromkeys(t for at in passes for t in self.touched[at]):
            writers, readers = flow.writers[tensor], flow.readers[tensor]
            if not (
                writers
                and readers
                and tensor not in flow.outputs
                and all(at in members for users in (writers, readers) for at in users)
            ):
                shared.append(tensor)
            elif self.streams[writers[0]] is None:
                own.add(tensor)
                changes[writers[0]] += self.sizes[tensor]
                freed[max(readers[-1], writers[-1])] += self.sizes[tensor]
        last = self._operations[passes[-1]]
        output = sum(self.sizes.get(view.tensor, 0) for view in last.writes)
        overwritable = tuple(overwritable_inputs(last, flow.program.tensors))
        live = peak = 0
        for at in passes:
            live += changes[at]
            # Until the last pass there is no output yet, and then it may take a temporary's place.
            has_room = at != passes[-1] or not own.isdisjoint(overwritable)
            peak = max(peak, live - output * has_room)
            live -= freed[at]
        overwritable = tuple(t for t in overwritable if t in shared and not peak)
        return Task(passes, last.engine is Engine.NPU, tuple(shared), peak, overwritable, output)

    def _continues(self, run: Sequence[int], at: int) -> bool:
        """Whether a pass goes on with what its operator has begun. The parts of a split or of a
        concatenation do not."""
        flow, operation = self._flow, self._operations[at]
        operator = flow.passes[at].operators[0]
        if flow.passes[at - 1].operators[0] != operator:
            return False
        readers = (found[-1] for view in operation.writes if (found := flow.readers[view.tensor]))
        if any(flow.passes[reader].operators[0] == operator for reader in readers):
            return True
        reads = [view.tensor for view in operation.reads if view.tensor in self.sizes]
        if any(flow.writers[t] and run[0] <= flow.writers[t][-1] for t in reads):
            return True
        results = [view.tensor for view in self._operations[at - 1].writes]
        is_filling = self.touched[at - 1] == results or set(reads) <= set(self.touched[at - 1])
        return is_filling and results == [view.tensor for view in operation.writes]

    def _can_join(self, chain: Sequence[Sequence[int]], at: int) -> bool:
        """Joining makes the chain wait for the reader's other inputs, with its own inputs held."""
        head, producer = chain[0][0], chain[-1][-1]
        if self.streams[producer] != at or self._followers[producer] != 1:
            return False
        if all(other == producer or other in self._before[head] for other in self._before[at]):
            return True
        return producer == at - 1 and self._output_bytes(producer) >= self._input_bytes(head)

    def _cut(self, chain: Sequence[Sequence[int]]) -> Iterator[list[int]]:
        """A chain that is narrowest in the middle is worth pausing there."""
        place = 0
        if len(chain) > 1:
            sizes = [self._input_bytes(chain[0][0]), *(self._output_bytes(r[-1]) for r in chain)]
            place = sizes.index(min(sizes)) if min(sizes) < sizes[-1] else 0
        for part in filter(None, (chain[:place], chain[place:])):
            yield [at for run in part for at in run]

    def _input_bytes(self, at: int) -> int:
        return self._bytes(view.tensor for view in self._operations[at].reads)

    def _output_bytes(self, at: int) -> int:
        return self._bytes(view.tensor for view in self._operations[at].writes)

    def _bytes(self, tensors: Iterable[int]) -> int:
        return sum(self.sizes.get(tensor, 0) for tensor in set(tensors))
