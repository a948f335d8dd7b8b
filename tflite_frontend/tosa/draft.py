"""A `Draft` is a graph that is being written anew, operator by operator, from an old one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..model.graph import TOSA, DataType, Operator, Shape, Subgraph, Tensor, renumbered


class Draft:
    """The old graph's tensors keep their indices until `finish`."""

    def __init__(self, graph: Subgraph) -> None:
        self._graph = graph
        self.tensors = list(graph.tensors)
        self.makers: dict[int, Operator] = {}
        """This maps each tensor to the operator that makes it, in running order."""
        self.uses = Counter(index for op in graph.operators for index in op.present_inputs)
        """The old graph reads each tensor this often, as an operand or as an output."""
        self.uses.update(graph.outputs)

    def add(self, op: Operator) -> None:
        """Append an operator. One that takes over another's output replaces it."""
        self.makers.pop(op.outputs[0], None)
        self.makers[op.outputs[0]] = op

    def new_tensor(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def derived(self, index: int, label: str, shape: Shape, dtype: DataType | None = None) -> int:
        """Add a tensor that the file does not have, and name it after one that it has."""
        tensor = self.tensors[index]
        name = f"{tensor.name}/{label}" if tensor.file_view else tensor.name
        return self.new_tensor(Tensor(name, shape, dtype or tensor.dtype))

    def finish(self) -> Subgraph:
        """Return the graph without the operators and tensors that no output needs."""
        graph, needed, operators = self._graph, set(self._graph.outputs), []
        for index, op in reversed(self.makers.items()):
            if index in needed:
                needed.update(op.present_inputs)
                operators.append(op)
        kept = sorted(needed.union(graph.inputs))
        number = {old: new for new, old in enumerate(kept)}.__getitem__
        return Subgraph(
            graph.name,
            tuple(self.tensors[index] for index in kept),
            tuple(renumbered(op, number) for op in reversed(operators)),
            tuple(map(number, graph.inputs)),
            tuple(map(number, graph.outputs)),
        )


def rewired(op: Operator, inputs: Sequence[int], output: int, **options: Any) -> Operator:
    """Return an operator with other tensors, and with some options changed."""
    return replace(op, inputs=tuple(inputs), outputs=(output,), options={**op.options, **options})


def in_place_of(
    op: Operator, name: str, source: int, result: int, options: Mapping[str, Any] | None = None
) -> Operator:
    """Return an operator of another kind, which users know by the number of `op`."""
    return Operator(TOSA + name, (source,), (result,), options or {}, number=op.number)


def without_repeats(graph: Subgraph) -> Subgraph:
    """Compute each value once. Exporters write a mean out again for each use of it."""
    draft, seen, twins = Draft(graph), dict[Hashable, int](), dict[int, int]()
    outputs = set(graph.outputs)
    for index, tensor in enumerate(graph.tensors):
        if tensor.is_constant:
            twins[index] = seen.setdefault((tensor.shape, tensor.dtype, tensor.data), index)
    for op in graph.operators:
        (result,), inputs = op.outputs, [twins.get(index, index) for index in op.present_inputs]
        tensor = graph.tensors[result]
        key = op.kind, tuple(inputs), frozenset(op.options.items()), tensor.shape, tensor.dtype
        if (first := seen.setdefault(key, result)) == result:
            draft.add(rewired(op, inputs, result))
        else:
            twins[result] = first
            if result in outputs:
                draft.add(in_place_of(op, "IDENTITY", first, result))
    return draft.finish()
