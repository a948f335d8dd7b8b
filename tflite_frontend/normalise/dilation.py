"""Folds the form in which Keras exports a dilated convolution into one dilated convolution.

Keras deals the input out to a batch with SPACE_TO_BATCH_ND, convolves without dilation, and gathers
the result with BATCH_TO_SPACE_ND. In one dimension it also reshapes on both sides of the
convolution. With a dynamic batch, the file stores a batch of 1 for the tensors in between, which is
wrong, so this module works their shapes out for itself.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from ..ir.simplify import find_state, readers_of
from ..model.graph import Model, Operator, Repair, Shape, Subgraph, Tensor, operator_name
from ..model.operators import renumbered
from .repairs import OperatorWriter, isolated
from .shapes import Contradiction, output_shapes

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_VIEWS = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_FORMS = (
    (("SPACE_TO_BATCH_ND",), _CONVOLUTIONS, ("BATCH_TO_SPACE_ND",)),
    (("SPACE_TO_BATCH_ND",), _VIEWS, _CONVOLUTIONS, _VIEWS, ("BATCH_TO_SPACE_ND",)),
)
_CHANGE = "a dilation takes the place of SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND"
_STEPS = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")


def fold_dilations(model: Model) -> Model:
    """Tensors keep their indices, and operators the numbers that name them."""
    folds: list[Repair] = []
    graphs = tuple(_folded(graph, number, folds) for number, graph in enumerate(model.subgraphs))
    return replace(model, subgraphs=graphs, repairs=(*model.repairs, *folds)) if folds else model


def _folded(graph: Subgraph, number: int, folds: list[Repair]) -> Subgraph:
    if not any(op.kind == "SPACE_TO_BATCH_ND" for op in graph.operators):
        return graph
    writer = OperatorWriter(graph)
    slots, replaced = [[op] for op in writer.numbered], set[int]()
    for positions in _chains(graph):
        chain = [writer.numbered[at] for at in positions]
        if not (geometry := _geometry(chain, graph.tensors)):
            continue
        new, middle = _dilated(writer, chain, geometry), positions[len(chain) // 2]
        before, after = isolated(chain, graph.tensors), isolated(new, writer.tensors)
        folds.append(Repair(operator_name(graph, number, middle), _CHANGE, before, after))
        slots[middle], slots[positions[-1]] = new, []
        replaced.update(op.outputs[0] for op in chain[:-1])
    # Parallel branches share the start of their chains, which stays only while something reads it.
    needed, operators = set(graph.outputs), []
    for op in reversed([op for slot in slots for op in slot]):
        if replaced.isdisjoint(op.outputs) or not needed.isdisjoint(op.outputs):
            operators.append(op)
            needed.update(op.present_inputs)
    # The runtime finds room even for a tensor that nothing uses, unless it is empty.
    for index in replaced - needed:
        writer.tensors[index] = Tensor(graph.tensors[index].name, (0,), graph.tensors[index].dtype)
    return replace(graph, tensors=tuple(writer.tensors), operators=tuple(reversed(operators)))


def _chains(graph: Subgraph) -> Iterator[list[int]]:
    """Yield the positions of each such run of operators, if nothing else sees what it convolves."""
    readers, state = readers_of(graph), find_state(graph)
    makers = {index: at for at, op in enumerate(graph.operators) for index in op.outputs}

    def plays(op: Operator, role: Collection[str]) -> bool:
        is_unary = len(op.outputs) == 1 and tuple(graph.sources(op)) == op.inputs[:1] != ()
        return op.kind in role and is_unary and state.isdisjoint(op.present_inputs + op.outputs)

    for end, roles in product(range(len(graph.operators)), _FORMS):
        positions: list[int] = []
        at: int | None = end
        for role in reversed(roles):
            if at is None or not plays(graph.operators[at], role):
                break
            positions.insert(0, at)
            at = makers.get(graph.operators[at].present_inputs[0])
        else:
            inner = (graph.operators[at].outputs[0] for at in positions[len(roles) // 2 : -1])
            if all(len(readers[index]) == 1 and index not in graph.outputs for index in inner):
                yield positions


@dataclass(frozen=True, slots=True)
class _Geometry:
    """The dilated convolution that equals a chain. Pairs are of rows and columns."""

    dilations: tuple[int, ...]
    padding: str
    margins: list[list[int]] | None
    """What a PAD must add to each axis of the image, if the padding is not enough."""
    new_axis: int | None
    """In one dimension: the axis of size 1 that makes the sequence an image."""


def _geometry(chain: Sequence[Operator], tensors: Sequence[Tensor]) -> _Geometry | None:
    """Return None if the chain is no dilated convolution after all."""
    first, convolution, last = chain[0], chain[len(chain) // 2], chain[-1]
    if not (shapes := _true_shapes(chain, tensors)):
        return None
    blocks, paddings, other_blocks, crops = (
        tensors[index].values().ravel() for op in (first, last) for index in op.present_inputs[1:3]
    )
    if (
        blocks.tolist() != other_blocks.tolist()
        or (paddings < crops).any()
        or convolution.options.get("padding") != "VALID"
        or any(convolution.options.get(step, 1) != 1 for step in _STEPS)
        or not all(_keeps_values(op, tensors) for op in chain if op is not convolution)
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


def _true_shapes(chain: Sequence[Operator], stored: Sequence[Tensor]) -> dict[int, Shape] | None:
    """Return the shape of each tensor that the chain makes, if those fit its stored output."""
    indices = sorted({index for op in chain for index in op.present_inputs + op.outputs})
    tensors, shapes = [stored[index] for index in indices], {}
    for op in (renumbered(op, indices.index) for op in chain):
        (result,) = op.outputs
        if op.kind in _VIEWS:  # It may only add or drop a spatial axis of size 1.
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


def _keeps_values(op: Operator, tensors: Sequence[Tensor]) -> bool:
    """Return whether the operator's input and output have one type and one quantisation."""
    source, result = (tensors[index] for index in (op.present_inputs[0], *op.outputs))
    scalings = {q and (q.scales, q.zero_points) for q in (source.quantization, result.quantization)}
    return source.dtype is result.dtype and len(scalings) == 1


def _dilated(
    writer: OperatorWriter, chain: Sequence[Operator], geometry: _Geometry
) -> list[Operator]:
    """Return the operators that take a chain's place."""
    convolution, (end,), axis = chain[len(chain) // 2], chain[-1].outputs, geometry.new_axis
    source, result, operators = chain[0].present_inputs[0], end, []
    if axis:
        image, result = (writer.like(i, _with_axis(writer.shape(i), axis)) for i in (source, end))
        operators.append(writer.reshape(convolution, source, image))
        source = image
    if geometry.margins:
        operators.append(writer.pad(convolution, source, geometry.margins))
        (source,) = operators[-1].outputs
    dilations = dict(zip(_STEPS[2:], geometry.dilations, strict=True))
    operators.append(
        replace(
            convolution,
            inputs=(source, *convolution.inputs[1:]),
            outputs=(result,),
            options={**convolution.options, **dilations, "padding": geometry.padding},
            # A depthwise convolution first took a dilation in version 2.
            version=max(convolution.version, 1 + (convolution.kind == "DEPTHWISE_CONV_2D")),
        )
    )
    return [*operators, writer.reshape(chain[-1], result, end)] if axis else operators
