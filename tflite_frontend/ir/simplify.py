"""This module finds the operators of a subgraph that need not move any data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..model.frozen import frozen
from ..model.graph import DataType, Model, Operator, Shape, Subgraph, Tensor
from ..model.operators import callees, traits


@frozen
class FoldedPad:
    """A `FoldedPad` is a PAD that its readers can apply, by reading `source` with more padding."""

    operator: int
    readers: tuple[int, ...]
    views: tuple[int, ...]
    """These reshapes lie between the PAD and its readers, and give a 1-D signal its fourth axis."""
    source: int
    shape: Shape
    """The readers see the source in this shape."""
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


def find_variables(graph: Subgraph) -> dict[int, str]:
    """Map the position of each operator on a resource variable to the variable's name. A handle
    that is passed in from outside could be any variable's, so its users are left out."""
    handles: dict[int | None, str] = {}
    names = {}
    for position, op in enumerate(graph.operators):
        if op.kind == "VAR_HANDLE" and op.outputs:
            # The container is left out, as not every build of the runtime tells two apart.
            names[position] = handles[op.outputs[0]] = repr(op.options.get("shared_name"))
        elif (
            op.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE")
            and op.inputs
            and op.inputs[0] in handles
        ):
            names[position] = handles[op.inputs[0]]
    return names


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
    readers, state, tensors = readers_of(graph), find_state(graph), graph.tensors
    pads = []
    for position, op in enumerate(graph.operators):
        if op.kind != "PAD" or len(op.outputs) != 1:
            continue
        results, views = [op.outputs[0]], []
        while len(users := readers[results[-1]]) == 1 and _is_view(graph.operators[users[0]]):
            views += users
            results += graph.operators[users[0]].outputs
        image = tensors[results[-1]]
        amounts = spatial_padding(op, tensors, image.shape)
        if amounts is None or state & {*op.present_inputs, *results}:
            continue
        can_fold = all(
            traits(user.kind).takes_padding and results[-1] not in user.inputs[1:]
            for user in (graph.operators[at] for at in users)
        )
        is_private = set(results).isdisjoint(graph.outputs)
        if users and can_fold and is_private and have_same_encoding(tensors[results[0]], image):
            (images, rows, columns, channels), source = image.shape, op.present_inputs[0]
            shape = images, rows - sum(amounts[0]), columns - sum(amounts[1]), channels
            pads.append(FoldedPad(position, tuple(users), tuple(views), source, shape, *amounts))
    return pads


def _is_view(op: Operator) -> bool:
    return traits(op.kind).is_view and len(op.outputs) == 1


def have_same_encoding(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors have the same type, scales and zero points."""
    scalings = {q and (q.scales, q.zero_points) for q in (first.quantization, second.quantization)}
    return first.dtype is second.dtype and len(scalings) == 1


def spatial_padding(
    op: Operator, tensors: Sequence[Tensor], image: Shape | None = None
) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """Return what a PAD adds to an image's rows and to its columns, if it does nothing else. Its
    output may be seen as `image`, a shape that differs only by axes of size 1."""
    if op.kind != "PAD" or len(op.present_inputs) != 2 or len(op.outputs) != 1:
        return None
    source, amounts, result = (tensors[i] for i in op.present_inputs + op.outputs)
    image = image or result.shape
    if (
        not amounts.is_constant
        or amounts.is_sparse
        or amounts.shape != (len(source.shape), 2)
        or amounts.dtype not in (DataType.INT32, DataType.INT64)
        or len(image) != 4
        or not have_same_encoding(source, result)
    ):
        return None
    pairs = amounts.values().tolist()
    padded = tuple(size + sum(pair) for size, pair in zip(source.shape, pairs, strict=True))
    is_alike = [n for n in padded if n != 1] == [n for n in image if n != 1]
    if padded != result.shape or not is_alike or not source.elements:
        return None
    long = (pair for size, pair in zip(padded, pairs, strict=True) if size != 1)
    batch, rows, columns, channels = (next(long) if size != 1 else [0, 0] for size in image)
    if any(batch + channels) or min(map(min, pairs), default=0) < 0:
        return None
    return (rows[0], rows[1]), (columns[0], columns[1])
