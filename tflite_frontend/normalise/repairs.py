"""This module restates operators that TFLite Micro would not run as they are meant."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..model.graph import (
    DataType,
    Model,
    Operator,
    Repair,
    Shape,
    Subgraph,
    Tensor,
    operator_name,
    operator_number,
    subgraph_of,
)
from .shapes import Contradiction, output_shapes


def with_depth_multipliers(model: Model) -> Model:
    """Set each `depth_multiplier` from the shapes, which must be sound. Some converters leave 0."""
    graphs, repairs = [], list(model.repairs)
    for number, graph in enumerate(model.subgraphs):
        operators = list(graph.operators)
        for position, op in enumerate(operators):
            if (multiplier := _corrected_multiplier(op, graph.tensors)) is not None:
                new = replace(op, options={**op.options, "depth_multiplier": multiplier})
                operators[position], name = new, operator_name(graph, number, position)
                before, after = (isolated_subgraph([one], graph.tensors) for one in (op, new))
                change = "the depth multiplier is set to fit the channels, as LiteRT takes it"
                repairs.append(Repair(name, change, before, after))
        graphs.append(replace(graph, operators=tuple(operators)))
    return replace(model, subgraphs=tuple(graphs), repairs=tuple(repairs))


def _corrected_multiplier(op: Operator, tensors: Sequence[Tensor]) -> int | None:
    """Return the depth multiplier that the channels imply, if the operator states another."""
    if op.kind == "DEPTHWISE_CONV_2D" and "depth_multiplier" in op.options:
        match [tensors[index].shape[-1:] for index in (*op.present_inputs[:1], *op.outputs[:1])]:
            case [(depth,), (channels,)] if depth:
                is_right = channels == depth * op.options["depth_multiplier"]
                return None if is_right else channels // depth
    return None


def with_explicit_padding(model: Model) -> Model:
    """Put a PAD in front of each SPACE_TO_BATCH_ND that pads, as TFLite Micro's kernel fills the
    padding with a value that nothing has set. The shapes must be sound."""
    graphs, repairs = list(model.subgraphs), list(model.repairs)
    for number, graph in enumerate(model.subgraphs):
        if not any(_needs_explicit_pad(op, graph) for op in graph.operators):
            continue
        writer, operators = OperatorWriter(graph), []
        for position, op in enumerate(writer.numbered):
            if not _needs_explicit_pad(op, graph):
                operators.append(op)
                continue
            operators += (new := _padded_first(writer, op))
            before = isolated_subgraph([op], graph.tensors)
            after = isolated_subgraph(new, writer.tensors)
            change = "a PAD adds the padding, which TFLite Micro's own kernel leaves unset"
            repairs.append(Repair(operator_name(graph, number, position), change, before, after))
        graphs[number] = replace(graph, tensors=tuple(writer.tensors), operators=tuple(operators))
    return replace(model, subgraphs=tuple(graphs), repairs=tuple(repairs))


def _needs_explicit_pad(op: Operator, graph: Subgraph) -> bool:
    with suppress(Contradiction):  # Only a size that is left to the run can still be wrong here.
        if op.kind == "SPACE_TO_BATCH_ND" and output_shapes(op, graph.tensors):
            return bool(graph.tensors[op.present_inputs[2]].values().any())
    return False


def _padded_first(writer: OperatorWriter, op: Operator) -> list[Operator]:
    """Return a PAD, reshaped to rank 4 if need be, and the SPACE_TO_BATCH_ND without padding."""
    source, blocks, amounts = op.present_inputs[:3]
    paddings, shape = writer.tensors[amounts].values().reshape(-1, 2), writer.shape(source)
    margins = [[0, 0]] * (3 - len(paddings)) + paddings.tolist() + [[0, 0]]
    if len(shape) == 4:
        operators = [writer.pad(op, source, margins)]
    else:
        image = writer.add_like(source, (1, *shape))
        pad = writer.pad(op, image, margins)
        sequence = writer.add_like(source, writer.shape(pad.outputs[0])[1:])
        to_image = writer.reshape(op, source, image)
        operators = [to_image, pad, writer.reshape(op, pad.outputs[0], sequence)]
    inputs = operators[-1].outputs[0], blocks, writer.constant(amounts, 0 * paddings)
    return [*operators, replace(op, inputs=inputs)]


class OperatorWriter:
    """An `OperatorWriter` makes operators, each with an `old` one's number, and their tensors."""

    def __init__(self, graph: Subgraph) -> None:
        self.tensors = list(graph.tensors)
        self.numbered = [
            replace(op, number=operator_number(graph, at)) for at, op in enumerate(graph.operators)
        ]
        """Each of the subgraph's operators has the number that it keeps when others are added."""

    def shape(self, index: int) -> Shape:
        return self.tensors[index].shape

    def add_like(self, index: int, shape: Shape) -> int:
        """Add a tensor with another's type and quantisation."""
        old = self.tensors[index]
        name = f"{old.label(index)}/{'x'.join(map(str, shape))}"
        self.tensors.append(Tensor(name, shape, old.dtype, old.quantization))
        return len(self.tensors) - 1

    def constant(self, user: int, values: ArrayLike) -> int:
        array, name = np.array(values, "<i4"), f"{self.tensors[user].label(user)}/sizes"
        self.tensors.append(Tensor(name, array.shape, DataType.INT32, data=array.tobytes()))
        return len(self.tensors) - 1

    def pad(self, old: Operator, image: int, margins: list[list[int]]) -> Operator:
        """Return a PAD of an image. CMSIS-NN's PAD aborts on any other rank than 4."""
        shape = tuple(n + sum(pair) for n, pair in zip(self.shape(image), margins, strict=True))
        result = self.add_like(image, shape)
        inputs = image, self.constant(result, margins)
        version = 1 if self.tensors[image].dtype is DataType.FLOAT32 else 2
        return Operator("PAD", inputs, (result,), {}, "PadOptions", version, number=old.number)

    def reshape(self, old: Operator, source: int, result: int) -> Operator:
        shape = self.constant(result, self.shape(result))
        return Operator("RESHAPE", (source, shape), (result,), number=old.number)


def isolated_subgraph(operators: Sequence[Operator], tensors: Sequence[Tensor]) -> Subgraph:
    """Return a subgraph of just those operators, whose output is the last one's."""
    read = dict.fromkeys(index for op in operators for index in op.present_inputs)
    made = {index for op in operators for index in op.outputs}
    inputs = [index for index in read if index not in made and not tensors[index].is_constant]
    return subgraph_of(operators, tensors, inputs, operators[-1].outputs[:1])


WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
"""These kinds of operator hold their weights in input 1."""


def with_symmetric_weights(model: Model) -> Model:
    """Zero the zero points of signed weights, for --force-symmetric-int-weights."""
    return replace(model, subgraphs=tuple(map(_symmetric, model.subgraphs)))


def _symmetric(graph: Subgraph) -> Subgraph:
    tensors = list(graph.tensors)
    for index in (i for op in graph.operators if op.kind in WEIGHTED for i in op.inputs[1:2]):
        if index is None or tensors[index].dtype is not DataType.INT8:
            continue
        weights, old = tensors[index], tensors[index].quantization
        if weights.is_constant and old and any(old.zero_points):
            new = replace(old, zero_points=(0,) * len(old.zero_points))
            tensors[index] = replace(weights, quantization=new)
    return replace(graph, tensors=tuple(tensors))
