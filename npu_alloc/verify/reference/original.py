"""This module runs an original model on the reference kernels, and keeps all its tensors."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Model, Subgraph, Tensor
from tflite_frontend.model.offline_plan import without_offline_plan

from ...support.child_process import CallFailed
from ...support.errors import InputError, how_to_install
from ...support.progress import Progress, no_progress
from .bounds import allowed_error
from .interpreters import INTERPRETERS, Arrays, Interpreter, Reference
from .mixed import BOTH, interpreter_for
from .preparation import Misread, OpKey, restate_subgraph

_FLOAT_SPREADS = (1.0, 0.25, 64.0)  # These suit normalised, quiet and raw-pixel inputs.
_SMALL_INTEGERS = 4  # A 32-bit input is likely to be an index or a count.
_NOT_IN_NUMPY = (DataType.BFLOAT16, DataType.FLOAT8_E4M3FN, DataType.FLOAT8_E5M2)


@frozen
class Expected:
    """An `Expected` holds what a reference interpreter computed from the inputs of each run."""

    interpreter: Reference
    inputs: list[Arrays]
    tensors: list[dict[int, NDArray[Any]]]
    """Each run has the values of the main subgraph's tensors, by index."""
    bounds: Mapping[OpKey, int]
    """These NPU operators may differ from the reference, each by so many quantisation steps."""


def cannot_verify(reason: str) -> InputError:
    return InputError(f"it cannot be verified, because {reason}")


def installed_interpreters() -> list[Interpreter]:
    installed = [interpreter for interpreter in INTERPRETERS if interpreter.is_installed]
    if not installed:
        raise InputError(
            "verifying a model needs TFLite Micro or LiteRT, and neither is installed. "
            + how_to_install("verify")
        )
    return installed


def run_original(
    model: Model,
    inputs: list[Arrays],
    on_npu: Collection[OpKey],
    floating: Collection[OpKey] = (),
    progress: Progress = no_progress,
) -> Expected:
    """Run a model on the first interpreter that can, or on both, or raise `InputError`. The
    `floating` operators give their true values in place of their integer kernels'."""
    failures, installed = [], installed_interpreters()
    references: list[Reference] = [*installed, BOTH] if len(installed) > 1 else [*installed]
    for interpreter in references:
        try:
            tensors = run_on(interpreter, model, inputs, on_npu, floating, progress)
        except CallFailed as error:
            failures.append(f"{interpreter.name} says: {error}")
        except Misread as error:
            failures.append(f"{interpreter.name} {error}")
        else:
            bounds = {}
            for number, at in on_npu:
                graph, is_floating = model.subgraphs[number], (number, at) in floating
                op = graph.operators[at]
                runner = interpreter_for(op, graph, interpreter)
                if steps := allowed_error(op, graph, runner, is_floating):
                    bounds[number, at] = steps
            return Expected(interpreter, inputs, tensors, bounds)
    missing = [item.name for item in INTERPRETERS if not item.is_installed]
    advice = f"Install {missing[0]}, or export" if missing else "Export"
    raise cannot_verify(
        f"no reference runs the original ({'; '.join(failures[: len(installed)])}). "
        f"{advice} the model with operators and types that TFLite Micro has kernels for."
    )


def random_inputs(
    main: Subgraph, runs: int, seed: int, given: Mapping[int, Arrays] | None = None
) -> list[Arrays]:
    """Return the inputs of each run. They are random unless `given` has them, by tensor."""
    generator = np.random.default_rng(seed)
    for tensor in (main.tensors[index] for index in main.inputs + main.outputs):
        if not has_numpy_type(tensor):
            raise cannot_verify(
                f"tensor {tensor.name!r} is {tensor.dtype}. "
                "Export the model with plain numbers as its inputs and outputs."
            )

    def value(index: int, run: int) -> NDArray[Any]:
        if given and index in given:
            return given[index][run].reshape(main.tensors[index].shape)
        return _random(main.tensors[index], generator, run)

    return [[value(index, run) for index in main.inputs] for run in range(runs)]


def run_on(
    interpreter: Reference,
    model: Model,
    inputs: list[Arrays],
    on_npu: Collection[OpKey] = (),
    floating: Collection[OpKey] = (),
    progress: Progress = no_progress,
) -> list[dict[int, NDArray[Any]]]:
    """Run a model on one interpreter, and return each run's main-subgraph tensors by index."""
    main = model.subgraphs[0]
    made = [index for op in main.operators for index in op.outputs]
    between = [i for i in made if has_numpy_type(main.tensors[i]) and main.tensors[i].elements]
    kept = tuple(dict.fromkeys([*main.outputs, *between]))
    restated = [
        restate_subgraph(graph, number, on_npu, floating, interpreter)
        for number, graph in enumerate(model.subgraphs)
    ]
    graphs = [graph for graph, _ in restated]
    graphs[0] = replace(graphs[0], outputs=kept)
    exposed = replace(without_offline_plan(model), subgraphs=tuple(graphs), signatures=())
    try:
        results = interpreter.run(exposed, inputs, progress)
    except CallFailed as error:
        raise CallFailed(_with_original_names(str(error), restated)) from None
    runs = [dict(zip(kept, result, strict=True)) for result in results]
    for index, values in (pair for run in runs for pair in run.items()):
        if values.size != (tensor := graphs[0].tensors[index]).elements:
            raise Misread(
                f"gives tensor {tensor.name!r} the shape {list(values.shape)}, "
                f"where the file has {list(tensor.shape)}"
            )
    return runs


def _with_original_names(message: str, restated: Sequence[tuple[Subgraph, Sequence[str]]]) -> str:
    """Replace the restated model's node numbers in a message by the user's operator names."""

    def named(match: re.Match[str]) -> str:
        at, kind = int(match["at"]), match["kind"]
        names = (n[at] for g, n in restated if at < len(n) and g.operators[at].kind == kind)
        return f". {next(names, kind)}"

    return re.sub(r"\.? ?Node number (?P<at>\d+) \((?P<kind>\w+)\)", named, message)


def has_numpy_type(tensor: Tensor) -> bool:
    return tensor.dtype.bits >= 8 and tensor.dtype not in _NOT_IN_NUMPY


def _random(tensor: Tensor, generator: np.random.Generator, run: int) -> NDArray[Any]:
    dtype = tensor.dtype.numpy
    values: Any
    if dtype.kind in "fc":
        values = generator.normal(0, _FLOAT_SPREADS[run % len(_FLOAT_SPREADS)], tensor.shape)
    elif dtype.kind == "b":
        values = generator.integers(0, 2, tensor.shape) if run > 1 else np.full(tensor.shape, run)
    elif dtype.itemsize > 2:
        values = generator.integers(0, _SMALL_INTEGERS, tensor.shape)
    else:
        values = _random_ints(tensor, generator, run)
    return np.asarray(values).astype(dtype)


def _random_ints(tensor: Tensor, generator: np.random.Generator, run: int) -> NDArray[np.int64]:
    """Return random 8-bit or 16-bit values. Successive runs spread them evenly, crowd them round
    the zero point, and put half of them at the type's limits."""
    limits, shape = np.iinfo(tensor.dtype.numpy), tensor.shape
    even = generator.integers(limits.min, limits.max + 1, shape)
    if run % 3 == 1:
        zero = min(max(tensor.zero_point, limits.min), limits.max)
        return np.asarray(zero + ((even - zero) >> generator.integers(0, limits.bits, shape)))
    if run % 3 == 2:
        ends = generator.choice([limits.min, limits.max], shape)
        return np.where(generator.integers(0, 2, shape), ends, even)
    return np.asarray(even)
