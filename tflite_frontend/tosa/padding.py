"""This module folds each PAD that a convolution reads into that convolution's own padding."""

from __future__ import annotations

from ..model.graph import Operator, Subgraph
from .draft import Draft, in_place_of, rewired


def with_pads_folded(graph: Subgraph) -> Subgraph:
    draft = Draft(graph)
    for op in graph.operators:
        is_convolution = op.label in ("CONV2D", "DEPTHWISE_CONV2D")
        draft.add((is_convolution and _folded(draft, op)) or op)
    return draft.finish()


def _folded(draft: Draft, op: Operator) -> Operator | None:
    """Return the convolution on the PAD's input. A signal gets its fourth axis between the two."""
    image, weights, _ = (draft.tensors[index] for index in op.present_inputs)
    pad = draft.makers.get(op.present_inputs[0])
    if pad and pad.label == "RESHAPE":
        pad = draft.makers.get(pad.present_inputs[0])
    if not pad or pad.label != "PAD" or pad.options["pad_const"] != op.options["input_zp"]:
        return None
    source, pairs = pad.present_inputs[0], pad.options["padding"]
    long = [
        axis for axis in zip(draft.tensors[pad.outputs[0]].shape, pairs, strict=True) if axis[0] > 1
    ]
    is_alike = [size for size, _ in long] == [size for size in image.shape if size > 1]
    if not is_alike or len(image.shape) != 4 or draft.tensors[source].is_constant:
        return None
    batch, rows, columns, channels = (long.pop(0)[1] if n > 1 else (0, 0) for n in image.shape)
    amounts = tuple(a + b for a, b in zip(op.options["pad"], rows + columns, strict=True))
    kernel = weights.shape[1:3] if op.label == "CONV2D" else weights.shape[:2]
    reaches = [(size - 1) * step for size, step in zip(kernel, op.options["dilation"], strict=True)]
    if any(batch + channels) or any(amounts[n] > reaches[n // 2] for n in range(4)):
        return None
    images, height, width, depth = image.shape
    shape = images, height - sum(rows), width - sum(columns), depth
    if draft.tensors[source].shape != shape:
        view = draft.derived(source, "reshaped", shape)
        draft.add(in_place_of(pad, "RESHAPE", source, view))
        source = view
    return rewired(op, [source, *op.present_inputs[1:]], op.outputs[0], pad=amounts)
