"""An operator from a newer schema stays on the CPU, and is written with all its options."""

import struct
from dataclasses import replace

import numpy as np
import pytest
import tflite
from flatbuffers.table import Table
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import InputError, compile_model, plan
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import OpaqueOptions, Operator
from tflite_frontend.model.writer import TableWriter

CODE, SLOTS = 250, ("BuiltinOptions", "BuiltinOptions2")


class NewerWriter(TableWriter):
    """Its tables hold numbers, a list, a string that a tensor shares, and a nested table whose
    vtable lies elsewhere."""

    def __init__(self, numbers):
        super().__init__()
        self._numbers, self._texts = numbers, {}
        self._inner(b"has the first vtable")

    def _text(self, text):
        if text not in self._texts:
            self._texts[text] = super()._text(text)
        return self._texts[text]

    def _inner(self, text):
        text = self._builder.CreateString(text)
        self._builder.StartObject(9)
        self._builder.PrependUOffsetTRelativeSlot(8, text, 0)
        return self._builder.EndObject()

    def _opaque(self, options):
        builder = self._builder
        parts = self._vector(self._numbers, "<i8"), self._text("in"), self._inner(b"deep")
        builder.StartObject(4 + len(self._numbers))
        for slot, offset in enumerate(parts):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependFloat64Slot(3, 2.5, 0)
        for slot, number in enumerate(self._numbers, 4):
            builder.PrependUint32Slot(slot, number, None)
        return builder.EndObject()


def network(slots=SLOTS, kind="BUILTIN_900"):
    g = GraphBuilder()
    x = g.conv(g.input((1, 6, 6, 32), name="in"), 32)
    y = g.tensor(g.shape(x))
    opaque = tuple(OpaqueOptions(slot, CODE, b"", 0) for slot in slots)
    g.operators.append(Operator(kind, (x,), (y,), version=7, opaque_options=opaque))
    return g.model(g.conv(y, 32))


def options_in(data, slot):
    """Read the options with the `flatbuffers` package, by the schema that `NewerWriter` follows."""
    root = tflite.Model.GetRootAs(data)
    op = root.Subgraphs(0).Operators(1)
    table, code = getattr(op, slot)(), root.OperatorCodes(op.OpcodeIndex())

    def place(table, slot):
        return table.Pos + table.Offset(4 + 2 * slot)

    start, count = table.Vector(table.Offset(4)), table.VectorLen(table.Offset(4))
    inner = Table(data, table.Indirect(place(table, 2)))
    assert start % 8 == place(table, 3) % 8 == 0
    return (
        (code.BuiltinCode(), code.Version(), getattr(op, slot + "Type")()),
        (table.String(place(table, 1)), inner.String(place(inner, 8))),
        struct.unpack_from("<d", data, place(table, 3))[0],
        np.frombuffer(data, "<i8", count, start).tolist(),
        [struct.unpack_from("<I", data, place(table, 4 + n))[0] for n in range(count)],
    )


def expected(numbers):
    return (900, 7, CODE), (b"in", b"deep"), 2.5, numbers, numbers


@pytest.mark.parametrize("slots", [SLOTS[:1], SLOTS[1:], SLOTS])
@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_an_unknown_operator_survives(target, slots):
    pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    numbers = [3, 64, 4096, 2**32 - 4]
    result = plan(NewerWriter(numbers).model(network(slots)), target)
    assert result.operators["cpu"] == (3 if target == "cpu" else 1)
    data = compile_model(result).data
    assert [options_in(data, slot) for slot in slots] == [expected(numbers)] * len(slots)


class WeightsBetween(NewerWriter):
    """It has the weights between the options and the string that they share."""

    def _operator(self, op):
        if op.opaque_options:
            self.weights = {data: TableWriter._buffer(self, data) for data in self._buffers}
        return super()._operator(op)

    def _buffer(self, data):
        return self.weights[data]


def test_the_originals_weights_are_not_carried_along():
    pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    model, numbers = network(SLOTS[:1]), [1000]
    weights = model.subgraphs[0].tensors[1].data
    plain = compile_model(plan(write_model(network(())))).data
    usual, between = (
        compile_model(plan(writer(numbers).model(model))).data
        for writer in (NewerWriter, WeightsBetween)
    )
    assert len(usual) - len(plain) < len(weights) // 2
    notes = plan(WeightsBetween(numbers).model(model)).notes
    assert ["newer than our schema take" in note for note in notes] == [True]
    assert options_in(between, SLOTS[0]) == expected(numbers)
    assert not any(weights[at : at + 16] in between for at in range(0, len(weights), 16))


@given(st.lists(st.integers(0, 1000).map(lambda n: 4 * n) | st.integers(0, 2**32 - 1), min_size=1))
def test_numbers_that_look_like_references_stay_as_they_are(numbers):
    data = NewerWriter(numbers).model(network(SLOTS[:1]))
    for _ in range(2):
        data = write_model(read_model(data))
        assert options_in(data, SLOTS[0]) == expected(numbers)


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
def test_an_unknown_kind_may_use_the_options_of_a_known_one(verified, target):
    model = network(())
    (graph,) = model.subgraphs
    first, _, last = graph.operators
    new = replace(first, kind="BUILTIN_900", inputs=first.outputs, outputs=last.inputs[:1])
    data = write_model(replace(model, subgraphs=(replace(graph, operators=(first, new, last)),)))
    written = read_model(compile_model(plan(data, target)).data).subgraphs[0].operators[1]
    assert (written.kind, written.options) == (
        new.kind,
        read_model(data).subgraphs[0].operators[1].options,
    )
    assert written.options["stride_h"] == 1


def test_a_known_kind_with_unknown_options_stays_on_the_cpu():
    (operator,) = plan(NewerWriter([1]).model(network(kind="RELU"))).cpu_operators
    assert operator.reason == "its options are newer than our schema"


def test_options_that_may_call_a_subgraph_are_refused():
    model = network()
    model = replace(model, subgraphs=(*model.subgraphs, GraphBuilder().subgraph()))
    with pytest.raises(InputError, match=r"BUILTIN_900 .* may call subgraph 1"):
        plan(NewerWriter([1]).model(model))
