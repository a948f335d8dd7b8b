"""This module finds the operators of a subgraph that need not move any data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.graph import DataType, Model, Operator, Subgraph, Tensor
from ..model.operators import callees, traits


@dataclass(frozen=True, slots=True)
class FoldedPad:
    """A `FoldedPad` is a PAD that its readers can apply, by reading `source` with more padding."""

    operator: int
    readers: tuple[int, ...]
    source: int
    rows: tuple[int, int]
    columns: tuple[int, int]


def readers_of(graph: Subgraph) -> dict[int, list[int]]:
    """Return the positions of the operators that read each tensor, each once."""
    readers = defaultdict(list)
    for position, op in enumerate(graph.operators):
        for index in dict.fromkeys(op.present_inputs):
            readers[index].append(position)
    return readers


def find_state(graph: Subgraph) -> frozenset[int]:
    """Return the tensors that keep their value from run to run: variables, and any tensor that is
    read but never written, as older converters left the flag off recurrent state."""
    written = set(graph.inputs).union(*(op.outputs for op in graph.operators))
    read = set(graph.outputs).union(*(op.present_inputs for op in graph.operators))
    return frozenset(
        index
        for index in read | written
        if graph.tensors[index].is_variable
        or not (index in written or graph.tensors[index].is_constant)
    )


def find_unflagged_state(model: Model) -> list[Tensor]:
    """Return the state that TFLite Micro neither sets nor keeps, as it is not marked variable."""
    state = (graph.tensors[n] for graph in model.subgraphs for n in sorted(find_state(graph)))
    return [tensor for tensor in state if tensor.size_bytes and not tensor.is_variable]


def find_views(graph: Subgraph) -> dict[int, int]:
    """Map the output of each reshape or the like to the tensor that owns its bytes.

    State is never viewed, because it may change while the reshaped value is still needed.
    A constant is not, because the runtime gives a reshape's output arena bytes regardless.
    """
    state = find_state(graph)
    owners: dict[int, int] = {}
    for op in graph.operators:
        if not traits(op.kind).is_view or len(op.outputs) != 1 or not op.inputs:
            continue
        source, result = op.inputs[0], op.outputs[0]
        if source is None or state & {source, result}:
            continue
        before, after = graph.tensors[source], graph.tensors[result]
        same_bytes = (before.dtype, before.elements) == (after.dtype, after.elements)
        if same_bytes and not before.is_constant:
            owners[result] = owners.get(source, source)
    return owners


def find_shape_arithmetic(graph: Subgraph) -> frozenset[int]:
    """Return the operators that work only on shapes and constants, for other operators to read.

    Keras emits them before a reshape, a resize or a transposed convolution, for a dynamic batch.
    """
    readers, state = readers_of(graph), find_state(graph)
    shapes: set[int] = set()
    positions = set()
    for position, op in enumerate(graph.operators):
        operands = set(graph.sources(op))
        is_plain = not (op.custom_code or callees(op)) and state.isdisjoint(op.outputs)
        is_read = any(readers[index] for index in op.outputs)
        if is_plain and is_read and (op.kind == "SHAPE" or (operands and operands <= shapes)):
            shapes.update(op.outputs)
            positions.add(position)
    return frozenset(positions)


def find_foldable_pads(graph: Subgraph) -> list[FoldedPad]:
    """Return the PADs of rows and columns that only convolutions read. A target may refuse one."""
    readers = readers_of(graph)
    state = find_state(graph)
    pads = []
    for position, op in enumerate(graph.operators):
        amounts = spatial_padding(op, graph.tensors)
        if amounts is None or state & {*op.present_inputs, *op.outputs}:
            continue
        result = op.outputs[0]
        users = [graph.operators[reader] for reader in readers[result]]
        can_fold = all(traits(u.kind).takes_padding and result not in u.inputs[1:] for u in users)
        if users and can_fold and result not in graph.outputs:
            pads.append(FoldedPad(position, tuple(readers[result]), op.present_inputs[0], *amounts))
    return pads


def have_same_encoding(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors have the same type, scales and zero points."""
    scalings = {q and (q.scales, q.zero_points) for q in (first.quantization, second.quantization)}
    return first.dtype is second.dtype and len(scalings) == 1


def spatial_padding(
    op: Operator, tensors: Sequence[Tensor]
) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """Return what a PAD adds to an image's rows and to its columns, if it does nothing else."""
    if op.kind != "PAD" or len(op.present_inputs) != 2 or len(op.outputs) != 1:
        return None
    source, amounts, result = (tensors[i] for i in op.present_inputs + op.outputs)
    if (
        not amounts.is_constant
        or amounts.is_sparse
        or amounts.shape != (4, 2)
        or amounts.dtype not in (DataType.INT32, DataType.INT64)
        or len(source.shape) != 4
        or not have_same_encoding(source, result)
    ):
        return None
    batch, rows, columns, channels = pairs = amounts.values().tolist()
    padded = tuple(size + sum(pair) for size, pair in zip(source.shape, pairs, strict=True))
    if any(batch + channels) or min(rows + columns) < 0 or padded != result.shape:
        return None
    return (rows[0], rows[1]), (columns[0], columns[1])
