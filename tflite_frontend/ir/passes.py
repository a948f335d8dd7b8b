"""Packs a subgraph's operations into passes: units of work that go from memory to memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from ..model.graph import Operator, Subgraph, Tensor, operator_name
from .operations import Engine, Operation, View

Fuse = Callable[[Operation, Operation], Operation | None]
"""The target's rule: one operation that does the work of a producer and its reader, if any."""


@dataclass(frozen=True, slots=True, eq=False)
class Pass:
    """One operation, with the padding folded into it and the activation fused onto it."""

    name: str
    operation: Operation
    subgraph: int
    operators: tuple[int, ...] = ()
    """The operators of the subgraph whose work it does or shares in."""
    renews: frozenset[int] = frozenset()
    """On entering a subgraph: its tensors, whose values from an earlier call are dead."""
    stock: Operator | None = None
    """On a part with no NPU: the operator that it is, with ids for its tensors."""
    caller: Pass | None = None
    """A hand-over that enters a subgraph names the call that it belongs to."""
    is_stripe: bool = False
    """It is one of the stock operators that replace the model's own to run it in stripes."""


@dataclass(frozen=True, slots=True)
class LoweredOperator:
    """What one operator of the model became. A view or a folded PAD has no operations."""

    operations: tuple[Operation, ...]
    folded_pad: int | None = None


def pack_passes(
    graph: Subgraph,
    subgraph: int,
    lowered: Mapping[int, LoweredOperator],
    tensors: Sequence[Tensor],
    outputs: Collection[int],
    fuse: Fuse,
) -> tuple[Pass, ...]:
    """Make one pass of each operation, except those that can join their input's producer.

    `outputs` are the ids of the tensors that must reach memory whoever reads them.
    """
    uses = Counter(t for item in lowered.values() for op in item.operations for t in op.tensors)
    passes: list[Pass] = []
    producers: dict[int, int] = {}

    def sole_producer(operation: Operation) -> int | None:
        """The pass that makes the operation's one input, for no other use."""
        if len(operation.reads) != 1:
            return None
        view = operation.reads[0]
        is_private = uses[view.tensor] == 2 and view.tensor not in outputs
        is_whole = view.covers(tensors[view.tensor].shape)
        return producers.get(view.tensor) if is_private and is_whole else None

    for position, item in sorted(lowered.items()):
        operators = (position,) if item.folded_pad is None else (item.folded_pad, position)
        for number, operation in enumerate(item.operations, 1):
            at = sole_producer(operation)
            if at is not None and (fused := fuse(passes[at].operation, operation)):
                first = passes[at]
                name = f"{first.name} + {graph.operators[position].label}"
                passes[at] = Pass(name, fused, subgraph, first.operators + operators)
            else:
                at = len(passes)
                name = operator_name(graph, subgraph, position)
                if len(item.operations) > 1:
                    name += f" [{number}/{len(item.operations)} {operation.kind}]"
                passes.append(Pass(name, operation, subgraph, operators))
            producers.update((view.tensor, at) for view in operation.writes)
    return tuple(passes)


def stock_pass(
    name: str,
    op: Operator,
    subgraph: int,
    operators: tuple[int, ...],
    tensors: Sequence[Tensor],
    owners: Mapping[int, int],
) -> Pass:
    """For an operator on the CPU that names tensors by their ids. A view writes nothing."""
    reads, writes = (
        tuple(View.whole(owners.get(tensor, tensor), tensors[tensor].shape) for tensor in ids)
        for ids in (op.present_inputs, [tensor for tensor in op.outputs if tensor not in owners])
    )
    return Pass(name, Operation(op.kind, Engine.CPU, reads, writes), subgraph, operators, stock=op)
