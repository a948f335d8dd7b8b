"""This module mutates a model's records, so that the file is well formed and only its meaning is
wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, TypeVar

import flatbuffers
import numpy as np

from npu_alloc.lowering.rules import RULES
from tflite_frontend.model import schema
from tflite_frontend.model.graph import DataType, Model, Operator, Quantization, Subgraph, Tensor

_Item = TypeVar("_Item")
_EDGES = (0, 1, -1, 2, 3, 4, 5, 7, 16, 17, 64, 65, 127, 128, 255, 256, -2, -128)
_FAR = (4097, 65535, 65536, 65537, 1 << 24, (1 << 31) - 1, -(1 << 31))
_REALS = (0.0, -1.0, 1.0, 0.5, 1e-45, 1e-38, 1e-10, 1e-4, 300.0, 1e10, 3e38, math.inf, math.nan)
_KNOWN_KINDS = (*RULES, "RESHAPE", "SQUEEZE", "SHAPE", "IF", "WHILE", "VAR_HANDLE", "SVDF")
_COMMON_TYPES = (DataType.INT8, DataType.UINT8, DataType.INT16, DataType.INT32, DataType.FLOAT32)


def integer(rng: Random, old: int) -> int:
    """Return a 32-bit integer, near the old one or at some edge."""
    near = (old + 1, old - 1, old * 2, old // 2, -old)
    value = rng.choice(rng.choices((near, _EDGES, _FAR), (4, 4, 1))[0])
    return max(min(value, (1 << 31) - 1), -(1 << 31))


def edited(
    rng: Random, items: Sequence[_Item], change: Callable[[_Item], _Item], spare: _Item
) -> tuple[_Item, ...]:
    """Return the items with one changed, dropped, added or moved, or return none."""
    result, at = list(items), rng.randrange(len(items) or 1)
    way = rng.choice(["change"] * 6 + ["drop", "drop", "add", "add", "move", "clear"])
    if not items or way == "add":
        result.insert(at + rng.randrange(2), rng.choice([*items, spare]))
    elif way == "change":
        result[at] = change(result[at])
    elif way == "drop":
        del result[at]
    elif way == "move":
        result.insert(rng.randrange(len(items)), result.pop(at))
    return () if way == "clear" else tuple(result)


def mutated(rng: Random, model: Model) -> Model:
    for _ in range(rng.choice((1, 1, 1, 2, 2, 4))):
        number = rng.randrange(len(model.subgraphs))
        graph = model.subgraphs[number]
        if graph.tensors and graph.operators:
            graph = rng.choices(list(_WAYS), list(_WAYS.values()))[0](rng, graph)
        model = replace(model, subgraphs=_with(model.subgraphs, number, graph))
    return model


def _with(items: tuple[_Item, ...], at: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:at], item, *items[at + 1 :])


def _integers(rng: Random, values: Sequence[int]) -> tuple[int, ...]:
    return edited(rng, values, lambda old: integer(rng, old), 1)


def _refilled(tensor: Tensor) -> Tensor:
    """A constant keeps enough data for its shape and type, unless that would be a large file."""
    if not tensor.data or not 0 < tensor.size_bytes < 1 << 18:
        return tensor
    data = tensor.data * (tensor.size_bytes // len(tensor.data) + 1)
    return replace(tensor, data=data[: tensor.size_bytes])


def _on_a_tensor(change: Callable[[Random, Tensor], Tensor]) -> _Way:
    def way(rng: Random, graph: Subgraph) -> Subgraph:
        at = rng.randrange(len(graph.tensors))
        tensor = change(rng, graph.tensors[at])
        return replace(graph, tensors=_with(graph.tensors, at, tensor))

    return way


def _shape(rng: Random, tensor: Tensor) -> Tensor:
    if rng.random() < 0.1:
        return replace(tensor, shape_signature=edited(rng, tensor.shape, lambda _: -1, -1))
    return _refilled(replace(tensor, shape=_integers(rng, tensor.shape)))


def _any_type(rng: Random) -> DataType:
    return rng.choice(rng.choice((_COMMON_TYPES, tuple(DataType))))


def _type(rng: Random, tensor: Tensor) -> Tensor:
    return _refilled(replace(tensor, dtype=_any_type(rng)))


def _quantization(rng: Random, tensor: Tensor) -> Tensor:
    old = tensor.quantization or Quantization((), ())
    scales = edited(rng, old.scales, lambda _: rng.choice(_REALS), 0.5)
    choices = (
        *[replace(old, scales=scales)] * 3,
        replace(old, scales=(rng.choice(_REALS),) * len(old.scales)),
        replace(old, zero_points=_integers(rng, old.zero_points)),
        replace(old, zero_points=(rng.choice(_FAR) << 32,) * len(old.zero_points)),
        replace(old, axis=integer(rng, old.axis)),
        None,
    )
    return replace(tensor, quantization=rng.choice(choices))


def _role(rng: Random, tensor: Tensor) -> Tensor:
    choices = (
        replace(tensor, is_variable=not tensor.is_variable),
        _refilled(replace(tensor, data=None if tensor.data else rng.randbytes(8))),
        replace(tensor, name=rng.choice(("", "in", "a\nb\x1b[2J", "\udcff*/", "é" * 3000))),
    )
    return rng.choice(choices)


def _values(rng: Random, graph: Subgraph) -> Subgraph:
    """Change a constant's values, which may be axes, sizes or paddings."""
    constants = [at for at, tensor in enumerate(graph.tensors) if len(tensor.data or b"") >= 4]
    if not constants:
        return graph
    tensor = graph.tensors[at := rng.choice(constants)]
    data = tensor.data or b""
    words = np.frombuffer(data, "<i4", len(data) // 4).copy()
    place = rng.randrange(len(words))
    words[place if rng.random() < 0.8 else slice(None)] = integer(rng, int(words[place]))
    tensor = replace(tensor, data=words.tobytes() + data[words.nbytes :])
    return replace(graph, tensors=_with(graph.tensors, at, tensor))


def _throughout(rng: Random, graph: Subgraph) -> Subgraph:
    """One size or type changes in every tensor that has it, so that operands still agree."""
    like = rng.choice(graph.tensors)
    size, dtype = rng.choice(like.shape or (1,)), _any_type(rng)
    other, is_type = integer(rng, size), rng.random() < 0.3
    tensors = (
        replace(t, dtype=dtype if t.dtype is like.dtype else t.dtype)
        if is_type
        else replace(t, shape=tuple(other if n == size else n for n in t.shape))
        for t in graph.tensors
    )
    return replace(graph, tensors=tuple(map(_refilled, tensors)))


def _every_scale(rng: Random, graph: Subgraph) -> Subgraph:
    """One quantisation changes in every tensor that has it."""
    like = rng.choice(graph.tensors)
    other = _quantization(rng, like).quantization
    tensors = (
        replace(t, quantization=other) if t.quantization == like.quantization else t
        for t in graph.tensors
    )
    return replace(graph, tensors=tuple(tensors))


def _index(rng: Random, graph: Subgraph) -> int:
    count = len(graph.tensors)
    return rng.randrange(count) if rng.random() < 0.9 else integer(rng, count)


def _on_an_operator(change: Callable[[Random, Operator, Subgraph], Operator]) -> _Way:
    def way(rng: Random, graph: Subgraph) -> Subgraph:
        at = rng.randrange(len(graph.operators))
        op = change(rng, graph.operators[at], graph)
        return replace(graph, operators=_with(graph.operators, at, op))

    return way


def _operands(rng: Random, op: Operator, graph: Subgraph) -> Operator:
    name = rng.choice(("inputs", "inputs", "inputs", "outputs", "outputs", "intermediates"))
    index = None if name == "inputs" and rng.random() < 0.3 else _index(rng, graph)
    change: dict[str, Any] = {name: edited(rng, getattr(op, name), lambda _: index, index)}
    return replace(op, **change)


def _kind(rng: Random, op: Operator, graph: Subgraph) -> Operator:
    if rng.random() < 0.15:
        codes = ("ethos-u", "TFLite_Detection_PostProcess", "SignalRfft", "CIRCULAR_BUFFER", "")
        options = rng.randbytes(rng.randrange(12))
        return replace(op, kind="CUSTOM", custom_code=rng.choice(codes), custom_options=options)
    kind = schema.operator_name(rng.randrange(len(schema.OPERATOR_NAMES) + 9))
    if "stride_h" in op.options and rng.random() < 0.7:  # Few kinds may have those.
        op = replace(op, options={}, options_table=None)
    return replace(op, kind=rng.choice((kind, rng.choice(_KNOWN_KINDS))), custom_code=None)


def _options(rng: Random, op: Operator, graph: Subgraph) -> Operator:
    if not op.options or rng.random() < 0.15:
        tables = [name for slot in schema.OPTION_TABLES for code, name in slot.items() if code]
        return replace(op, options={}, options_table=rng.choice([None, rng.choice(tables)]))
    name, old = rng.choice(list(op.options.items()))
    value: object
    if isinstance(old, bool):
        value = not old
    elif isinstance(old, float):
        value = rng.choice(_REALS)
    elif isinstance(old, tuple):
        value = _integers(rng, old)
    elif isinstance(old, bytes):
        value = rng.randbytes(2)
    else:
        value = rng.randrange(8) if isinstance(old, str) else integer(rng, old)
        try:
            schema.write_options(flatbuffers.Builder(), op.options_table or "", {name: value})
        except TypeError:  # The field is narrower, or has no sign.
            value %= 8
    return replace(op, options={**op.options, name: value})


def _operators(rng: Random, graph: Subgraph) -> Subgraph:
    spare = Operator("RELU", (_index(rng, graph),), ())
    return replace(graph, operators=edited(rng, graph.operators, lambda _: spare, spare))


def _ends(rng: Random, graph: Subgraph) -> Subgraph:
    name, index = rng.choice(("inputs", "outputs")), _index(rng, graph)
    change: dict[str, Any] = {name: edited(rng, getattr(graph, name), lambda _: index, index)}
    return replace(graph, **change)


_Way = Callable[[Random, Subgraph], Subgraph]
_WAYS: dict[_Way, int] = {
    _on_a_tensor(_shape): 4,
    _on_a_tensor(_type): 2,
    _on_a_tensor(_quantization): 4,
    _on_a_tensor(_role): 2,
    _values: 3,
    _throughout: 3,
    _every_scale: 1,
    _on_an_operator(_operands): 4,
    _on_an_operator(_kind): 3,
    _on_an_operator(_options): 4,
    _operators: 1,
    _ends: 2,
}
