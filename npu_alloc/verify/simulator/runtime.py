"""This module runs a compiled model's operators in turn, in one arena, as TFLite Micro would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.glue import BUFFERS, Band, actions_of, buffer_numbers, row_bytes_of
from tflite_frontend.model.graph import BANDS, DataType, Model, Operator, Subgraph, renumbered
from tflite_frontend.model.offline_plan import with_offline_plan

from ...support.errors import VerificationError
from .arena import Key, takes_scratch
from .board import Board, BoardRange
from .camera import Camera
from .memory import TouchedBytes
from .npu import Npu, StreamFault, WeightCache

Array = NDArray[Any]
CpuKernels = Callable[[Model, Sequence[Sequence[Array]]], Sequence[Sequence[Array]]]
"""This callback runs a model of one operator on each set of inputs, and returns the outputs."""

_REGIONS = 8
_NPU_OPTIONS = b"\x01\x04\x01"


class Observer:
    """An `Observer` sees each result before it is stored. Keys are the compiled model's."""

    def kernel(self, operator: Key, number: int, values: Array) -> Array:
        """Observe the output of an NPU kernel, and return the values to store."""
        return values

    def operand(self, operator: Key, position: int, values: Array) -> None:
        """Observe an input of a CPU kernel, as the arena holds it."""

    def result(self, operator: Key, position: int, values: Array) -> Array:
        """Observe an output of a CPU operator, and return the values to store."""
        return values

    def iteration(self) -> None:
        """Observe that a loop is about to run its body once more."""

    def name(self, operator: Key, kernel: int) -> str:
        return f"operator {operator[1]} of subgraph {operator[0]}"


