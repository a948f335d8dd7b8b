"""This module decides where each operator of a model runs, and packs the result into passes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import LoweredOperator, Pass, pack_passes
from tflite_frontend.ir.program import MAX_PASSES, Program, build_timeline
from tflite_frontend.ir.simplify import (
    FoldedPad,
    find_foldable_pads,
    find_shape_arithmetic,
    find_state,
    find_variables,
    find_views,
    readers_of,
)
from tflite_frontend.model.errors import ModelError, needs_a_cpu
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import TOSA, Model, Subgraph, Tensor, operator_name, renumbered
from tflite_frontend.model.operators import traits
from tflite_frontend.model.trailer import appended_archive
from tflite_frontend.normalise.shapes import Contradiction, check_outputs

from ..target.families.family import Feature
from ..target.families.u55 import U55
from ..target.tflm.kernels import missing_kernel
from .activations import fuse
from .arithmetic import Unsupported, require
from .context import INT32, Context
from .errata import Erratum, Fault
from .first_release import stayed_on_cpu
from .islands import Island, find_islands, lower_island
from .rules import apply_rules, rule_for
from .streaming import cannot_stream, with_receiver
from .variables import VARIABLE_KINDS, HeldVariables, hold_variables, lower_access


@frozen
class CpuOperator:
    name: str
    kind: str
    output: str
    reason: str
    missing_kernel: str | None
    """This names the kernel that TFLite Micro lacks, if it cannot run the operator."""


def cpu_operator(graph: Subgraph, number: int, position: int, reason: str) -> CpuOperator:
    op = graph.operators[position]
    output = graph.tensors[op.outputs[0]].name if op.outputs else ""
    name = operator_name(graph, number, position)
    return CpuOperator(name, op.label, output, reason, missing_kernel(op, graph))


@frozen
class LoweredModel:
    program: Program
    npu_operator_count: int
    cpu_operators: tuple[CpuOperator, ...]
    errata: tuple[Erratum, ...] = ()


def lower_model(
    model: Model,
    ignored: Collection[str] = (),
    stored: Collection[int] = (),
    preserved: Sequence[int] = (),
    as_first_release: bool = False,
    streamed: int | None = None,
    features: Collection[Feature] = U55.features,
) -> LoweredModel:
    """Lower a model for the NPU, but leave the `ignored` kinds of operator on the CPU.

    The `stored` tensors must reach memory, and the `preserved` ones must outlast the run too. A
    `streamed` input arrives in bands.
    """
    tensors = model.tensors_by_id()
    numbers = range(len(model.subgraphs))
    held = hold_variables(model, tensors, features, ignored)
    shared = tensors, features, held, ignored, stored, as_first_release
    parts = [_SubgraphLowering(model, n, *shared) for n in numbers]
    bodies = [part.lower() for part in parts]
    owners = {view: owner for part in parts for view, owner in part.owners.items()}
    state = frozenset(part.first_id + index for part in parts for index in part.state)
    state |= {variable.tensor for variable in held.accesses.values()}
    if streamed is not None:
        ruled = "a rule or --preserve-inputs keeps it whole or makes it external"
        for needed, reason, remedy in (
            (model.subgraphs[0].outputs, "it is an output too", "Leave out --stream-input"),
            (state, "it is state too", "Leave out --stream-input"),
            (stored, ruled, "Leave out either that or --stream-input"),
        ):
            if streamed in (owners.get(tensor, tensor) for tensor in needed):
                raise cannot_stream(tensors[streamed], streamed, reason, remedy)
        bodies[0] = with_receiver(bodies[0], streamed, tensors[streamed])
    lasting = [tensor for tensor in preserved if tensor not in state]
    timeline = build_timeline(model, bodies, owners, lasting, streamed)
    archive = len(appended_archive(model.file))
    program = Program(tuple(tensors), timeline, tuple(bodies), owners, state, archive_bytes=archive)
    on_cpu = tuple(operator for part in parts for operator in part.cpu_operators())
    total = sum(len(graph.operators) for graph in model.subgraphs)
    errata = tuple(erratum for part in parts for erratum in part.errata)
    return LoweredModel(program, total - len(on_cpu), on_cpu, errata)


class _SubgraphLowering:
    def __init__(
        self,
        model: Model,
        index: int,
        tensors: list[Tensor],
        features: Collection[Feature],
        held: HeldVariables,
        ignored: Collection[str],
        stored: Collection[int],
        as_first_release: bool,
    ) -> None:
        self._graph = model.subgraphs[index]
        self._index = index
        self._tensors = tensors  # All subgraphs share this list, and append to it.
        self._ignored, self._as_first_release = ignored, as_first_release
        self._features, self._held = features, {} if index else held.accesses
        self._unheld = held.refusal
        self._lowered = {at: LoweredOperator(()) for number, at in held.spare if number == index}
        self._operation_count = 0
        self._cpu_reasons: dict[int, str] = {}
        self.errata: list[Erratum] = []
        self._views = find_views(self._graph)
        self._variables = {} if as_first_release else find_variables(self._graph)
        self.first_id = first = model.first_tensor_id(index)
        self.owners = {first + view: first + owner for view, owner in self._views.items()}
        self.state = find_state(self._graph)
        self._islands = {} if as_first_release else find_islands(self._graph, self.state)
        self._members: dict[int, frozenset[int]] = {}
        """Each island that is on the NPU has its other operators here, by its last one."""
        self._stored = {self.owners.get(tensor, tensor) for tensor in stored}

    def lower(self) -> tuple[Pass, ...]:
        pads = [pad for pad in find_foldable_pads(self._graph) if self._can_fold(pad)]
        folded = {reader: pad for pad in pads for reader in pad.readers}
        self._lowered.update((pad.operator, LoweredOperator(())) for pad in pads)
        views = []
        for position, op in enumerate(self._graph.operators):
            if op.outputs and op.outputs[0] in self._views:
                views.append(position)
            elif position not in self._lowered:
                self._lower_operator(position, folded.get(position))
        self._place_views(views)
        outputs = {view.tensor for view in self._whole_views(self._graph.outputs)} | self._stored
        self._drop_unread(outputs)
        # --verify uses floats for such sums, and a fused table would magnify their rounding.
        overflowing = (e.position for e in self.errata if e.fault is Fault.OVERFLOW)
        outputs.update(self.first_id + self._graph.operators[at].outputs[0] for at in overflowing)
        rule = partial(fuse, self._tensors)
        passes = pack_passes(self._graph, self._index, self._lowered, self._tensors, outputs, rule)
        return tuple(map(self._with_stock_operator, passes))

    def _with_stock_operator(self, item: Pass) -> Pass:
        if item.operation.engine is not Engine.CPU:
            return item
        op = self._graph.operators[item.operators[0]]
        return replace(item, stock=renumbered(op, self.first_id.__add__))

    def cpu_operators(self) -> list[CpuOperator]:
        reasons = sorted(self._cpu_reasons.items())
        return [cpu_operator(self._graph, self._index, *pair) for pair in reasons]

    def _context(self, position: int, pad: FoldedPad | None = None) -> Context:
        """Return a new context for an operator. Raise `Unsupported` if --ignore-ops names it."""
        op = self._graph.operators[position]
        require(op.kind not in self._ignored, "--ignore-ops names it")
        is_held = self._as_first_release and stayed_on_cpu(op, self._graph)
        require(not is_held, "the baseline has it there; --update-baseline moves it")
        name = operator_name(self._graph, self._index, position)
        return Context(op, name, self._tensors, self.first_id, self.owners, self._features, pad)

    def _apply_rule(self, position: int, pad: FoldedPad | None) -> Context:
        """Return the context that an operator's rule has filled, or raise `Unsupported`."""
        context = self._context(position, pad)
        op = context.operator
        if variable := self._held.get(position):
            lower_access(context, variable)
            return context
        require(op.kind not in VARIABLE_KINDS, self._unheld)
        if island := self._islands.get(position):
            with suppress(Unsupported):
                return self._apply_island(context, position, island)
        require(op.kind != "CUSTOM", "it is a custom operator")
        require(not traits(op.kind).is_view, "it copies a constant or a variable")
        require(rule_for(op.kind, frozenset(Feature)), f"npu-alloc has no NPU form of {op.kind}")
        require(rule_for(op.kind, self._features), f"this NPU has no form of {op.label}")
        require(not op.opaque_options, "its options are newer than our schema")
        require(self.state.isdisjoint(op.outputs), "it writes a variable")
        try:  # Loading lets a wrong shape pass where the file admits that the size is dynamic.
            check_outputs(op, self._graph.tensors)
        except Contradiction:
            raise Unsupported("its output's size is known only at run time") from None
        apply_rules(context)
        written = {view.tensor for operation in context.operations for view in operation.writes}
        require({self.first_id + i for i in op.outputs} <= written, "it has surplus outputs")
        return context

    def _apply_island(self, context: Context, position: int, island: Island) -> Context:
        for member in island.operators:
            self._context(member)
        operator = replace(context.operator, inputs=island.sources)
        context = replace(self._context(position), operator=operator)
        lower_island(context, island)
        self._members[position] = island.operators
        return context

    def _can_fold(self, pad: FoldedPad) -> bool:
        """Return whether a PAD can vanish because the NPU can pad for each of its readers."""
        if self.first_id + self._graph.operators[pad.operator].outputs[0] in self._stored:
            return False
        try:
            for position in (pad.operator, *pad.views):
                self._context(position)
            for reader in pad.readers:
                self._apply_rule(reader, pad)
        except Unsupported:
            return False
        return True

    def _lower_operator(self, position: int, pad: FoldedPad | None) -> None:
        try:
            context = self._apply_rule(position, pad)
        except Unsupported as reason:
            self._leave_to_cpu(position, reason)
        else:
            self._operation_count += len(context.operations)
            if self._operation_count > MAX_PASSES:
                raise ModelError(
                    f"its operators become over {MAX_PASSES:,} passes on the NPU, which is the "
                    "limit. Export a smaller model."
                )
            self._tensors.extend(context.new_tensors)
            faults = dict.fromkeys(context.faults)
            self.errata += (Erratum(self._index, position, context.name, f) for f in faults)
            operations = tuple(context.operations)
            self._lowered[position] = LoweredOperator(operations, (pad.operator,) if pad else ())

    def _leave_to_cpu(self, position: int, reason: Unsupported, is_view: bool = False) -> None:
        if self._graph.operators[position].kind.startswith(TOSA):
            name = operator_name(self._graph, self._index, position)
            raise needs_a_cpu(f"the NPU cannot run {name}, as {reason}")
        self._cpu_reasons[position] = str(reason)
        self._keep(position, Engine.CPU, is_view)

    def _keep(self, position: int, engine: Engine, is_view: bool = False) -> None:
        """Leave an operator as it is. A view writes nothing, and on the NPU needs no shape."""
        op = self._graph.operators[position]
        inputs = op.present_inputs if engine is Engine.CPU else op.present_inputs[:1]
        writes = () if is_view else self._whole_views(op.outputs)
        variable = self._variables.get(position)
        operation = Operation(op.kind, engine, self._whole_views(inputs), writes, variable=variable)
        self._lowered[position] = LoweredOperator((operation,))

    def _place_views(self, positions: list[int]) -> None:
        """Decide where each view operator, such as a RESHAPE, runs.

        A view vanishes if the NPU makes its bytes or alone reads them. Any other becomes an NPU
        pass with nothing to do: Vela leaves no such view on the CPU, so a firmware that was built
        for its output may have no kernel for one.
        """
        operators = self._graph.operators
        readers = readers_of(self._graph)
        on_npu = self._lowered.keys() - self._cpu_reasons.keys()
        from_npu = {index for position in on_npu for index in operators[position].outputs}
        for position in reversed(positions):
            result = operators[position].outputs[0]
            has_cpu_reader = any(reader in self._cpu_reasons for reader in readers[result])
            cpu_needs_it = has_cpu_reader or result in self._graph.outputs
            try:
                context = self._context(position)
                context.input(quantized=False, wide=(*INT32, *context.plain_types))
                require(from_npu, "it is a view, and nothing around it runs on the NPU")
                if cpu_needs_it and self._views[result] not in from_npu:
                    self._keep(position, Engine.NPU, is_view=True)
            except Unsupported as reason:
                self._leave_to_cpu(position, reason, is_view=True)

    def _drop_unread(self, outputs: Collection[int]) -> None:
        """Drop the operators whose results only the NPU would read: those of its islands, and those
        that compute shapes, which it has built in."""
        arithmetic = find_shape_arithmetic(self._graph).union(*self._members.values())
        needed = set(outputs)
        for position in sorted(self._lowered, reverse=True):
            op = self._graph.operators[position]
            is_unread = needed.isdisjoint(view.tensor for view in self._whole_views(op.outputs))
            if position in arithmetic and is_unread and op.kind not in self._ignored:
                del self._lowered[position]
                self._cpu_reasons.pop(position, None)
            else:
                operations = self._lowered[position].operations
                needed.update(view.tensor for item in operations for view in item.reads)
        for position in self._members.keys() & self._lowered.keys():
            gone = tuple(sorted(self._members[position] - self._lowered.keys()))
            self._lowered[position] = replace(self._lowered[position], folded=gone)

    def _whole_views(self, indices: Sequence[int]) -> tuple[View, ...]:
        return tuple(
            View.whole(self.first_id + self._views.get(i, i), self._graph.tensors[i].shape)
            for i in indices
        )
