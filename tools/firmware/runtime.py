"""This module runs one file on the firmware's TFLite Micro, in an arena of an exact size between
guards."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_alloc.precompiled.contents import read_contents
from npu_alloc.support.errors import VerificationError
from npu_alloc.support.sizes import round_up
from tflite_frontend import read_model
from tflite_frontend.model.glue import buffer_numbers
from tflite_frontend.model.graph import Model

from .application import Application, Glue
from .machine import Crash, Machine
from .npu import SimulatedNpu, start_driver

DEFAULT_SECONDS = 600
MOST_BYTES = 64 << 20
"""The file, the arena and the fast memory may each be this large."""
MACS = {f"ethos-u55-{macs}": macs for macs in (32, 64, 128, 256)}
"""The firmware's driver is built for these NPUs."""

Values = Sequence[bytes]
"""These are the inputs or the outputs of one run."""

_MODEL, _ARENA, _CACHE, _OBJECTS = 0x9000_0000, 0x9500_0000, 0x9A00_0000, 0x9F00_0000
_BUFFERS = 0xA000_0000
_APPLICATION, _INTERPRETER, _NPU_REGISTERS = (_OBJECTS + n * 0x1_0000 for n in range(3))
_GUARD_BYTES = 1 << 16
_GREEDY_PLANNER = 0
_TENSOR = "<16xI4xI"  # In a TfLiteTensor: the address of its data, and their size.
_ALLOCATOR = "<4xI"  # In a MicroAllocator: the address of the allocator of the head.
_RESOURCES, _RESOURCE_BYTES = struct.Struct("<3I"), 20
_CLUTTER = re.compile(r"TFLM -|/\S*/")  # The prefix of its log, and the folders of its sources.
_LINES_QUOTED = 2


class Refused(Exception):
    """The firmware does not get to the end: it reports an error, or it crashes."""


class Unsound(Exception):
    """The run goes beyond its memory, or has a stream that an NPU could get wrong."""


class Ran(NamedTuple):
    outputs: list[Values]
    used: int
    """This is what `arena_used_bytes()` gives."""
    head: int
    """This part of it holds tensors and the kernels' scratch."""
    streams: int
    """The driver started this many, in all the runs."""


@dataclass(frozen=True, slots=True)
class Firmware:
    seconds: float = DEFAULT_SECONDS
    """Each call of the firmware may take this long."""
    seed: int = 0
    """This seeds the noise that the memories start with."""

    def run(
        self, data: bytes, arena: int, inputs: Sequence[Values], glue: Glue | None = None
    ) -> Ran:
        """It boots a board, and has one interpreter take all the runs, so that state carries
        over."""
        with closing(Machine(self.seconds)) as machine:
            return _Session(machine, data, arena, self.seed, glue).run(inputs)


