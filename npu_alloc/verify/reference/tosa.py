"""This module runs a TOSA graph on the specification's reference model, in the child process.

It is given the user's own file, with nothing changed but a longer list of outputs. So it checks our
reading and our simplifying of the graph too.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model
from tflite_frontend.tosa.exposing import output_names, with_outputs

from ...support import child_process
from ...support.errors import InputError, how_to_install
from ...support.progress import Progress, no_progress
from .interpreters import Arrays, Reference, announced
from .original import Expected, cannot_verify


@frozen
class _TosaReference(Reference):
    def run(
        self, model: Model, runs: Sequence[Arrays], progress: Progress = no_progress
    ) -> list[Arrays]:
        main = model.subgraphs[0]
        return [[made[index] for index in main.outputs] for made in _tensors(model, runs, progress)]


TOSA_REFERENCE = _TosaReference("the TOSA reference model")


def require_tosa_reference() -> None:
    if not find_spec("tosa_reference_model"):
        raise InputError(
            "verifying a TOSA graph needs the reference model in tosa-tools, which is not "
            f"installed. {how_to_install('tosa')}"
        )


def run_tosa(model: Model, inputs: list[Arrays], progress: Progress = no_progress) -> Expected:
    require_tosa_reference()
    try:
        return Expected(TOSA_REFERENCE, inputs, _tensors(model, inputs, progress), {})
    except child_process.CallFailed as error:
        raise cannot_verify(
            f"on random inputs {TOSA_REFERENCE.name} gives no result ({error}). If values can "
            "leave the ranges that TOSA allows, compare the outputs for real inputs on a device."
        ) from None


def _tensors(
    model: Model, runs: Sequence[Arrays], progress: Progress
) -> list[dict[int, NDArray[Any]]]:
    """Return each run's outputs, and the other results that the file has a name for."""
    main = model.subgraphs[0]
    made = (op.outputs[0] for op in main.operators)
    names = {n: main.tensors[n].name for n in made if main.tensors[n].file_view}
    names.update(zip(main.outputs, output_names(model.file), strict=True))
    listed = list(dict.fromkeys(names.values()))
    data, results = with_outputs(model.file, listed), []
    for number in announced(len(runs), progress):
        outputs = child_process.call(_run_file, data, runs[number])
        by_name, values = dict(zip(listed, outputs, strict=True)), {}
        for index, name in names.items():
            tensor = main.tensors[index]
            flat = np.frombuffer(by_name[name], tensor.dtype.numpy)
            if view := tensor.file_view:
                flat = flat.reshape(view.shape).transpose(view.order)
            values[index] = flat.reshape(tensor.shape)
        results.append(values)
    return results


def _run_file(data: bytes, inputs: Arrays) -> list[bytes]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Newer releases would rather have another name imported.
        import tosa_reference_model as reference

    outputs, status = reference.run(data, [np.ascontiguousarray(one) for one in inputs])
    if status != reference.GraphStatus.TOSA_VALID:
        raise ValueError(f"its status is {status.name}")
    return [output.tobytes() for output in outputs]
