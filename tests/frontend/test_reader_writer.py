import struct
from dataclasses import FrozenInstanceError, replace

import flatbuffers
import pytest
import tflite
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import InputError, plan
from tests.support.models import bottleneck
from tflite_frontend import ModelError, read_model, write_model
from tflite_frontend.model import schema
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType, Operator, Quantization, Signature
from tools.build_example import example_model


def with_operator(model, position, **changes):
    graph = model.subgraphs[0]
    operators = list(graph.operators)
    operators[position] = replace(operators[position], **changes)
    return replace(model, subgraphs=(replace(graph, operators=tuple(operators)),))


def test_everything_survives_a_round_trip():
    g = GraphBuilder()
    for dtype in DataType:
        g.input((3, 5), dtype, shape_signature=(-1, 5))
    state = g.tensor((2,), is_variable=True, name="state \udcff")
    g.tensor((2,), quantization=Quantization((0.5, 0.25), (1, -2), 0, (-1.0,), (2.0,)))
    g.operators += [
        Operator("CUSTOM", (0, None, state), (), custom_code="Mine", custom_options=b"\x00\xff"),
        Operator("BUILTIN_250", (1,), (), version=3, intermediates=(2,)),
        Operator("BUCKETIZE", (0,), (), {"boundaries": (0.5, 2.0)}, "BucketizeOptions"),
        Operator(
            "STABLEHLO_TRANSPOSE", (0,), (), {"permutation": (1, 0)}, "StablehloTransposeOptions"
        ),
        Operator(
            "VAR_HANDLE", (), (), {"container": b"c", "shared_name": b"n"}, "VarHandleOptions"
        ),
    ]
    model = replace(
        g.model(0, callees=[GraphBuilder("other").subgraph()]),
        description="about",
        metadata=(("labels", b"a,b"),),
        signatures=(Signature("serve", 0, (("x", 0),), (("y", 0),)),),
    )
    assert read_model(write_model(model)) == model


def test_real_model_survives_a_round_trip(real_model):
    model = read_model(real_model.read_bytes())
    assert read_model(write_model(model)) == model


def test_every_options_table_can_be_written_and_read():
    g = GraphBuilder()
    tables = [name for slot in schema.OPTION_TABLES for code, name in slot.items() if code]
    g.operators += [Operator("ADD", (), (), {}, table) for table in tables]
    model = read_model(write_model(g.model()))
    assert [op.options_table for op in model.subgraphs[0].operators] == tables
    assert read_model(write_model(model)) == model


def test_the_graph_is_immutable():
    operator = bottleneck().subgraphs[0].operators[0]
    with pytest.raises(FrozenInstanceError):
        operator.kind = "ADD"
    with pytest.raises(TypeError):
        operator.options["stride_h"] = 2


@pytest.mark.parametrize(("dtype", "size"), [("INT4", 8), ("BOOL", 15), ("COMPLEX128", 240)])
def test_sizes_follow_the_type(dtype, size):
    g = GraphBuilder()
    assert g.tensors[g.tensor((3, 5), DataType[dtype])].size_bytes == size


def test_constants_are_aligned_in_the_file():
    model = bottleneck()
    data = write_model(model)
    constants = [tensor.data for tensor in model.subgraphs[0].tensors if tensor.data]
    assert {data.index(constant) % 16 for constant in constants} == {0}


@pytest.mark.parametrize(("slot", "width"), [(4, 1), (10, 4)])
def test_either_operator_code_field_is_enough(slot, width):
    data = bytearray(write_model(bottleneck()))
    table = tflite.Model.GetRootAs(data).OperatorCodes(0)._tab
    at = table.Pos + table.Offset(slot)
    data[at : at + width] = bytes(width)
    assert read_model(bytes(data)).subgraphs[0].operators[0].kind == "CONV_2D"


def one_constant_file(**tensor_fields):
    """Return a file whose one constant lies after the flatbuffer, at byte 1,024."""
    builder = flatbuffers.Builder()

    def vector(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def table(name, **fields):
        return schema.write_table(builder, name, fields)

    fields = {name: table(value) for name, value in tensor_fields.items()}
    graph = table("SubGraph", Tensors=vector(table("Tensor", Buffer=1, **fields)))
    buffers = vector(table("Buffer"), table("Buffer", Offset=1024, Size=4))
    builder.Finish(table("Model", Subgraphs=vector(graph), Buffers=buffers), b"TFL3")
    return bytes(builder.Output()).ljust(1024, b"\0") + struct.pack("<f", 2.5)


def test_buffers_after_the_flatbuffer_are_read():
    assert read_model(one_constant_file()).subgraphs[0].tensors[0].values() == 2.5
    with pytest.raises(ModelError, match="ends before its weights"):
        read_model(one_constant_file()[:-1])


def test_the_writer_refuses_to_drop_what_the_records_do_not_hold():
    model = read_model(one_constant_file(Sparsity="SparsityParameters"))
    assert model.subgraphs[0].tensors[0].is_sparse
    with pytest.raises(ModelError, match="would lose the sparse"):
        write_model(model)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"inputs": (99,)}, "names tensor 99"),
        ({"inputs": (9,)}, "cycle"),
        ({"outputs": (3,)}, "already has a producer"),
        ({"outputs": (1,)}, "is a constant"),
        ({"options": {"then_subgraph_index": 4}, "options_table": "IfOptions"}, "subgraph 4"),
    ],
)
def test_a_broken_graph_is_refused(changes, cause):
    with pytest.raises(ModelError, match=cause):
        read_model(write_model(with_operator(bottleneck(), 1, **changes)))


_EXAMPLE = write_model(example_model())
_SMALL = write_model(bottleneck(6, 4))


@given(st.integers(0, len(_EXAMPLE) - 64))
def test_a_truncated_file_is_refused(length):
    with pytest.raises(ModelError):
        read_model(_EXAMPLE[:length])


@given(
    st.dictionaries(st.integers(0, len(_SMALL) - 1), st.integers(0, 255), min_size=1, max_size=4)
)
def test_a_mutated_file_is_planned_or_refused_by_name(changes):
    data = bytes(changes.get(index, byte) for index, byte in enumerate(_SMALL))
    try:
        sram = plan(data).memory["Sram"]
    except InputError as error:
        assert str(error).startswith("model: ")
    else:
        assert sram.used >= sram.lower_bound
