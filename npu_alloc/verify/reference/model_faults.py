"""This module finds faults that keep an original model from serving as a reference.

TFLite Micro checks few shapes. Given a model that contradicts itself, its kernels run past their
tensors, and no two runs need agree. That is a fault of the model and not of our result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tflite_frontend.ir.simplify import find_state
from tflite_frontend.model.errors import ModelError
from tflite_frontend.model.graph import DataType, Model, Operator, Subgraph, Tensor, operator_name
from tflite_frontend.model.offline_plan import with_offline_plan
from tflite_frontend.model.operators import callees

from ...support.child_process import CallFailed
from ...support.sizes import round_up
from .interpreters import LITERT, TFLITE_MICRO
from .operand_types import type_contradictions
from .original import cannot_verify, has_numpy_type, random_inputs, run_on
from .preparation import Misread

_GUARD_BYTES = 256
_VARIABLE_INPUTS = {"READ_VARIABLE": 1, "ASSIGN_VARIABLE": 2}
_EXPORT_ADVICE = "Export the model again with fixed shapes; in Keras, give its input batch_size=1."


def check_interfaces(model: Model) -> None:
    """Check that no subgraph's input is a constant, and that each call matches its callees."""
    for number, graph in enumerate(model.subgraphs):
        for tensor in (graph.tensors[index] for index in graph.inputs):
            if tensor.is_constant:
                raise cannot_verify(f"the input {tensor.name!r} is a constant. {_EXPORT_ADVICE}")
        for position, op in enumerate(graph.operators):
            if not _call_fits(op, graph, [model.subgraphs[n] for n in callees(op)]):
                raise cannot_verify(
                    f"{operator_name(graph, number, position)} and its subgraphs do not take and "
                    f"give the same tensors. {_EXPORT_ADVICE}"
                )


def check_simulable(model: Model) -> None:
    """Check the variable and control-flow operators, which the simulator runs with no kernel."""
    advice = "Export the model again, or compare it on a device."
    for number, graph in enumerate(model.subgraphs):
        for position, fault in _operand_faults(graph):
            raise cannot_verify(f"{operator_name(graph, number, position)} {fault}. {advice}")


def check_consistent(model: Model) -> None:
    """Raise `InputError` if a fault of the model itself explains a mismatch. LiteRT works out
    the shapes that loading could not, but its failure to run a model shows nothing."""
    for cause in type_contradictions(model):
        raise cannot_verify(f"{cause}. Export the model again.")
    if LITERT.is_installed:
        try:
            with suppress(CallFailed, ModelError):
                run_on(LITERT, model, random_inputs(model.subgraphs[0], runs=1, seed=0))
        except Misread as error:
            cause = f"its shapes contradict each other: {LITERT.name} {error}"
            raise cannot_verify(f"{cause}. {_EXPORT_ADVICE}") from None
    if TFLITE_MICRO.is_installed:
        with suppress(CallFailed, ModelError):
            _check_repeatable(model)


def _check_repeatable(model: Model) -> None:
    """Check that results do not depend on the arena's noise, even with every tensor apart."""
    main, offsets, size = model.subgraphs[0], [], _GUARD_BYTES
    for tensor in model.tensors_by_id():
        is_planned = not (tensor.is_constant or tensor.is_variable) and tensor.size_bytes
        offsets.append(size if is_planned else -1)
        size += round_up(tensor.size_bytes + _GUARD_BYTES, 16) if is_planned else 0
    # The noise is one more input, which spans the arena and is set first.
    made = {index: at for at, op in enumerate(main.operators) for index in op.outputs}
    kept = tuple(index for index in made if has_numpy_type(main.tensors[index]))
    tensors = (*main.tensors, Tensor("noise", (size,), DataType.INT8))
    graph = replace(main, tensors=tensors, inputs=(len(main.tensors), *main.inputs), outputs=kept)
    offsets.insert(len(main.tensors), 0)
    noisy = replace(model, subgraphs=(graph, *model.subgraphs[1:]), signatures=())
    generator, runs = np.random.default_rng(0), random_inputs(main, runs=3, seed=0)
    mask = np.ones(size, np.int8)  # State starts at zero, as it does in the comparison.
    for index in find_state(main):
        if offsets[index] >= 0:
            mask[offsets[index] :][: main.tensors[index].size_bytes] = 0
    first, second = (
        TFLITE_MICRO.run(
            with_offline_plan(noisy, offsets),
            [[np.frombuffer(generator.bytes(size), np.int8) * mask, *inputs] for inputs in runs],
        )
        for _ in range(2)
    )
    for results in zip(first, second, strict=True):
        for index, one, other in zip(kept, *results, strict=True):
            if one.tobytes() != other.tobytes() and not main.operators[made[index]].custom_code:
                raise cannot_verify(
                    f"in the original {operator_name(main, 0, made[index])} gives values that "
                    "depend on bytes outside its inputs. Export the model again."
                )


def _operand_faults(graph: Subgraph) -> Iterator[tuple[int, str]]:
    written = set(graph.inputs).union(*(op.outputs for op in graph.operators))
    handles = {index for index in written if graph.tensors[index].dtype is DataType.RESOURCE}
    for position, op in enumerate(graph.operators):
        values = op.present_inputs + op.outputs
        if op.kind == "VAR_HANDLE":
            if op.present_inputs or len(values) != 1 or values[0] not in handles:
                yield position, "has other operands than one handle"
        elif op.kind in _VARIABLE_INPUTS:
            counts = len(op.present_inputs), len(values)
            if counts != (_VARIABLE_INPUTS[op.kind], 2) or values[0] not in handles:
                yield position, "lacks a value, or a handle"
            values = values[1:]
        else:
            values = tuple(index for index in values if index not in handles)
        for index in values if op.kind in ("IF", "WHILE", *_VARIABLE_INPUTS) else ():
            if not has_numpy_type(tensor := graph.tensors[index]):
                yield position, f"hands on {tensor.name!r}, whose type is {tensor.dtype}"


def _call_fits(op: Operator, graph: Subgraph, called: Sequence[Subgraph]) -> bool:
    """Say whether a control-flow operator and its subgraphs agree on their tensors' sizes."""
    taken, given = _sizes(graph, op.present_inputs), _sizes(graph, op.outputs)
    ends = [(_sizes(callee, callee.inputs), _sizes(callee, callee.outputs)) for callee in called]
    match op.kind:
        case "IF":
            return taken[:1] == [1] and ends == [(taken[1:], given)] * 2
        case "WHILE":
            return taken == given and ends == [(taken, [1]), (taken, taken)]
        case "CALL_ONCE":
            return ends == [([], [])]
    return True


def _sizes(graph: Subgraph, indices: Sequence[int]) -> list[int]:
    return [graph.tensors[index].size_bytes for index in indices]
