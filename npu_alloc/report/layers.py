"""This module lists a planned model's layers, in an order that a new export does not disturb."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.graph import Model, Subgraph, Tensor, operator_name

from ..records.layer import INPUT, VARIABLE, Layer
from ..records.plan import Plan
from ..support.text import described, shortened
from ..target.storage import storage_bytes
from .entries import entries, peak_step

_PADS = ("PAD", "PADV2")
_NAME_WIDTH = 64  # Converters join the names of all that they fuse.


def layers_of(plan: Plan) -> list[Layer]:
    held, constants = _held_at_peak(plan), _constants(plan)
    on_cpu = {operator.name for operator in plan.cpu_operators}
    program = plan.placement.schedule.program
    held_anywhere = {t for item in program.passes for t in item.operation.tensors}
    layers = []
    for number, graph in enumerate(plan.model.subgraphs):
        first = plan.model.first_tensor_id(number)
        for position, indices in _in_order(graph):
            if position is None:
                kind = title = INPUT if indices[0] in graph.inputs else VARIABLE
            else:
                kind = graph.operators[position].label
                title = operator_name(graph, number, position)
            tensors = [graph.tensors[index] for index in indices]
            layer = Layer(
                kind=kind,
                name=shortened(tensors[0].name, _NAME_WIDTH) if tensors else "",
                output=", ".join(map(described, tensors)),
                size=sum(tensor.size_bytes for tensor in tensors),
                on_cpu=title in on_cpu,
                constants=constants[number, position],
                at_peak=held[number, position] + sum(held[first + index] for index in indices),
                title=title,
                is_folded=kind in _PADS and held_anywhere.isdisjoint(first + i for i in indices),
            )
            layers.append(layer)
    return layers


def main_operator(model: Model, item: Pass) -> int | None:
    """Return the position of the operator that a pass is named after, skipping folded pads."""
    operators = model.subgraphs[item.subgraph].operators
    unfolded = (at for at in item.operators if operators[at].kind not in _PADS)
    return next(unfolded, item.operators[0] if item.operators else None)


def _in_order(graph: Subgraph) -> Iterator[tuple[int | None, tuple[int, ...]]]:
    """Yield each operator's position, or None for an input or a variable, with its outputs. The
    walk is depth first from the outputs, so neither names nor the file's order count."""
    makers = {index: at for at, op in enumerate(graph.operators) for index in op.outputs}

    def nodes(indices: tuple[int, ...]) -> list[tuple[int | None, tuple[int, ...]]]:
        made = ((makers.get(i), i) for i in indices if not graph.tensors[i].is_constant)
        return [(at, (i,) if at is None else graph.operators[at].outputs) for at, i in made]

    every = ((at, op.outputs) for at, op in enumerate(graph.operators))
    stack = [(node, False) for node in [*nodes(graph.outputs), *every, *nodes(graph.inputs)][::-1]]
    seen = set()
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            sources = () if node[0] is None else graph.operators[node[0]].present_inputs
            stack += [(node, True), *((source, False) for source in nodes(sources)[::-1])]


def _held_at_peak(plan: Plan) -> Counter[object]:
    """Count the peak's bytes by tensor id. Temporaries and weights go by their operator."""
    sram, program = plan.placement.sram, plan.placement.schedule.program
    step, own_tensors = peak_step(plan.placement), len(plan.model.tensors_by_id())
    live = {
        n: entry for n, entry in enumerate(entries(plan.placement, sram)) if entry.is_live(step)
    }
    # A held variable may never be written.
    writers = {view.tensor: item for item in program.passes for view in item.operation.reads}
    writers |= {view.tensor: item for item in program.passes for view in item.operation.writes}
    held: Counter[object] = Counter()

    def operator(item: Pass) -> object:
        return item.subgraph, main_operator(plan.model, item)

    for tensor, slot in sram.ranges.slots.items():
        if slot.buffer in live and tensor not in plan.placement.schedule.nests:
            size = storage_bytes(program.tensors[tensor], slot.layout, slot.whole_part)
            size = min(size, live[slot.buffer].at(step).buffer.size)
            held[tensor if tensor < own_tensors else operator(writers[tensor])] += size
    for item, buffer in sram.ranges.weight_buffers.items():
        held[operator(item)] += live[buffer].buffer.size if buffer in live else 0
    return held


def _constants(plan: Plan) -> Counter[tuple[int, int | None]]:
    """Count constants by subgraph and operator. Equal ones go to their first user alone."""
    program = plan.placement.schedule.program
    costs = plan.performance.passes if plan.performance else ()
    weights = {cost.source: cost.weight_bytes for cost in costs}
    stored: set[bytes | None] = {None}
    sizes: Counter[tuple[int, int | None]] = Counter()

    def is_first(tensor: Tensor) -> bool:
        is_new = tensor.is_constant and tensor.data not in stored
        stored.add(tensor.data)
        return is_new

    for item in program.passes:
        operation, key = item.operation, (item.subgraph, main_operator(plan.model, item))
        if operation.weights is not None and is_first(program.tensors[operation.weights]):
            sizes[key] += weights[item]
        others = [view.tensor for view in operation.reads] + [operation.table]
        for tensor in (program.tensors[t] for t in others if t is not None and item.operators):
            sizes[key] += len(tensor.data or b"") * is_first(tensor)
    return sizes