class Simulator:
    def __init__(self, model: Model, cpu: CpuKernels, board: Board | None = None) -> None:
        self._model = model
        self._cpu = cpu
        self._board = board or Board([model])
        self._arena, self._memory = self._board.arenas[id(model)], self._board.memory
        self._spared: Sequence[BoardRange] = ()
        self._frame = b""
        self._weights: WeightCache = {}
        self._npus: dict[tuple[Key, int], Npu] = {}  # An operator may have several streams.
        self._observer = Observer()
        self._called_once: set[int] = set()
        self._handles: dict[Key, bytes] = {}  # A handle's value is its variable's name.
        self._resources: dict[bytes, Array] = {}
        self._history: dict[Key, list[list[Array]]] = {}
        self._state = set(self._arena.state_tensors())
        for (number, index), place in self._arena.places.items():
            tensor = model.subgraphs[number].tensors[index]
            if tensor.is_constant and place.size:
                values = np.frombuffer(tensor.data or b"", np.uint8, place.size)
                self._memory.load(TouchedBytes(place, 0, place.size), values)
            elif (number, index) in self._state:
                zero = tensor.zero_point if tensor.dtype is DataType.INT8 else 0
                self._set((number, index), np.full(tensor.shape, zero, tensor.dtype.numpy))

    @property
    def touched(self) -> tuple[int, int]:
        """Return how far the runs have reached into the arena, and into any fast scratch."""
        head, fast = map(self._memory.highest_touched, (self._arena.head, self._arena.fast))
        return head, fast

    def invoke(
        self,
        inputs: Sequence[Array | None],
        observer: Observer | None = None,
        spared: Sequence[BoardRange] = (),
        frame: Array | None = None,
    ) -> list[Array]:
        """Run the model once. An input that is None lies in its place already. The application is
        taken to have overwritten every byte but the state and the `spared` ranges. A streamed
        input is none of the file's `inputs`, and comes from `frame`."""
        self._frame = b"" if frame is None else frame.tobytes()
        for buffer in self._arena.external():
            self._memory.fill_with_noise(TouchedBytes(buffer, 0, buffer.size))
        self._observer, self._spared = observer or Observer(), spared
        pairs = zip(self._model.subgraphs[0].inputs, inputs, strict=True)
        kept = [*self._state, *((0, index) for index, values in pairs if values is None)]
        kept_ranges = (BoardRange(False, *extent) for extent in self._arena.extents(kept))
        self._board.fill_with_noise(False, [*spared, *kept_ranges])
        results = self._call(0, inputs)
        self._check_external(inputs)
        return results

    def _check_external(self, inputs: Sequence[Array | None]) -> None:
        """Check that the run left the inputs in the application's own buffers as they were."""
        main, numbers = self._model.subgraphs[0], buffer_numbers(self._model)
        for index, values in zip(main.inputs, inputs, strict=True):
            is_external = index in numbers and values is not None
            if is_external and self._get((0, index)).tobytes() != np.asarray(values).tobytes():
                raise VerificationError("external", f"the run changes {main.tensors[index].name!r}")

    def _call(self, number: int, inputs: Sequence[Array | None]) -> list[Array]:
        graph = self._model.subgraphs[number]
        for index, values in zip(graph.inputs, inputs, strict=True):
            if values is not None:
                self._set((number, index), values)
        for position, op in enumerate(graph.operators):
            if self._arena.is_idle(number, op) or op.custom_code == BUFFERS:
                continue
            if takes_scratch(op):
                for place in self._arena.free_during((number, position)):
                    self._memory.fill_with_noise(place)
            if op.runs_streams:
                self._run_stream((number, position), op)
                continue
            for index, values in self._run_on_cpu((number, position), op):
                if index in op.outputs:
                    output = op.outputs.index(index)
                    values = self._observer.result((number, position), output, values)
                self._set((number, index), values)
        return self._get_all(number, graph.outputs)

    def _run_stream(self, operator: Key, op: Operator) -> None:
        number, has_bands = operator[0], op.custom_code == BANDS
        _, *operands = op.present_inputs + op.outputs
        regions = [self._arena.places[number, index] for index in operands[:_REGIONS]]
        if not (has_bands or op.custom_options == _NPU_OPTIONS) or len(regions) < 3:
            raise VerificationError("container", "an ethos-u operator has wrong options or inputs")
        if any(region.start % 16 for region in regions):
            raise VerificationError("alignment", "an ethos-u operator has an unaligned tensor")
        if operands[1] != operands[2]:
            regions[2] = self._arena.fast.part("the fast scratch", 0, regions[2].size)
            self._board.fill_with_noise(True, self._spared)  # The driver may lend these bytes out.
        camera, kernels = Camera(self._frame, row_bytes_of(op), self._memory, regions[1]), 0
        try:
            for at, action in enumerate(actions_of(op, self._model.subgraphs[number])):
                if isinstance(action, Band):
                    camera.fill(action)
                    continue
                if not (npu := self._npus.get((operator, at))):
                    npu = Npu(action, self._memory, regions, self._arena.shram, self._weights)
                    self._npus[operator, at] = npu
                kernels = npu.run(partial(self._observer.kernel, operator), kernels)
        except StreamFault as fault:
            name = self._observer.name(operator, fault.kernel)
            raise VerificationError(fault.check, f"{name}, {fault.evidence}") from None
        if has_bands:
            camera.check_done()

    def _run_on_cpu(self, operator: Key, op: Operator) -> list[tuple[int, Array]]:
        """Return each tensor that a CPU operator writes, with its values. Variable and control-flow
        operators need the rest of the model, so they are simulated here."""
        number, options, results = operator[0], op.options, []
        if op.kind == "VAR_HANDLE":
            name = options.get("container") or b"", options.get("shared_name")
            self._handles[number, op.outputs[0]] = repr(name).encode()
        elif op.kind == "ASSIGN_VARIABLE":
            handle, source = op.present_inputs
            self._resources[self._handles[number, handle]] = self._get((number, source))
        elif op.kind == "READ_VARIABLE":
            tensor = self._model.subgraphs[number].tensors[op.outputs[0]]
            # Until it is assigned, each byte of a variable holds its zero point.
            data = bytes([tensor.zero_point % 256]) * tensor.size_bytes
            unset = replace(tensor, data=data).values()
            results = [self._resources.get(self._handles[number, op.present_inputs[0]], unset)]
        elif op.kind == "CALL_ONCE":
            if options["init_subgraph_index"] not in self._called_once:
                self._called_once.add(options["init_subgraph_index"])
                self._call(options["init_subgraph_index"], [])
        elif op.kind == "IF":
            condition, *values = self._get_all(number, op.present_inputs)
            branch = "then" if condition.any() else "else"
            results = self._call(options[f"{branch}_subgraph_index"], values)
        elif op.kind == "WHILE":
            results = self._loop(number, op)
        else:
            return self._run_kernel(operator, op)
        return list(zip(op.outputs, results, strict=False))

    def _loop(self, number: int, op: Operator) -> list[Array]:
        """Run a WHILE operator. The loop's values wait in its outputs while the condition runs."""
        condition, body = op.options["cond_subgraph_index"], op.options["body_subgraph_index"]
        sources = op.present_inputs
        while True:
            for source, result in zip(sources, op.outputs, strict=True):
                self._set((number, result), self._get((number, source)))
            sources = op.outputs
            (goes_on,) = self._call(condition, self._get_all(number, sources))
            if not goes_on.any():
                return self._get_all(number, sources)
            self._observer.iteration()
            results = self._call(body, self._get_all(number, sources))
            for index, values in zip(op.outputs, results, strict=True):
                self._set((number, index), values)

    def _run_kernel(self, operator: Key, op: Operator) -> list[tuple[int, Array]]:
        """Run an operator as a model of its own, at its planned offsets, even if in place."""
        number, tensors = operator[0], self._model.subgraphs[operator[0]].tensors
        used = list(dict.fromkeys(op.present_inputs + op.outputs + op.intermediates))
        inputs = [i for i in dict.fromkeys(op.present_inputs) if not tensors[i].is_constant]
        state = [index for index in inputs if (number, index) in self._state]
        outputs = list(dict.fromkeys([*state, *op.outputs]))
        alone = renumbered(op, used.index)
        copies = [replace(tensors[i], is_variable=True) if i in state else tensors[i] for i in used]
        ends = tuple(map(used.index, inputs)), tuple(map(used.index, outputs))
        graph = Subgraph(op.label, tuple(copies), (alone,), *ends)
        offsets = [self._arena.offsets.get((number, index), -1) for index in used]
        model = with_offline_plan(Model((graph,)), offsets)
        # A custom kernel may keep state of its own, so it is given all its inputs so far.
        runs = self._history.setdefault(operator, []) if op.custom_code else []
        runs.append(self._get_all(number, inputs))
        for index, values in zip(inputs, runs[-1], strict=True):
            self._observer.operand(operator, op.inputs.index(index), values)
        return list(zip(outputs, self._cpu(model, runs)[-1], strict=True))

    def _get_all(self, number: int, indices: Sequence[int]) -> list[Array]:
        return [self._get((number, index)) for index in indices]

    def _get(self, key: Key) -> Array:
        tensor, place = self._model.subgraphs[key[0]].tensors[key[1]], self._arena.places[key]
        if tensor.dtype is DataType.RESOURCE:
            return np.frombuffer(self._handles.get(key, b""), np.uint8)
        if not place.size:
            return np.zeros(tensor.shape, tensor.dtype.numpy)
        whole = TouchedBytes(place, 0, place.size)
        return self._memory.read(whole, tensor.dtype.numpy).reshape(tensor.shape)

    def _set(self, key: Key, values: Array) -> None:
        if self._model.subgraphs[key[0]].tensors[key[1]].dtype is DataType.RESOURCE:
            self._handles[key] = values.tobytes()
            return
        place = self._arena.places[key]
        if place.size:
            if values.nbytes != place.size:
                raise VerificationError("bounds", f"{place.name} is given {values.nbytes} B")
            self._memory.write(TouchedBytes(place, 0, place.size), values)
