"""This module runs a model that needs kernels from both interpreters.

Only LiteRT has GELU, for example, and only TFLite Micro has an int16 SQUARED_DIFFERENCE. Each
series of operators that TFLite Micro has kernels for is run on it as a model of its own, and each
of the others on LiteRT.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from tflite_frontend.model.graph import Model, Operator, Subgraph, subgraph_of

from ...support.child_process import CallFailed
from ...support.progress import Progress, no_progress
from ...target.tflm.kernels import missing_kernel
from .interpreters import LITERT, TFLITE_MICRO, Arrays, Interpreter, Reference


def interpreter_for(op: Operator, graph: Subgraph, reference: Reference) -> Interpreter:
    """Return the interpreter whose kernel runs an operator."""
    if isinstance(reference, Interpreter):
        return reference
    return LITERT if missing_kernel(op, graph) else TFLITE_MICRO


class _Both(Reference):
    def run(
        self, model: Model, runs: Sequence[Arrays], progress: Progress = no_progress
    ) -> list[Arrays]:
        main, *others = model.subgraphs
        if others or any(op.kind == "VAR_HANDLE" for op in main.operators):
            raise CallFailed("subgraphs and resource variables cannot pass between the two")
        values = [dict(zip(main.inputs, run, strict=True)) for run in runs]
        for interpreter, series in groupby(
            main.operators, lambda op: interpreter_for(op, main, self)
        ):
            operators = list(series)
            made = [index for op in operators for index in op.outputs]
            read = dict.fromkeys(index for op in operators for index in op.present_inputs)
            taken = [index for index in read if index in values[0]]
            part = subgraph_of(operators, main.tensors, taken, made)
            inputs = [[run[i] for i in taken] for run in values]
            results = interpreter.run(Model((part,)), inputs, progress)
            for run, arrays in zip(values, results, strict=True):
                run.update(
                    (i, a.reshape(main.tensors[i].shape)) for i, a in zip(made, arrays, strict=True)
                )
        if not values[0].keys() >= set(main.outputs):
            raise CallFailed("an output is made by no operator")
        return [[run[index] for index in main.outputs] for run in values]


BOTH = _Both("TFLite Micro and LiteRT")
