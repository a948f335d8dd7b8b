"""This module zeroes the zero points of signed weights, for --force-symmetric-int-weights."""

from __future__ import annotations

from dataclasses import replace

from ..model.graph import DataType, Model, Subgraph

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
"""These kinds of operator hold their weights in input 1."""


def with_symmetric_weights(model: Model) -> Model:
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
