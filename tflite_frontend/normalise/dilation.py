"""This module folds the operators that Keras exports for a dilated convolution back into one.

Keras deals the input out to a batch with SPACE_TO_BATCH_ND, convolves without dilation, and gathers
the result with BATCH_TO_SPACE_ND. In one dimension it also reshapes on both sides of the
convolution. With a dynamic batch, the file stores a batch of 1 for the tensors in between, which is
wrong, so this module works their shapes out for itself.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product

from ..ir.simplify import find_state, have_same_encoding, readers_of
from ..model.frozen import frozen
from ..model.graph import (
    Model,
    Operator,
    Repair,
    Shape,
    Subgraph,
    Tensor,
    operator_name,
    renumbered,
)
from .repairs import OperatorWriter, isolated_subgraph
from .shapes import Contradiction, output_shapes

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_VIEWS = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_FORMS = (
    (("SPACE_TO_BATCH_ND",), _CONVOLUTIONS, ("BATCH_TO_SPACE_ND",)),
    (("SPACE_TO_BATCH_ND",), _VIEWS, _CONVOLUTIONS, _VIEWS, ("BATCH_TO_SPACE_ND",)),
)
_CHANGE = "a dilation takes the place of SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND"
_STRIDES_AND_DILATIONS = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")


def fold_dilations(model: Model) -> Model:
    """Fold each such pattern. Tensors keep their indices, and operators their numbers."""
    folds: list[Repair] = []
    graphs = tuple(_fold_subgraph(graph, n, folds) for n, graph in enumerate(model.subgraphs))
    return replace(model, subgraphs=graphs, repairs=(*model.repairs, *folds)) if folds else model


def _fold_subgraph(graph: Subgraph, number: int, folds: list[Repair]) -> Subgraph:
    """Return the subgraph with its patterns folded, and append a record of each to `folds`."""
    if not any(op.kind == "SPACE_TO_BATCH_ND" for op in graph.operators):
        return graph
    writer = OperatorWriter(graph)
    slots, replaced = [[op] for op in writer.numbered], set[int]()
    for positions in _find_patterns(graph):
        pattern = [writer.numbered[at] for at in positions]
        if not (geometry := _geometry(pattern, graph.tensors)):
            continue
        new, middle = _dilated_operators(writer, pattern, geometry), positions[len(pattern) // 2]
        before = isolated_subgraph(pattern, graph.tensors)
        after = isolated_subgraph(new, writer.tensors)
        folds.append(Repair(operator_name(graph, number, middle), _CHANGE, before, after))
        slots[middle], slots[positions[-1]] = new, []
        replaced.update(op.outputs[0] for op in pattern[:-1])
    # Parallel branches share the start of a pattern, which stays only while something reads it.
    needed, operators = set(graph.outputs), []
    for op in reversed([op for slot in slots for op in slot]):
        if replaced.isdisjoint(op.outputs) or not needed.isdisjoint(op.outputs):
            operators.append(op)
            needed.update(op.present_inputs)
    # The runtime allocates even a tensor that nothing uses, unless it is empty.
    for index in replaced - needed:
        writer.tensors[index] = Tensor(graph.tensors[index].name, (0,), graph.tensors[index].dtype)
    return replace(graph, tensors=tuple(writer.tensors), operators=tuple(reversed(operators)))


def _find_patterns(graph: Subgraph) -> Iterator[list[int]]:
    """Yield the operator positions of each pattern whose inner results nothing else reads."""
    readers, state = readers_of(graph), find_state(graph)
    producers = {index: at for at, op in enumerate(graph.operators) for index in op.outputs}

    def matches(op: Operator, kinds: Collection[str]) -> bool:
        is_unary = len(op.outputs) == 1 and tuple(graph.sources(op)) == op.inputs[:1] != ()
        return op.kind in kinds and is_unary and state.isdisjoint(op.present_inputs + op.outputs)

    for end, form in product(range(len(graph.operators)), _FORMS):
        positions: list[int] = []
        at: int | None = end
        for kinds in reversed(form):
            if at is None or not matches(graph.operators[at], kinds):
                break
            positions.insert(0, at)
            at = producers.get(graph.operators[at].present_inputs[0])
        else:
            inner = (graph.operators[at].outputs[0] for at in positions[len(form) // 2 : -1])
            if all(len(readers[index]) == 1 and index not in graph.outputs for index in inner):
                yield positions


@frozen
class _Geometry:
    """A `_Geometry` is the dilated convolution that equals a pattern, as rows and then columns."""

    dilations: tuple[int, ...]
    padding: str
    margins: list[list[int]] | None
    """A PAD must add these amounts to each axis of the image, if the padding is not enough."""
    new_axis: int | None
    """In one dimension, a new axis of size 1 in this place makes the sequence an image."""


def _geometry(pattern: Sequence[Operator], tensors: Sequence[Tensor]) -> _Geometry | None:
    """Return the dilated convolution that equals the pattern, or None if there is none."""
    first, convolution, last = pattern[0], pattern[len(pattern) // 2], pattern[-1]
    if not (shapes := _true_shapes(pattern, tensors)):
        return None
    blocks, paddings, other_blocks, crops = (
        tensors[index].values().ravel() for op in (first, last) for index in op.present_inputs[1:3]
    )
    copies = ((op.present_inputs[0], op.outputs[0]) for op in pattern if op is not convolution)
    if (
        blocks.tolist() != other_blocks.tolist()
        or (paddings < crops).any()
        or convolution.options.get("padding") != "VALID"
        or any(convolution.options.get(step, 1) != 1 for step in _STRIDES_AND_DILATIONS)
        or not all(have_same_encoding(tensors[a], tensors[b]) for a, b in copies)
    ):
        return None
    dilations, margins = blocks.tolist(), (paddings - crops).reshape(-1, 2).tolist()
    kernel, new_axis = list(tensors[convolution.present_inputs[1]].shape[1:3]), None
    if len(blocks) == 1:
        image = shapes[convolution.present_inputs[0]]
        new_axis = 1 if image[1] == kernel[0] == 1 else 2
        if (image[new_axis], kernel.pop(new_axis - 1)) != (1, 1):
            return None
    totals = [(taps - 1) * dilation for taps, dilation in zip(kernel, dilations, strict=True)]
    is_same = margins == [[total // 2, total - total // 2] for total in totals]
    if new_axis:
        dilations.insert(new_axis - 1, 1)
        margins.insert(new_axis - 1, [0, 0])
    amounts = None if is_same or not any(map(any, margins)) else [[0, 0], *margins, [0, 0]]
    return _Geometry(tuple(dilations), "SAME" if is_same else "VALID", amounts, new_axis)


def _true_shapes(pattern: Sequence[Operator], stored: Sequence[Tensor]) -> dict[int, Shape] | None:
    """Return the shape of each tensor that the pattern makes, if those fit its stored output."""
    indices = sorted({index for op in pattern for index in op.present_inputs + op.outputs})
    tensors, shapes = [stored[index] for index in indices], {}
    for op in (renumbered(op, indices.index) for op in pattern):
        (result,) = op.outputs
        if op.kind in _VIEWS:  # A view may only add or drop a spatial axis of size 1.
            source = tensors[op.present_inputs[0]].shape
            shape = (*source[:1], *tensors[result].shape[1:])
            short, long = sorted((source, shape), key=len)
            if len(short) != 3 or long not in (_with_axis(short, 1), _with_axis(short, 2)):
                return None
        else:
            try:
                (shape,) = output_shapes(op, tensors) or ((),)
            except Contradiction:
                return None
        if not shape:
            return None
        shapes[indices[result]], tensors[result] = shape, replace(tensors[result], shape=shape)
    return shapes if shape == stored[indices[result]].shape else None


def _with_axis(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])


def _dilated_operators(
    writer: OperatorWriter, pattern: Sequence[Operator], geometry: _Geometry
) -> list[Operator]:
    convolution, (end,), axis = pattern[len(pattern) // 2], pattern[-1].outputs, geometry.new_axis
    source, result, operators = pattern[0].present_inputs[0], end, []
    if axis:
        image = writer.add_like(source, _with_axis(writer.shape(source), axis))
        result = writer.add_like(end, _with_axis(writer.shape(end), axis))
        operators.append(writer.reshape(convolution, source, image))
        source = image
    if geometry.margins:
        operators.append(writer.pad(convolution, source, geometry.margins))
        (source,) = operators[-1].outputs
    dilations = dict(zip(_STRIDES_AND_DILATIONS[2:], geometry.dilations, strict=True))
    options = {**convolution.options, **dilations, "padding": geometry.padding}
    # A depthwise convolution first took a dilation in version 2.
    version = max(convolution.version, 2 if convolution.kind == "DEPTHWISE_CONV_2D" else 1)
    dilated = replace(convolution, options=options, version=version)
    operators.append(replace(dilated, inputs=(source, *dilated.inputs[1:]), outputs=(result,)))
    return [*operators, writer.reshape(pattern[-1], result, end)] if axis else operators
