"""This module keeps resource variables in the arena, as state that the NPU reads and writes.

TFLite Micro clears state when it allocates the tensors, where a model's CALL_ONCE would set first
values. So each variable is stored in a form in which its first value is all clear: int8 state is
cleared to its zero point, and any other first value is taken off and put on again at each access.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.simplify import find_state, find_variables, readers_of
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Model, Operator, Quantization, Subgraph, Tensor
from tflite_frontend.model.operators import callees

from ..target.families.family import Feature
from .arithmetic import FEATURE_TYPES, Affine, Unsupported, require
from .context import Context
from .copying import copy
from .elementwise import emit_binary
from .operand import Operand

VARIABLE_KINDS = "ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"
_TYPES = *FEATURE_TYPES, DataType.INT32, DataType.BOOL


@frozen
class HeldVariable:
    tensor: int
    """This is the id of its state."""
    bias: NDArray[Any]
    """Its value differs from its state by this."""


@frozen
class HeldVariables:
    accesses: dict[int, HeldVariable]
    """The main subgraph's operators at these positions read or write those variables."""
    spare: frozenset[tuple[int, int]] = frozenset()
    """These operators, by subgraph and position, are left with nothing to do."""
    refusal: str = "only a .tflite file for an Ethos-U85 holds variables in its arena"
    """If none is held, this is the reason."""


def hold_variables(
    model: Model, tensors: list[Tensor], features: Collection[Feature], ignored: Collection[str]
) -> HeldVariables:
    """Add state to `tensors` for all of a model's resource variables, or else for none."""
    if Feature.VARIABLES not in features:
        return HeldVariables({})
    try:
        require(
            set(VARIABLE_KINDS).isdisjoint(ignored),
            "--ignore-ops names another operator on variables",
        )
        return _held(model, tensors)
    except Unsupported as reason:
        return HeldVariables({}, refusal=str(reason))


def _held(model: Model, tensors: list[Tensor]) -> HeldVariables:
    main = model.subgraphs[0]
    calls = [at for at, op in enumerate(main.operators) if op.kind == "CALL_ONCE"]
    starts = [number for at in calls for number in callees(main.operators[at])]
    values, names = defaultdict[str, list[Tensor]](list), find_variables(main)
    require(
        names and _is_plain(model, calls, starts),
        "the NPU holds variables only if the main subgraph alone uses them, after at most one "
        "CALL_ONCE that assigns nothing but constants",
    )
    first = {name: value for n in starts for _, name, value in _accesses(model.subgraphs[n])}
    for _, name, value in _accesses(main):
        values[name].append(value)
    for name, seen in values.items():
        forms = {(one.dtype, one.elements) for one in (*seen, first.get(name, seen[0]))}
        label = f"the variable of {seen[0].name!r}"
        require(len(forms) == 1 and seen[0].elements, f"{label} is empty, or changes its form")
        require(seen[0].dtype in _TYPES, f"{label} is {seen[0].dtype}")
        is_clear = name in first or len({one.zero_point for one in seen}) == 1
        require(is_clear, f"{label} has no first value, and several zero points")
    held = {name: _add_state(tensors, seen[0], first.get(name)) for name, seen in values.items()}
    accesses = {at: held[name] for at, name, _ in _accesses(main)}
    spare = {(0, at) for at in (*calls, *names) if at not in accesses}
    spare |= {(n, at) for n in starts for at in range(len(model.subgraphs[n].operators))}
    return HeldVariables(accesses, frozenset(spare))


def _is_plain(model: Model, calls: list[int], starts: list[int]) -> bool:
    """Return whether the variables are used only in the way that `hold_variables` can follow."""
    called = [n for graph in model.subgraphs for op in graph.operators for n in callees(op)]
    is_early = all(at < min(_positions(model.subgraphs[0]), default=at + 1) for at in calls)
    if len(calls) > 1 or not is_early or any(not n or called.count(n) > 1 for n in starts):
        return False
    for number, graph in enumerate(model.subgraphs):
        names, readers = find_variables(graph), readers_of(graph)
        if number and number not in starts:
            if any(op.kind in VARIABLE_KINDS for op in graph.operators):
                return False
            continue
        handles = {t for op in graph.operators if op.kind == "VAR_HANDLE" for t in op.outputs}
        users = {at for at, op in enumerate(graph.operators) if op.kind in VARIABLE_KINDS} - {
            *calls
        }
        users.update(at for handle in handles for at in readers[handle])
        if users - names.keys() or handles & set(graph.outputs):
            return False
        indices = {_value_of(graph.operators[at]) for at in _positions(graph)}
        if None in indices or indices & find_state(graph):
            return False
        if any(value.is_sparse for _, _, value in _accesses(graph)):
            return False
        is_constant = all(value.is_constant for _, _, value in _accesses(graph))
        if number and not (is_constant and len(names) == len(graph.operators)):
            return False
    return True


def _positions(graph: Subgraph) -> list[int]:
    return [at for at in find_variables(graph) if graph.operators[at].kind != "VAR_HANDLE"]


def _value_of(op: Operator) -> int | None:
    operands = op.outputs if op.kind == "READ_VARIABLE" else op.inputs[1:]
    return operands[0] if len(operands) == 1 and len(op.inputs + op.outputs) == 2 else None


def _accesses(graph: Subgraph) -> Iterator[tuple[int, str, Tensor]]:
    """Yield the position of each read or write, with the variable's name and the value."""
    for at, name in find_variables(graph).items():
        op = graph.operators[at]
        if op.kind != "VAR_HANDLE" and (index := _value_of(op)) is not None:
            yield at, name, graph.tensors[index]


def _add_state(tensors: list[Tensor], value: Tensor, first: Tensor | None) -> HeldVariable:
    """With no first value, TFLite Micro sets each byte of a variable to its zero point."""
    unset = bytes([value.zero_point % 256]) * value.size_bytes
    bias = (first or replace(value, data=unset)).values().reshape(value.shape)
    state = Tensor(f"{value.name}/variable", value.shape, value.dtype, is_variable=True)
    if bias.min() == bias.max():
        bias = np.asarray(bias.min())
        if value.dtype is DataType.INT8:
            state = replace(state, quantization=Quantization((1.0,), (int(bias),)))
            bias = np.zeros_like(bias)
    tensors.append(state)
    return HeldVariable(len(tensors) - 1, bias)


def lower_access(context: Context, variable: HeldVariable) -> None:
    """Lower READ_VARIABLE or ASSIGN_VARIABLE."""
    is_read, record = context.operator.kind == "READ_VARIABLE", context.tensor(variable.tensor)
    state = Operand.whole(variable.tensor, record.dtype, Affine(), record.shape)
    value = context.output(0, False, _TYPES) if is_read else context.input(1, False, _TYPES)
    ends = state, value.reshape(*record.shape)
    source, result = ends if is_read else ends[::-1]
    if not variable.bias.any():
        copy(context, source, result)
        return
    bias = context.constant("first_value", variable.bias, record.dtype)
    if record.dtype is DataType.UINT8:  # With no clamp, a sum wraps round.
        emit_binary(context, "ADD" if is_read else "SUB", source, bias, result, clamp=None)
    else:
        emit_binary(context, "XOR", source, bias, result)
