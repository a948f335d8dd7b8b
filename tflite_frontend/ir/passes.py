"""This module packs operations into passes: units of work that go from memory to memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from ..model.frozen import frozen, frozen_by_identity
from ..model.graph import Operator, Subgraph, Tensor, operator_name
from .operations import Engine, Operation, View

Fuse = Callable[[Operation, Operation], Operation | None]
"""A `Fuse` is the target's rule for making one operation of a producer and its reader."""


@frozen_by_identity
class Pass:
    """A `Pass` is one operation, with padding folded into it and an activation fused onto it."""

    name: str
    operation: Operation
    subgraph: int
    operators: tuple[int, ...] = ()
    """The pass does all or part of the work of the subgraph's operators at these positions."""
    renews: frozenset[int] = frozenset()
    """A pass that enters a subgraph lists its tensors, whose values from earlier calls are dead."""
    stock: Operator | None = None
    """A pass of the CPU is this TFLite operator, with ids for its tensors."""
    caller: Pass | None = None
    """A hand-over that enters a subgraph names the call that it belongs to."""
    is_stripe: bool = False
    """The pass is one of the stock operators that run the model's own in stripes."""


@frozen
class LoweredOperator:
    """A `LoweredOperator` holds an operator's operations. A view or a folded PAD has none."""

    operations: tuple[Operation, ...]
    folded: tuple[int, ...] = ()
    """They do the work of the earlier operators at these positions too, such as a PAD."""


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
        """Return the pass that makes the operation's one input, if nothing else uses that input."""
        if len(operation.reads) != 1:
            return None
        view = operation.reads[0]
        is_private = uses[view.tensor] == 2 and view.tensor not in outputs
        is_whole = view.covers(tensors[view.tensor].shape)
        return producers.get(view.tensor) if is_private and is_whole else None

    for position, item in sorted(lowered.items()):
        operators = *item.folded, position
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
    """Return the pass of a CPU operator that names tensors by their ids. A view writes nothing."""

    def whole(tensor: int) -> View:
        return View.whole(owners.get(tensor, tensor), tensors[tensor].shape)

    reads = tuple(map(whole, op.present_inputs))
    writes = tuple(whole(tensor) for tensor in op.outputs if tensor not in owners)
    return Pass(name, Operation(op.kind, Engine.CPU, reads, writes), subgraph, operators, stock=op)
