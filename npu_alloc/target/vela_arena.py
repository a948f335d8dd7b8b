"""This module bounds the arena that Vela 5 plans for a model from below, without running it.

The bound counts only what Vela cannot avoid. It keeps the input and the output of a convolution, a
pool or a dense layer apart, beside every tensor that any order of the operators must keep through
that layer. Other operators of one input may be fused away, so the tensors on both their sides
count as one, at the size of the smaller. Weight buffers, padding and temporaries count as nothing.

Under `Size`, or a target that is too small, Vela may cascade a chain of layers. It then keeps
only the chain's two ends whole, and at least a window of rows of each tensor between them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Operator, Subgraph

from ..support.sizes import round_up
from .memory import BUFFER_ALIGNMENT

_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", *_POOLS)


@frozen
class _Step:
    """A `_Step` is an operator that is not fused away. One tensor stands for each fused group."""

    op: Operator
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def is_layer(self) -> bool:
        return self.op.kind in _LAYERS and len(self.inputs) == 1


def least_vela_arena(graph: Subgraph, may_cascade: bool) -> int:
    """Return bytes that Vela's arena for a model's main subgraph will not be smaller than."""
    whole = [round_up(tensor.size_bytes, BUFFER_ALIGNMENT) for tensor in graph.tensors]
    steps, groups = _steps(graph)
    sizes: dict[int, int] = {}
    for tensor, group in groups.items():
        sizes[group] = min(whole[tensor], sizes.get(group, whole[tensor]))
    results = {groups[tensor] for tensor in graph.outputs if tensor in groups}
    readers = Counter([*results, *(tensor for step in steps for tensor in step.inputs)])
    rolling = {t for step in steps for t in step.outputs if readers[t] == 1 and may_cascade}
    rolling -= results
    read_by_layers = {step.inputs[0] for step in steps if step.is_layer}
    peak = sum(whole[tensor] for tensor in set(graph.inputs) if readers[tensor])

    makers: dict[int, _Step] = {}
    peaks: dict[int, int] = {}  # A chain needs this much up to a tensor, if it is cut there.
    for step, kept in zip(steps, _kept_through(steps, set(graph.inputs), results), strict=True):
        if not step.is_layer:
            continue
        output, first, rows = step.outputs[0], step, 0
        # What is no layer might be part of a cascade too, so a tensor at it may not be whole.
        is_open = output in rolling and output not in read_by_layers
        held = sum(sizes[tensor] for tensor in kept) + sizes[output] * (not is_open)
        while output not in peaks or held + rows < peaks[output]:
            source = first.inputs[0]
            is_free = source in kept or (source in rolling and source not in makers)
            need = max(
                held + rows + sizes[source] * (not is_free),
                peaks.get(source, 0) * (source in rolling),
            )
            peaks[output] = min(need, peaks.get(output, need))
            if source not in rolling or source not in makers:
                break
            first, rows = makers[source], rows + _window_bytes(graph, first.op, sizes[source])
        makers[output] = step
        if is_open or output not in rolling:
            peak = max(peak, peaks[output])
    return peak


def _steps(graph: Subgraph) -> tuple[list[_Step], dict[int, int]]:
    """Return the steps that the outputs depend on, and the group of each tensor of the arena."""
    needed, operators = set(graph.outputs), []
    for op in reversed(graph.operators):
        if needed.intersection(op.outputs):
            needed.update(op.present_inputs)
            operators.append(op)
    steps, groups = [], {tensor: tensor for tensor in graph.inputs}
    for op in reversed(operators):
        inputs = tuple({groups[t]: None for t in op.present_inputs if t in groups})
        if len(inputs) == 1 and op.kind not in _LAYERS:
            groups |= dict.fromkeys(op.outputs, inputs[0])
        elif inputs:
            groups |= {tensor: tensor for tensor in op.outputs}
            steps.append(_Step(op, inputs, op.outputs))
    return steps, groups


def _kept_through(steps: Sequence[_Step], given: set[int], results: set[int]) -> Iterator[set[int]]:
    """Yield, for each step, the tensors that are made before it and needed after it in any order.

    Sets of steps are the bits of an integer.
    """
    after: dict[int, int] = {}  # These steps cannot run until a tensor is made.
    readers = dict.fromkeys(results, 1 << len(steps))
    followers = [0] * len(steps)
    for number, step in reversed(list(enumerate(steps))):
        followers[number] = 1 << len(steps)
        for tensor in step.outputs:
            followers[number] |= after.get(tensor, 0)
        for tensor in step.inputs:
            after[tensor] = after.get(tensor, 0) | followers[number] | 1 << number
            readers[tensor] = readers.get(tensor, 0) | 1 << number
    live = set(given)
    for number, step in enumerate(steps):
        live = {tensor for tensor in live if readers.get(tensor, 0) >> number + 1}
        is_made = (t for t in live if t in given or after.get(t, 0) >> number & 1)
        yield {tensor for tensor in is_made if readers[tensor] & followers[number]}
        live.update(step.outputs)


def _window_bytes(graph: Subgraph, op: Operator, size: int) -> int:
    """Return the bytes of its input, of `size` in all, that a layer needs for one row."""
    source, *others = (graph.tensors[index] for index in op.present_inputs)
    if op.kind == "FULLY_CONNECTED":
        return size * others[0].shape[-1] // max(source.elements, 1)
    window: int = op.options["filter_height"] if op.kind in _POOLS else others[0].shape[1]
    return size * min(window, source.shape[1]) // source.shape[1]
