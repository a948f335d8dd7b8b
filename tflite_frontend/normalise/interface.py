"""This module changes a model's inputs and outputs, which is done only when the user asks.

Each end keeps its index and its name, so signatures and users' rules still hold. A tensor that goes
is left empty, as the runtime would otherwise allocate it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ..ir.simplify import find_state, have_same_encoding
from ..model.errors import ModelError
from ..model.graph import DataType, Model, Operator, Subgraph, Tensor, renumbered
from ..model.operators import traits
from .repairs import OperatorWriter

_QUANTISED = (DataType.INT8, DataType.UINT8, DataType.INT16)
_TO_CHANNELS_LAST = [0, 2, 3, 1]
_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_BY_ELEMENT = ("CAST", "DEQUANTIZE", "DIV")  # The CPU's kernels for these keep any layout too.
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


def with_integer_ends(model: Model) -> Model:
    """Put the quantised tensor in the place of each float input that is only quantised, and of
    each float output that is a dequantised tensor. Return the same object if there are none."""
    editor, notes = _Editor(model.subgraphs[0]), []
    for role, ends in ("Input", editor.graph.inputs), ("Output", editor.graph.outputs):
        for end in dict.fromkeys(ends):
            if editor.tensors[end].dtype is not DataType.FLOAT32:
                continue
            if editor.quantise_input(end) if role == "Input" else editor.quantise_output(end):
                tensor = editor.tensors[end]
                assert tensor.scaling
                scale, zero_point = tensor.scaling
                notes.append(
                    f"{role} {tensor.label(end)!r} is now {tensor.dtype}, with the scale "
                    f"{scale:.9g} and the zero point {zero_point}."
                )
    return editor.finish(model, notes) if notes else model


def streamed_input(model: Model, choice: bool | str) -> int | None:
    """Return the input with that name, the first for True, and None for False."""
    main = model.subgraphs[0]
    if choice is False:
        return None
    if not main.inputs:
        raise ModelError("it has no input to stream. Leave out --stream-input.")
    names = {main.tensors[index].label(index): index for index in reversed(main.inputs)}
    if choice is not True and choice not in names:
        listed = ", ".join(map(repr, reversed(names)))
        raise ModelError(f"it has no input {choice!r} to stream. Its inputs are {listed}.")
    return main.inputs[0] if choice is True else names[choice]


def with_rows_of_pixels(model: Model, end: int) -> Model:
    """Give an input the shape that its first layers see: channels last, and not flattened. A camera
    delivers rows of whole pixels, so the transposes and reshapes that lead there can go."""
    editor = _Editor(model.subgraphs[0])
    while editor.drop_reshape(end) or editor.drop_transpose(end):
        pass
    before, after = editor.graph.tensors[end], editor.tensors[end]
    if editor.is_planar(end):
        raise ModelError(
            f"input {after.label(end)!r} cannot be streamed, as its channels come first, and the "
            "operators before its transpose need them so. Export it with the channels last."
        )
    if len(editor.numbered) == len(editor.graph.operators):
        return model
    shapes = ("x".join(map(str, tensor.shape)) for tensor in (after, before))
    note = "Input {!r} arrives as {}, with the channels of a pixel together, and not as {}."
    return editor.finish(model, [note.format(after.label(end), *shapes)])


def _only_moves(op: Operator, source: int) -> bool:
    return (traits(op.kind).is_view or op.kind == "TRANSPOSE") and op.inputs[0] == source


class _Editor(OperatorWriter):
    def __init__(self, graph: Subgraph) -> None:
        super().__init__(graph)
        self.graph = graph
        self._held = {*graph.inputs, *graph.outputs, *find_state(graph)}

    def finish(self, model: Model, notes: list[str]) -> Model:
        main = replace(self.graph, tensors=tuple(self.tensors), operators=tuple(self.numbered))
        return replace(model, subgraphs=(main, *model.subgraphs[1:]), notes=(*model.notes, *notes))

    def quantise_input(self, end: int) -> bool:
        """The floats may be reshaped or transposed on their way to being quantised."""
        moved = [end]
        while (op := self._sole_reader(moved[-1])) and _only_moves(op, moved[-1]):
            moved.append(op.outputs[0])
        readers = self._readers(moved[-1])
        if not readers or end in self.graph.outputs:
            return False
        if not all(op.kind == "QUANTIZE" and self._is_quantised(op.outputs[0]) for op in readers):
            return False
        first = self.tensors[readers[0].outputs[0]]
        if not all(have_same_encoding(first, self.tensors[op.outputs[0]]) for op in readers):
            return False
        self._encode(moved, first)
        for op in readers:
            self._bypass(op, op.outputs[0], moved[-1])
        return True

    def quantise_output(self, end: int) -> bool:
        moved = [end]
        while (maker := self._maker(moved[-1])) and not self._readers(end):
            source = (*maker.present_inputs, end)[0]
            is_private = source not in self._held and len(self._readers(source)) == 1
            if not (_only_moves(maker, source) and is_private):
                break
            moved.append(source)
        if not maker or maker.kind != "DEQUANTIZE":
            return False
        if not self._is_quantised(source := maker.present_inputs[0]):
            return False
        if self._readers(end):  # They get a float tensor of their own.
            floats = self.add_like(end, self.shape(end))
            at = self._position(maker)
            self._rename(end, floats)
            self.numbered.insert(at, maker)
        self._encode(moved, self.tensors[source])
        self._bypass(maker, source, moved[-1])
        return True

    def drop_reshape(self, end: int) -> bool:
        op = self._sole_reader(end)
        if not op or not traits(op.kind).is_view or op.inputs[0] != end:
            return False
        result = self.tensors[op.outputs[0]]
        if len(result.shape) != 4 or result.shape[0] != 1:
            return False
        self.tensors[end] = replace(result, name=self.tensors[end].name)
        self._bypass(op, op.outputs[0], end)
        return True

    def drop_transpose(self, end: int) -> bool:
        """Drop a TRANSPOSE to NHWC. Padding and arithmetic with constants before it move too."""
        before, source = [], end
        while (op := self._sole_reader(source)) and self._can_go_channels_last(op, source):
            before.append(op)
            source = op.outputs[0]
        if not op or not self._is_to_channels_last(op) or op.inputs[0] != source:
            return False
        for index in (end, *(one.outputs[0] for one in before)):
            shape = tuple(self.shape(index)[axis] for axis in _TO_CHANNELS_LAST)
            self.tensors[index] = replace(self.tensors[index], shape=shape, shape_signature=())
        for one in before:
            inputs = list(one.present_inputs)
            if one.kind in _PADS:
                amounts = self.tensors[inputs[1]]
                inputs[1] = self._with_values(amounts, amounts.values()[_TO_CHANNELS_LAST])
            else:
                inputs = list(map(self._channels_last, inputs))
            self.numbered[self._position(one)] = replace(one, inputs=tuple(inputs))
        self._bypass(op, op.outputs[0], source)
        return True

    def is_planar(self, end: int) -> bool:
        """Tell whether an input still goes through a TRANSPOSE to NHWC before any layer."""
        reached = {end}
        for op in self.numbered if len(self.shape(end)) == 4 else ():
            if op.kind not in _LAYERS and not reached.isdisjoint(op.present_inputs):
                if self._is_to_channels_last(op):
                    return True
                reached.update(op.outputs)
        return False

    def _is_to_channels_last(self, op: Operator) -> bool:
        if op.kind != "TRANSPOSE":
            return False
        order = self.tensors[op.present_inputs[1]]
        return order.is_constant and order.values().tolist() == _TO_CHANNELS_LAST

    def _can_go_channels_last(self, op: Operator, source: int) -> bool:
        operands = [self.tensors[index] for index in op.present_inputs if index != source]
        if not all(t.is_constant and not t.is_sparse and t.dtype.bits >= 8 for t in operands):
            return False
        if op.kind in _PADS:
            return op.inputs[0] == source
        is_elementwise = traits(op.kind).is_elementwise or op.kind in _BY_ELEMENT
        return is_elementwise and self.shape(op.outputs[0]) == self.shape(source)

    def _channels_last(self, index: int) -> int:
        """Return a new constant that is broadcast over NHWC as this one is over NCHW."""
        tensor = self.tensors[index]
        if not tensor.is_constant:
            return index
        values = tensor.values().reshape((1, 1, 1, 1, *tensor.shape)[-4:])
        return self._with_values(tensor, values.transpose(_TO_CHANNELS_LAST))

    def _with_values(self, tensor: Tensor, values: NDArray[Any]) -> int:
        self.tensors.append(replace(tensor, shape=values.shape, data=values.tobytes()))
        return len(self.tensors) - 1

    def _is_quantised(self, index: int) -> bool:
        tensor = self.tensors[index]
        return tensor.dtype in _QUANTISED and bool(tensor.scaling) and not tensor.is_constant

    def _maker(self, index: int) -> Operator | None:
        return next((op for op in self.numbered if index in op.outputs), None)

    def _readers(self, index: int) -> list[Operator]:
        return [op for op in self.numbered if index in op.inputs]

    def _sole_reader(self, index: int) -> Operator | None:
        """Return the only operator that uses a tensor, if that makes one tensor of its own."""
        readers = self._readers(index)
        if len(readers) != 1 or len(readers[0].outputs) != 1 or index in self.graph.outputs:
            return None
        return None if readers[0].outputs[0] in self._held else readers[0]

    def _position(self, op: Operator) -> int:
        return next(at for at, other in enumerate(self.numbered) if other is op)

    def _encode(self, indices: Sequence[int], like: Tensor) -> None:
        for index in indices:
            tensor = self.tensors[index]
            self.tensors[index] = replace(tensor, dtype=like.dtype, quantization=like.quantization)

    def _bypass(self, op: Operator, gone: int, kept: int) -> None:
        """Remove an operator between two tensors that are now alike. If both must stay, as two
        outputs must, it becomes a reshape."""
        at = self._position(op)
        if gone in self._held:
            self.numbered[at] = self.reshape(op, op.present_inputs[0], op.outputs[0])
            return
        del self.numbered[at]
        self._rename(gone, kept)
        self.tensors[gone] = Tensor(
            f"{self.tensors[gone].name}/gone", (0,), self.tensors[gone].dtype
        )

    def _rename(self, old: int, new: int) -> None:
        for at, op in enumerate(self.numbered):
            if old in op.inputs or old in op.outputs:
                self.numbered[at] = renumbered(op, lambda index: new if index == old else index)
