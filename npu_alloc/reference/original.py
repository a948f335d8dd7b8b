"""Runs an original model on the reference kernels, and keeps the tensors between its operators."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.graph import Model, Subgraph, Tensor
from tflite_frontend.offline_plan import without_offline_plan

from ..errors import InputError
from ..extras import how_to_install
from ..sandbox import CallFailed
from .interpreters import INTERPRETERS, Arrays, Interpreter
from .preparation import Misread, prepared

_FLOAT_SPREADS = (1.0, 0.25, 64.0)  # For inputs that are normalised, quiet, or raw pixels.
_SMALL_INTEGERS = 4  # A 32-bit input is likely to be an index or a count.


@dataclass(frozen=True, slots=True)
class Expected:
    interpreter: Interpreter
    inputs: list[Arrays]
    tensors: list[dict[int, NDArray[Any]]]
    """For each run, by index in the main subgraph."""


def installed_interpreters() -> list[Interpreter]:
    found = [interpreter for interpreter in INTERPRETERS if interpreter.is_installed]
    if not found:
        raise InputError(
            "verifying a model needs TFLite Micro or LiteRT, and neither is installed. "
            + how_to_install("verify")
        )
    return found


def run_original(
    model: Model,
    on_npu: Collection[tuple[int, int]],
    runs: int,
    seed: int,
    given: Mapping[int, Arrays] | None = None,
) -> Expected:
    """`on_npu` are operators, by subgraph and position. Inputs are random, but for those whose
    values in each run are `given`. Raises `InputError` if nothing can run it."""
    inputs = random_inputs(model.subgraphs[0], runs, seed, given)
    failures = []
    for interpreter in installed_interpreters():
        try:
            return Expected(interpreter, inputs, run_on(interpreter, model, on_npu, inputs))
        except CallFailed as error:
            failures.append(f"{interpreter.name} says: {error}")
        except Misread as error:
            failures.append(f"{interpreter.name} {error}")
    missing = [item.name for item in INTERPRETERS if not item.is_installed]
    advice = f"Install {missing[0]}, or leave" if missing else "Leave"
    raise InputError(
        f"it cannot be verified, because no reference runs the original ({'; '.join(failures)}). "
        f"{advice} out --verify."
    )


def random_inputs(
    main: Subgraph, runs: int, seed: int, given: Mapping[int, Arrays] | None = None
) -> list[Arrays]:
    generator = np.random.default_rng(seed)
    for tensor in (main.tensors[index] for index in main.inputs + main.outputs):
        if not _is_plain(tensor):
            raise InputError(
                f"it cannot be verified, because tensor {tensor.name!r} is {tensor.dtype}. "
                "Leave out --verify."
            )
    return [
        [
            given[index][run].reshape(main.tensors[index].shape)
            if given and index in given
            else _random(main.tensors[index], generator, run)
            for index in main.inputs
        ]
        for run in range(runs)
    ]


def run_on(
    interpreter: Interpreter,
    model: Model,
    on_npu: Collection[tuple[int, int]],
    inputs: list[Arrays],
) -> list[dict[int, NDArray[Any]]]:
    main = model.subgraphs[0]
    made = [index for op in main.operators for index in op.outputs]
    between = [i for i in made if _is_plain(main.tensors[i]) and main.tensors[i].elements]
    kept = tuple(dict.fromkeys([*main.outputs, *between]))
    graphs = [
        prepared(graph, {position for n, position in on_npu if n == number}, interpreter)
        for number, graph in enumerate(model.subgraphs)
    ]
    graphs[0] = replace(graphs[0], outputs=kept)
    opened = replace(without_offline_plan(model), subgraphs=tuple(graphs), signatures=())
    runs = [dict(zip(kept, result, strict=True)) for result in interpreter.run(opened, inputs)]
    for index, values in (pair for run in runs for pair in run.items()):
        if values.size != (tensor := graphs[0].tensors[index]).elements:
            raise Misread(
                f"gives tensor {tensor.name!r} the shape {list(values.shape)}, "
                f"where the file has {list(tensor.shape)}"
            )
    return runs


def _is_plain(tensor: Tensor) -> bool:
    """Whether NumPy has its type."""
    return tensor.dtype.bits >= 8 and not str(tensor.dtype).startswith(("bfloat", "float8"))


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
        values = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, tensor.shape)
    return np.asarray(values).astype(dtype)
