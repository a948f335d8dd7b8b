"""This module fuses each RESCALE into the operator that it serves, so that 32-bit tensors vanish.

TOSA computes in 32 bits, and has a RESCALE ahead of each operand and behind each result. They may
stand anywhere in the file, and behind a reshape, so they are found by the flow of data. A fused
operator has the option "before", with a `Chain` for each input, or "after", or both.
"""

from __future__ import annotations

from ..model.graph import Operator, Subgraph
from .draft import Draft, rewired
from .rearrangement import MOVES
from .rescaling import Chain, chain_before, rescaling_after

_SELECTIONS = (*MOVES, "SLICE", "REVERSE", "TILE")
_CONVOLUTIONS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
_ARITHMETIC = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "ABS", "NEGATE", "CLZ", "REDUCE_SUM")
_TAKE_CHAINS = (*_ARITHMETIC, "RESCALE")
_TAKE_RESCALINGS = (*_ARITHMETIC, *_CONVOLUTIONS, "MATMUL", "RESIZE", "TABLE")
_LONGEST = 4
"""No longer series of rescalings or of moves is followed, which bounds the work."""


def with_narrow_moves(graph: Subgraph) -> Subgraph:
    """Move data while it is narrow: ahead of a RESCALE that widens, and behind one that narrows."""
    draft = Draft(graph)
    for op in graph.operators:
        if steps := _to_overtake(draft, op):
            _add_reordered(draft, [op, *steps], steps[0].present_inputs[0], op.outputs[0])
        else:
            draft.add(op)
    return draft.finish()


def _to_overtake(draft: Draft, op: Operator) -> list[Operator]:
    """Return the operators just ahead of one that had better follow it."""
    if op.label in _SELECTIONS:
        return _widening(draft, op.present_inputs[0])
    return _moves_of_sums(draft, op) if op.label == "RESCALE" else []


def _widening(draft: Draft, index: int) -> list[Operator]:
    """Return the rescales that make a 32-bit tensor of a narrow one, if that is how it is made."""
    steps: list[Operator] = []
    while draft.tensors[index].dtype.bits == 32:
        op = draft.makers.get(index)
        rescaling = op and op.label == "RESCALE" and rescaling_after(op)
        if not op or not rescaling or rescaling.is_per_channel or len(steps) == _LONGEST:
            return []
        steps.insert(0, op)
        index = op.present_inputs[0]
    return steps if draft.tensors[index].dtype.bits < 32 else []


def _moves_of_sums(draft: Draft, op: Operator) -> list[Operator]:
    """Return the moves that lie between a RESCALE and its wide values, and serve nothing else."""
    steps, index, rescaling = list[Operator](), op.present_inputs[0], rescaling_after(op)
    assert rescaling
    while len(steps) < _LONGEST and (move := draft.makers.get(index)) and move.label in MOVES:
        source, result = draft.tensors[move.present_inputs[0]], draft.tensors[index]
        keeps_channels = move.label != "TRANSPOSE" and source.shape[-1:] == result.shape[-1:]
        is_private = draft.uses[index] == 1 and result.dtype.bits >= 32
        if not is_private or (rescaling.is_per_channel and not keeps_channels):
            break
        steps.insert(0, move)
        index = move.present_inputs[0]
    return steps


def _add_reordered(draft: Draft, steps: list[Operator], source: int, result: int) -> None:
    """Add rescales, which set the type, and moves, which set the shape, from source to result."""
    for step in steps:
        before, own = draft.tensors[source], draft.tensors[step.outputs[0]]
        form = (before.shape, own.dtype) if step.label == "RESCALE" else (own.shape, before.dtype)
        made = result if step is steps[-1] else draft.derived(step.outputs[0], "moved", *form)
        draft.add(rewired(step, [source], made))
        source = made


def with_rescales_fused(graph: Subgraph) -> Subgraph:
    draft, widened = Draft(graph), dict[int, tuple[int, Chain]]()
    for op in graph.operators:
        (result,), rescaling = op.outputs, rescaling_after(op)
        if op.label in _TAKE_CHAINS:
            pairs = (widened.get(index, (index, ())) for index in op.present_inputs)
            sources, chains = zip(*pairs, strict=True)
            op = rewired(op, sources, result, before=chains)
        source = op.present_inputs[0]
        maker, bits = draft.makers.get(source), draft.tensors[source].dtype.bits
        if rescaling and bits < 32:
            chain = *chain_before(op), rescaling
            if (
                rescaling.dtype.bits == 32
                and not rescaling.is_per_channel
                and len(chain) < _LONGEST
            ):
                widened[result] = source, chain
        elif maker and not rescaling_after(maker) and (bits > 32 or draft.uses[source] == 1):
            op = _joined(maker, op) or op
        draft.add(op)
    return draft.finish()


def _joined(first: Operator, second: Operator) -> Operator | None:
    """Return one operator that does the work of both, if there is one."""
    (result,), inputs = second.outputs, first.present_inputs
    if rescaling := rescaling_after(second):
        kinds = _CONVOLUTIONS if rescaling.is_per_channel else _TAKE_RESCALINGS
        return rewired(first, inputs, result, after=rescaling) if first.label in kinds else None
    if first.label == second.label == "REDUCE_SUM":
        axes = sorted({*first.options["axes"], *second.options["axes"]})
        return rewired(first, inputs, result, axes=tuple(axes))
    return None
