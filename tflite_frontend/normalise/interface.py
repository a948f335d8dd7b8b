"""This module changes a model's inputs and outputs, which is done only when the user asks.

Each end keeps its index and its name, so signatures and users' rules still hold. A tensor that goes
is left empty, as the runtime would otherwise allocate it.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.simplify import find_state, have_same_encoding
from ..model.errors import ModelError
from ..model.graph import DataType, Model, Operator, Subgraph, Tensor, renumbered
from ..model.operators import traits
from .repairs import OperatorWriter

_QUANTISED = (DataType.INT8, DataType.UINT8, DataType.INT16)
_TO_CHANNELS_LAST = [0, 2, 3, 1]
_NORMALISING = ("QUANTIZE", "ADD", "SUB", "MUL")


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
                assert tensor.quantization
                scale, zero_point = tensor.quantization.scales[0], _zero_point(tensor)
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
    if len(editor.numbered) == len(editor.graph.operators):
        return model
    shapes = ("x".join(map(str, tensor.shape)) for tensor in (after, before))
    note = "Input {!r} arrives as {}, with the channels of a pixel together, and not as {}."
    return editor.finish(model, [note.format(after.label(end), *shapes)])


def _zero_point(tensor: Tensor) -> int:
    return (*(tensor.quantization.zero_points if tensor.quantization else ()), 0)[0]


class _Editor(OperatorWriter):
    def __init__(self, graph: Subgraph) -> None:
        super().__init__(graph)
        self.graph = graph
        self._held = {*graph.inputs, *graph.outputs, *find_state(graph)}

    def finish(self, model: Model, notes: list[str]) -> Model:
        main = replace(self.graph, tensors=tuple(self.tensors), operators=tuple(self.numbered))
        return replace(model, subgraphs=(main, *model.subgraphs[1:]), notes=(*model.notes, *notes))

    def quantise_input(self, end: int) -> bool:
        readers = self._readers(end)
        if not readers or end in self.graph.outputs:
            return False
        if not all(op.kind == "QUANTIZE" and self._is_quantised(op.outputs[0]) for op in readers):
            return False
        first = self.tensors[readers[0].outputs[0]]
        if not all(have_same_encoding(first, self.tensors[op.outputs[0]]) for op in readers):
            return False
        self._retype(end, first)
        for op in readers:
            self._bypass(op, op.outputs[0], end)
        return True

    def quantise_output(self, end: int) -> bool:
        maker = next((op for op in self.numbered if end in op.outputs), None)
        if (
            not maker
            or maker.kind != "DEQUANTIZE"
            or not self._is_quantised(maker.present_inputs[0])
        ):
            return False
        source = maker.present_inputs[0]
        if self._readers(end):  # They get a float tensor of their own.
            floats = self.add_like(end, self.shape(end))
            at = self._position(maker)
            self._rename(end, floats)
            self.numbered.insert(at, maker)
        self._retype(end, self.tensors[source])
        self._bypass(maker, source, end)
        return True

    def drop_reshape(self, end: int) -> bool:
        op = self._sole_reader(end)
        if not op or not traits(op.kind).is_view or op.inputs[0] != end:
            return False
        result = self.tensors[op.outputs[0]]
        if len(result.shape) != 4 or result.shape[0] != 1:
            return False
        self._retype(end, result)
        self._bypass(op, op.outputs[0], end)
        return True

    def drop_transpose(self, end: int) -> bool:
        """Drop a TRANSPOSE to NHWC. The arithmetic with constants before it moves to NHWC too."""
        before, source = [], end
        while (op := self._sole_reader(source)) and op.kind in _NORMALISING:
            operands = [self.tensors[index] for index in op.present_inputs if index != source]
            is_dense = all(
                t.is_constant and not t.is_sparse and t.dtype.bits >= 8 for t in operands
            )
            if not is_dense or self.shape(op.outputs[0]) != self.shape(end):
                return False
            before.append(op)
            source = op.outputs[0]
        if not op or op.kind != "TRANSPOSE" or op.inputs[0] != source:
            return False
        order = self.tensors[op.present_inputs[1]]
        if not order.is_constant or order.values().tolist() != _TO_CHANNELS_LAST:
            return False
        result = self.tensors[op.outputs[0]]
        for index in (end, *(one.outputs[0] for one in before)):
            self.tensors[index] = replace(
                self.tensors[index], shape=result.shape, shape_signature=()
            )
        for one in before:
            inputs = tuple(map(self._channels_last, one.present_inputs))
            self.numbered[self._position(one)] = replace(one, inputs=inputs)
        self._bypass(op, op.outputs[0], source)
        return True

    def _channels_last(self, index: int) -> int:
        """Return a new constant that is broadcast over NHWC as this one is over NCHW."""
        tensor = self.tensors[index]
        if not tensor.is_constant:
            return index
        values = tensor.values().reshape((1, 1, 1, 1, *tensor.shape)[-4:])
        values = values.transpose(_TO_CHANNELS_LAST)
        self.tensors.append(replace(tensor, shape=values.shape, data=values.tobytes()))
        return len(self.tensors) - 1

    def _is_quantised(self, index: int) -> bool:
        tensor = self.tensors[index]
        has_one_scale = bool(tensor.quantization and len(tensor.quantization.scales) == 1)
        return tensor.dtype in _QUANTISED and has_one_scale and not tensor.is_constant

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

    def _retype(self, end: int, like: Tensor) -> None:
        self.tensors[end] = replace(like, name=self.tensors[end].name, is_variable=False)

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