class _Session:
    def __init__(
        self, machine: Machine, data: bytes, arena: int, seed: int, glue: Glue | None
    ) -> None:
        self._machine, self._model = machine, read_model(data)
        self._stage = "starting"
        contents = read_contents(self._model)
        self._accelerator = contents and contents.accelerator
        self._arena = range(_ARENA, _ARENA + arena)
        self._cache = range(_CACHE, _CACHE + (contents.fast_bytes or 0 if contents else 0))
        if max(len(data), arena, len(self._cache)) > MOST_BYTES:
            raise Refused(f"it needs a memory of over {MOST_BYTES:,} B")
        writable = {"the arena": self._arena, "the fast memory": self._cache}
        buffers, top = {}, _BUFFERS
        for index, number in buffer_numbers(self._model).items():
            if number not in buffers:
                span = range(top, top + self._model.subgraphs[0].tensors[index].size_bytes)
                buffers[number], writable[f"buffer {number}"] = top, span
                top = round_up(span.stop, _GUARD_BYTES) + 2 * _GUARD_BYTES
        self._streamed = glue.streamed if glue else None
        self._application = glue and Application(machine, glue, buffers)
        self._fixed = {"the model": (_MODEL, data)}
        noise = np.random.default_rng([seed, arena]).bytes
        for name, span in writable.items():
            machine.write(span.start, noise(len(span)))
            self._fixed[f"the guard below {name}"] = span.start - _GUARD_BYTES, noise(_GUARD_BYTES)
            self._fixed[f"the guard above {name}"] = span.stop, noise(_GUARD_BYTES)
        for address, content in self._fixed.values():
            machine.write(address, content)
        self._npu = SimulatedNpu(machine, range(_MODEL, _MODEL + len(data)), writable)

    def run(self, inputs: Sequence[Values]) -> Ran:
        try:
            return self._run(inputs)
        except Crash as crash:
            lines = (_CLUTTER.sub("", line).strip() for line in self._machine.said().splitlines())
            said = "; ".join([line for line in lines if line][:_LINES_QUOTED])
            quote = f' with "{said}"' if said else ""
            raise Refused(f"{self._stage} {crash}{quote}") from None
        except VerificationError as error:
            raise Unsound(f"in {self._stage}, the simulator stops a stream ({error})") from None

    def _run(self, inputs: Sequence[Values]) -> Ran:
        machine, outputs = self._machine, list[Values]()
        if self._accelerator:
            start_driver(machine, _NPU_REGISTERS, MACS[self._accelerator], self._cache)
        allocator = self._make_interpreter()
        self._step("allocating", "MicroInterpreter15AllocateTensors")
        main = self._model.subgraphs[0]
        sources = list(self._tensors("MicroInterpreter5inputEj", len(main.inputs)))
        results = list(self._tensors("MicroInterpreter6outputEj", len(main.outputs)))
        for number, values in enumerate(inputs, 1):
            whole = list(values)
            if self._application and self._streamed is not None:
                self._application.frame = whole.pop(self._streamed)
            for (address, _), data in zip(sources, whole, strict=True):
                machine.write(address, data)
            self._step(f"run {number}", "MicroInterpreter6Invoke")
            outputs.append([machine.read(address, size) for address, size in results])
        used = machine.call("MicroInterpreter16arena_used_bytes", _INTERPRETER)
        (bottom,) = machine.unpack(_ALLOCATOR, allocator)
        head = machine.call("_ZNK6tflite26SingleArenaBufferAllocator25GetNonPersistentUsed", bottom)
        return Ran(outputs, used, head, self._npu.streams)

    def _make_interpreter(self) -> int:
        """Return its allocator. The application's resolver has every kernel of the firmware."""
        call = self._machine.call
        call("EnableTFLMLog")
        call("TestModelC1", _APPLICATION)
        call("TestModel16EnlistOperations", _APPLICATION)
        resolver = call("TestModel13GetOpResolver", _APPLICATION)
        if self._application:
            self._application.register(resolver, self._model)
        self._machine.said()
        allocator = call("MicroAllocator6CreateEPhj", _ARENA, len(self._arena), _GREEDY_PLANNER)
        root = _MODEL + self._machine.unpack("<I", _MODEL)[0]
        resources = self._make_resources(allocator)
        call("MicroInterpreterC1", _INTERPRETER, root, resolver, allocator, resources, 0)
        return allocator

    def _make_resources(self, allocator: int) -> int:
        """It does the work of `MicroResourceVariables::Create`, which the firmware lacks."""
        if not (count := _resource_count(self._model)):
            return 0
        record, table = (
            self._machine.call("MicroAllocator24AllocatePersistentBuffer", allocator, size)
            for size in (_RESOURCES.size, count * _RESOURCE_BYTES)
        )
        if not (record and table):
            raise Crash("has no room for the resource variables")
        self._machine.write(record, _RESOURCES.pack(table, count, 0))
        return record

    def _step(self, stage: str, method: str) -> None:
        self._stage = stage
        try:
            if self._machine.call(method, _INTERPRETER):
                raise Crash("fails")
        finally:  # An overrun explains a crash better than the crash does.
            for name, (address, content) in self._fixed.items():
                if self._machine.read(address, len(content)) != content:
                    raise Unsound(f"{stage} changes {name}")

    def _tensors(self, method: str, count: int) -> Iterator[tuple[int, ...]]:
        for position in range(count):
            yield self._machine.unpack(_TENSOR, self._machine.call(method, _INTERPRETER, position))


def _resource_count(model: Model) -> int:
    handles = (op for graph in model.subgraphs for op in graph.operators if op.kind == "VAR_HANDLE")
    return len({(op.options.get("container"), op.options.get("shared_name")) for op in handles})
