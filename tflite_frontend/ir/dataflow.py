"""This module finds the writers and readers of each tensor, for the rewrites of a program."""

from __future__ import annotations

from collections import defaultdict

from .access import can_stripe
from .operations import Engine, frame_of
from .program import Program
from .views import are_disjoint


class RuntimeTransfers:
    """`RuntimeTransfers` has each subgraph's inputs and outputs, and the passes that are calls."""

    def __init__(self, program: Program) -> None:
        self.inputs: dict[int, set[int]] = defaultdict(set)
        self.outputs: dict[int, set[int]] = defaultdict(set)
        for item in program.passes:
            if item.operation.engine is Engine.RUNTIME:
                self.inputs[item.subgraph].update(view.tensor for view in item.operation.writes)
                self.outputs[item.subgraph].update(view.tensor for view in item.operation.reads)
        self.calls = {item for body in program.bodies for item in body}.difference(program.passes)


class Dataflow:
    """A `Dataflow` lists each tensor's writers and readers, by position in one subgraph's body."""

    def __init__(self, program: Program, subgraph: int, transfers: RuntimeTransfers) -> None:
        self.program = program
        self.passes = program.bodies[subgraph]
        self.inputs, self.outputs = transfers.inputs[subgraph], transfers.outputs[subgraph]
        self.calls = [at for at, item in enumerate(self.passes) if item in transfers.calls]
        self.readers: dict[int, list[int]] = defaultdict(list)
        self.writers: dict[int, list[int]] = defaultdict(list)
        for at, item in enumerate(self.passes):
            for tensor in {view.tensor for view in item.operation.reads}:
                self.readers[tensor].append(at)
            for tensor in {view.tensor for view in item.operation.writes}:
                self.writers[tensor].append(at)
        self._written_once: dict[int, bool] = {}

    def is_written_once(self, tensor: int) -> bool:
        """Return whether each element of the tensor keeps the first value that it gets."""
        if tensor not in self._written_once:
            writes = (self.passes[at].operation.writes for at in self.writers[tensor])
            views = [view for written in writes for view in written if view.tensor == tensor]
            self._written_once[tensor] = (
                tensor not in self.program.state
                and not (views and tensor in self.inputs)
                and are_disjoint(views, self.program.tensors[tensor].elements)
            )
        return self._written_once[tensor]

    def streams_to(self, at: int) -> int | None:
        """Return the only reader of a pass's output, if it could take that output row by row."""
        producer = self.passes[at].operation
        if not can_stripe(producer, self.program.tensors):
            return None
        tensor = producer.writes[0].tensor
        readers = self.readers[tensor]
        if len(readers) != 1 or len(self.writers[tensor]) != 1 or tensor in self.outputs:
            return None
        reader, shape = self.passes[readers[0]].operation, self.program.tensors[tensor].shape
        if not can_stripe(reader, self.program.tensors):
            return None
        views = [producer.writes[0], *(view for view in reader.reads if view.tensor == tensor)]
        frame = frame_of(shape)
        is_whole = all(view.shape == frame and view.covers(shape) for view in views)
        return readers[0] if is_whole else None
