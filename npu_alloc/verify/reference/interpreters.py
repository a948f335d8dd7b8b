"""This module drives TFLite Micro and LiteRT in a child process. No other module imports them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend import Model, write_model
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor
from tflite_frontend.model.offline_plan import read_offline_plan

from ...support import child_process
from ...support.progress import Progress, no_progress

Arrays = Sequence[NDArray[Any]]
_Runs = Callable[[bytes, Sequence[Arrays], int, int], Iterator[Arrays]]

_SPARE_ARENA_BYTES = 16 << 20
_SCRATCH_FACTOR = 10  # The greediest kernel takes 8 bytes of scratch for each output.
# Allocating takes under 1% of this limit, but a kernel can loop for minutes on a malformed shape.
_ALLOCATION_SECONDS, _BYTES_A_SECOND = 2, 10_000

_keys = count()
_paused: dict[int, Iterator[Arrays]] = {}
"""The child keeps its latest interpreter here between two runs."""


def announced(runs: int, progress: Progress) -> Iterator[int]:
    """Yield the number of each run, once `progress` has been told of it."""
    for number in range(runs):
        progress(f"run {number + 1} of {runs}")
        yield number


@frozen
class Reference(ABC):
    name: str

    @abstractmethod
    def run(
        self, model: Model, runs: Sequence[Arrays], progress: Progress = no_progress
    ) -> list[Arrays]:
        """Return the outputs of each run, or raise `CallFailed`. State carries over."""


@frozen
class Interpreter(Reference):
    package: str
    _run: _Runs

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None

    def run(
        self, model: Model, runs: Sequence[Arrays], progress: Progress = no_progress
    ) -> list[Arrays]:
        sizes = (tensor.size_bytes for tensor in model.tensors_by_id() if not tensor.is_constant)
        highest_offset = max([0, *(read_offline_plan(model) or ())])
        arena = _SCRATCH_FACTOR * sum(sizes) + _SPARE_ARENA_BYTES + highest_offset
        outputs = len(model.subgraphs[0].outputs)
        return self.run_file(write_model(_with_valid_axes(model)), runs, outputs, arena, progress)

    def run_file(
        self,
        data: bytes,
        runs: Sequence[Arrays],
        outputs: int,
        arena: int,
        progress: Progress = no_progress,
    ) -> list[Arrays]:
        """Return the outputs of each run of exactly this file, in an arena of that size."""
        key, results = next(_keys), []
        for number in announced(len(runs), progress):
            is_last = number == len(runs) - 1
            result = child_process.call(_resume, key, is_last) if number else None
            if result is None:  # This is the first run, or another thread has used the child.
                arguments = data, runs, outputs, arena
                result = child_process.call(_start, key, is_last, number, self._run, *arguments)
            assert result is not None
            results.append(result)
        return results


def _start(key: int, is_last: bool, number: int, run: _Runs, *arguments: Any) -> Arrays | None:
    """Make an interpreter in the child, and return the outputs of the run of that number."""
    _paused.clear()
    _paused[key] = islice(run(*arguments), number, None)
    return _resume(key, is_last)


def _resume(key: int, is_last: bool) -> Arrays | None:
    """Return the outputs of an interpreter's next run, if the child still has it."""
    if key not in _paused:
        return None
    return next(_paused.pop(key) if is_last else _paused[key])


def _with_valid_axes(model: Model) -> Model:
    """Zero each bias's quantised axis. LiteRT refuses the weights' axis of older converters."""

    def mended(tensor: Tensor) -> Tensor:
        if tensor.quantization and tensor.quantization.axis and len(tensor.shape) == 1:
            return replace(tensor, quantization=replace(tensor.quantization, axis=0))
        return tensor

    graphs = (replace(g, tensors=tuple(map(mended, g.tensors))) for g in model.subgraphs)
    return replace(model, subgraphs=tuple(graphs))


def _run_tflite_micro(
    data: bytes, runs: Sequence[Arrays], outputs: int, arena: int
) -> Iterator[Arrays]:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena)
    for inputs in runs:
        for position, values in enumerate(inputs):
            interpreter.set_input(values, position)
        interpreter.invoke()
        yield [np.array(interpreter.get_output(n)) for n in range(outputs)]


def print_allocations(data: bytes, arena: int) -> None:
    """Have TFLite Micro allocate a file and write its account to descriptor 2. It may abort."""
    from tflite_micro.python.tflite_micro import runtime

    # The wheel parses the whole file in Python for this count, at each size that is tried.
    counter = getattr(runtime, "count_resource_variables", None)
    if counter and not hasattr(counter, "cache_info"):
        runtime.count_resource_variables = lru_cache(maxsize=1)(counter)
    with child_process.within(_ALLOCATION_SECONDS + len(data) / _BYTES_A_SECOND):
        runtime.Interpreter.from_bytes(data, arena_size=arena).print_allocations()


def _run_litert(data: bytes, runs: Sequence[Arrays], outputs: int, arena: int) -> Iterator[Arrays]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    reference = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=reference)
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    wanted = [details["index"] for details in interpreter.get_output_details()]
    for inputs in runs:
        for index, values in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in wanted]


TFLITE_MICRO = Interpreter("TFLite Micro", "tflite_micro", _run_tflite_micro)
LITERT = Interpreter("LiteRT", "ai_edge_litert", _run_litert)
INTERPRETERS = (TFLITE_MICRO, LITERT)
"""The interpreters are listed in order of preference."""
