import io
import math
import zipfile
from dataclasses import replace

import flatbuffers
import numpy as np
import pytest
import tflite
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc.verify.reference.interpreters import LITERT, TFLITE_MICRO
from tests.support.models import bottleneck
from tflite_frontend import ModelError, read_model, write_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Operator, Quantization, Tensor
from tflite_frontend.model.offline_plan import (
    read_offline_plan,
    with_offline_plan,
    without_offline_plan,
)
from tflite_frontend.model.patching import patch_model

PLAN = "OfflineMemoryAllocation"
SMALL = write_model(bottleneck(6, 8))


@pytest.fixture(scope="module")
def fb():
    """Give a newer schema than ours, with a reader that shares no code with ours."""
    return pytest.importorskip("tflite_micro.python.tflite_micro.runtime").schema_fb


def unpack(fb, data):
    return fb.ModelT.InitFromPackedBuf(data, 0)


def pack(tree):
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def made(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


def plain(value):
    """Return an unpacked table in a form that can be compared."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if hasattr(value, "__dict__"):
        return {name: plain(item) for name, item in vars(value).items()}
    return value


def planned(model, step=0):
    """With a step, each tensor gets that many bytes of its own."""
    count = len(model.tensors_by_id())
    return with_offline_plan(model, [n * step if step else -1 for n in range(count)])


def with_graph(model, number=0, **changes):
    graphs = list(model.subgraphs)
    graphs[number] = replace(graphs[number], **changes)
    return replace(model, subgraphs=tuple(graphs))


def with_tensor(model, index, **changes):
    tensors = list(model.subgraphs[0].tensors)
    tensors[index] = replace(tensors[index], **changes)
    return with_graph(model, tensors=tuple(tensors))


def first_reader(graph):
    return next(at for at, op in enumerate(graph.operators) if op.inputs)


def with_copies(model, count=1, number=0):
    """The first operator with an input gets it through a chain of SLICEs that take everything."""
    graph = model.subgraphs[number]
    at = first_reader(graph)
    first, *others = graph.operators[at:]
    tensors, slices, source = list(graph.tensors), [], first.inputs[0]
    like = tensors[source]
    for _ in range(count):
        for values in ([0] * len(like.shape), like.shape):
            data = np.array(values, "<i4").tobytes()
            tensors.append(Tensor("", (len(values),), DataType.INT32, data=data))
        tensors.append(replace(like, name="copy", data=None))
        result = len(tensors) - 1
        inputs = (source, result - 2, result - 1)
        slices.append(Operator("SLICE", inputs, (result,), {}, "SliceOptions"))
        source = result
    first = replace(first, inputs=(source, *first.inputs[1:]))
    operators = (*graph.operators[:at], *slices, first, *others)
    return with_graph(model, number, tensors=tuple(tensors), operators=operators)


def data_places(data):
    root = tflite.Model.GetRootAs(data)
    tables = (root.Buffers(n) for n in range(root.BuffersLength()))
    return [table._tab.Vector(table._tab.Offset(4)) for table in tables if table.DataLength()]


def with_labels(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return file.getvalue()


def archived(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def kept(data):
    """Return all but the directory of its archive, whose offsets follow the file."""
    return data[: data.index(b"PK\1\2")] if data[-22:].startswith(b"PK\5\6") else data


def output(interpreter, data):
    """It runs these very bytes, which `Interpreter.run` would write anew."""
    pytest.importorskip(interpreter.package)
    image = np.random.RandomState(0).randint(-128, 128, (1, 6, 6, 4)).astype(np.int8)
    return interpreter.run_file(data, [[image]], 1, 1 << 20)[0][0].tolist()


def test_a_model_built_in_memory_is_written():
    assert patch_model(bottleneck(6, 8)) == SMALL


def test_a_real_model_keeps_every_byte(fb, real_model):
    data = real_model.read_bytes()
    model = read_model(data)
    edited = planned(with_copies(model))
    patched = patch_model(edited)
    assert read_model(patched) == edited
    front = len(patched) - len(data)
    assert front % 16 == 0
    assert all(place % 16 == 0 for place in data_places(patched) if place < front)
    if read_offline_plan(model) is None:
        assert kept(patched[front:]) == kept(data)
    if zipfile.is_zipfile(real_model):
        assert archived(patched) == archived(data)

    before, after = (plain(unpack(fb, file)) for file in (data, patched))
    old, new = before["subgraphs"][0], after["subgraphs"][0]
    assert new["tensors"][:-3] == old["tensors"]
    at = first_reader(model.subgraphs[0])
    assert new["operators"][:at] == old["operators"][:at]
    assert new["operators"][at + 2 :] == old["operators"][at + 1 :]
    for name in ("version", "description", "metadataBuffer", "signatureDefs"):
        assert after[name] == before[name]


@pytest.mark.parametrize("interpreter", [TFLITE_MICRO, LITERT], ids=lambda item: item.package)
def test_a_patched_model_gives_the_same_answers(interpreter):
    patched = patch_model(planned(with_copies(read_model(with_labels(SMALL)), 2), step=512))
    assert output(interpreter, patched) == output(interpreter, SMALL)


def test_tflite_micro_follows_a_plan_that_was_overwritten():
    model = read_model(patch_model(planned(read_model(SMALL), step=512)))
    overlapping = patch_model(with_offline_plan(model, [0] * len(model.tensors_by_id())))
    assert len(overlapping) == len(model.file)
    assert output(TFLITE_MICRO, overlapping) != output(TFLITE_MICRO, model.file)


def test_nothing_is_written_for_no_change_even_with_nan():
    g = GraphBuilder()
    x = g.input((4,), quantization=Quantization((math.nan,), (0,), 0, (math.nan,), (1.0,)))
    data = write_model(g.model(g.apply("LEAKY_RELU", x, alpha=math.nan))) + b"tail"
    assert patch_model(read_model(data)) == data


def test_new_tables_share_what_they_can():
    model = with_tensor(with_copies(read_model(SMALL), 3), 1, name="renamed")
    patched = patch_model(model)
    assert read_model(patched) == model
    old, new = tflite.Model.GetRootAs(SMALL), tflite.Model.GetRootAs(patched)
    assert new.BuffersLength() == old.BuffersLength() + 2
    assert new.OperatorCodesLength() == old.OperatorCodesLength() + 1
    graph = new.Subgraphs(0)
    assert len({graph.Operators(n).BuiltinOptions().Pos for n in range(3)}) == 1
    for index in (1, graph.TensorsLength() - 1):
        assert graph.Tensors(index).Quantization()._tab.Pos > len(patched) - len(SMALL)


def test_a_later_subgraph_is_patched_alone():
    graph = bottleneck(6, 8).subgraphs[0]
    data = write_model(replace(bottleneck(), subgraphs=(graph, graph)))
    model = with_copies(read_model(data), number=1)
    patched = patch_model(model)
    assert read_model(patched) == model
    assert tflite.Model.GetRootAs(patched).Subgraphs(0)._tab.Pos > len(patched) - len(data)


def test_a_file_without_buffers_gets_the_empty_one_first(fb):
    g = GraphBuilder()
    tree = unpack(fb, write_model(g.model(g.input((4,)))))
    tree.buffers = tree.metadata = None
    model = read_model(pack(tree))
    assert patch_model(model) == model.file
    assert read_model(patch_model(planned(model))) == planned(model)


def test_a_plan_is_replaced_and_removed():
    model = read_model(SMALL)
    twice = replace(model, metadata=((PLAN, b"one"), ("other", b"x"), (PLAN, b"two")))
    data = write_model(twice)
    patched = patch_model(planned(read_model(data)))
    assert read_model(patched) == planned(twice)
    assert patched.count(PLAN.encode()) == data.count(PLAN.encode())
    assert len(data_places(patched)) == len(data_places(data))

    again = patch_model(planned(read_model(patched), step=512))
    assert read_model(again) == planned(twice, step=512)
    assert len(again) == len(patched)
    stripped = patch_model(without_offline_plan(read_model(again)))
    assert read_model(stripped).metadata == (("other", b"x"),)


@pytest.mark.parametrize("sharer", ["tensor", "entry", "list", "table"])
def test_a_plan_does_not_overwrite_what_it_shared(fb, sharer):
    model = read_model(SMALL)
    weights = model.subgraphs[0].tensors[1].data
    old = weights if sharer == "tensor" else b"\x07" * len(weights)
    other = old if sharer == "entry" else b"x"
    data = bytearray(write_model(replace(model, metadata=(("other", other), (PLAN, old)))))
    root = tflite.Model.GetRootAs(data)
    index = root.Metadata(1).Buffer()
    if sharer == "table":  # The other entry's buffer becomes the same table.
        place = root._tab.Vector(root._tab.Offset(12)) + 4 * (index - 1)
        data[place : place + 4] = (root.Buffers(index)._tab.Pos - place).to_bytes(4, "little")
    if sharer == "list":
        tree = unpack(fb, data)
        tree.metadataBuffer = [index]
        data = pack(tree)
    model = read_model(bytes(data))
    model = replace(model, metadata=(model.metadata[0], (PLAN, bytes(len(old)))))
    patched = patch_model(model)
    assert read_model(patched) == model
    shared = index - 1 if sharer == "table" else index
    assert bytes(unpack(fb, patched).buffers[shared].data) == old
    assert patched.count(PLAN.encode()) == 1


@pytest.fixture
def exotic(fb):
    """Build SMALL with much that the records do not hold. Its last two operators read as equal."""
    tree = unpack(fb, SMALL)
    graph = tree.subgraphs[0]
    graph.debugMetadataIndex = 0
    graph.tensors[1].sparsity = made(fb.SparsityParametersT, traversalOrder=[0, 1, 2, 3])
    graph.tensors[1].variantTensors = [made(fb.VariantSubTypeT, shape=[2])]
    custom = graph.tensors[1].quantization
    custom.detailsType = fb.QuantizationDetails.CustomQuantization
    custom.details = made(fb.CustomQuantizationT, custom=[1, 2, 3])
    tree.operatorCodes.append(made(fb.OperatorCodeT, deprecatedBuiltinCode=127, builtinCode=999))
    for n in range(2):
        graph.operators.append(
            made(
                fb.OperatorT,
                opcodeIndex=len(tree.operatorCodes) - 1,
                inputs=[0],
                builtinOptions2Type=fb.BuiltinOptions2.StablehloCaseOptions,
                builtinOptions2=made(fb.StablehloCaseOptionsT, branchSubgraphIndices=[n]),
                debugMetadataIndex=n,
            )
        )
    tree.metadataBuffer = [2]
    tree.externalBufferGroups = [made(fb.ExternalBufferGroupT, name="group")]
    tree.externalBuffers = [made(fb.ExternalBufferT, id=5, length=9)]
    return tree


def test_what_the_records_do_not_hold_survives(fb, exotic):
    model = with_tensor(read_model(pack(exotic)), 1, name="renamed")
    first, second, _, *unknown = model.subgraphs[0].operators
    patched = patch_model(with_graph(model, operators=(*unknown, first, second)))
    expected = plain(unpack(fb, model.file))
    graph = expected["subgraphs"][0]
    graph["operators"] = [graph["operators"][n] for n in (3, 4, 0, 1)]
    graph["tensors"][1]["name"] = b"renamed"
    assert plain(unpack(fb, patched)) == expected


def test_custom_quantisation_does_not_spread(fb, exotic):
    model = read_model(pack(exotic))
    model = with_tensor(model, 4, quantization=model.subgraphs[0].tensors[1].quantization)
    assert unpack(fb, patch_model(model)).subgraphs[0].tensors[4].quantization.details is None


def test_an_edit_that_would_lose_something_is_refused(exotic):
    with pytest.raises(ModelError, match="lose its sparse layout"):
        patch_model(with_tensor(read_model(pack(exotic)), 1, data=b"other"))


def test_a_rewired_operator_keeps_options_that_we_cannot_read(fb, exotic):
    model = read_model(pack(exotic))
    rewired = replace(model.subgraphs[0].operators[-1], inputs=(3,))
    (op,) = unpack(fb, patch_model(with_graph(model, operators=(rewired,)))).subgraphs[0].operators
    assert (list(op.inputs), list(op.builtinOptions2.branchSubgraphIndices)) == ([3], [1])


@pytest.mark.parametrize("changes", [{"outputs": (3,)}, {"name": "other"}, {"tensors": ()}])
def test_an_edit_that_is_not_carried_is_not_ignored(changes):
    with pytest.raises(ValueError, match="a patch can only"):
        patch_model(with_graph(read_model(SMALL), **changes))


def with_extra_field(fb, monkeypatch, kind):
    """Build SMALL, in which each table of one kind holds 77 in slot 20."""
    end = getattr(fb, f"{kind}End")

    def longer_end(builder):
        builder.PrependInt32Slot(20, 77, 0)
        return end(builder)

    monkeypatch.setattr(fb, f"{kind}Start", lambda builder: builder.StartObject(21))
    monkeypatch.setattr(fb, f"{kind}End", longer_end)
    return read_model(pack(unpack(fb, SMALL)))


@pytest.mark.parametrize(
    ("kind", "find"),
    [
        ("Tensor", lambda root: root.Subgraphs(0).Tensors(0)),
        ("Operator", lambda root: root.Subgraphs(0).Operators(2)),
        ("Buffer", lambda root: root.Buffers(1)),
        ("OperatorCode", lambda root: root.OperatorCodes(0)),
    ],
)
def test_an_unknown_field_survives_in_a_table_that_stays(fb, monkeypatch, kind, find):
    patched = patch_model(planned(with_copies(with_extra_field(fb, monkeypatch, kind))))
    table = find(tflite.Model.GetRootAs(patched))._tab
    assert table.GetSlot(44, 0, flatbuffers.number_types.Int32Flags) == 77


@pytest.mark.parametrize(("kind", "harmless"), [("Model", replace), ("SubGraph", planned)])
def test_an_unknown_field_is_refused_in_a_table_that_changes(fb, monkeypatch, kind, harmless):
    model = with_extra_field(fb, monkeypatch, kind)
    assert patch_model(harmless(model)).endswith(model.file)
    with pytest.raises(ModelError, match=f"a {kind} table .* field 20 is newer"):
        patch_model(with_copies(model))


def stored_outside(tree, start=4096):
    """It packs a model with its weights and custom options after the flatbuffer."""
    tail = b""
    for buffer in tree.buffers[1:]:
        tail += bytes(-len(tail) % 16)
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail += bytes(buffer.data)
        buffer.data = None
    for op in tree.subgraphs[0].operators:
        if op.customOptions:
            op.largeCustomOptionsOffset = start + len(tail)
            op.largeCustomOptionsSize = len(op.customOptions)
            tail += op.customOptions
            op.customOptions = None
    assert len(pack(tree)) <= start
    return pack(tree).ljust(start, b"\0") + tail


@pytest.mark.parametrize("interpreter", [TFLITE_MICRO, LITERT], ids=lambda item: item.package)
def test_weights_after_the_flatbuffer_move_inside(fb, interpreter):
    model = read_model(with_labels(stored_outside(unpack(fb, SMALL))))
    patched = patch_model(model)
    assert [patched.count(t.data) for t in model.tensors_by_id() if t.data] == [1] * 6
    assert {place % 16 for place in data_places(patched)} == {0}
    assert archived(patched) == {"labels.txt": b"cat\ndog\n"}
    assert output(interpreter, patched) == output(interpreter, SMALL)


def test_large_custom_options_move_inside(fb, exotic):
    exotic.subgraphs[0].operators[-1].customOptions = b"large options"
    expected = plain(unpack(fb, pack(exotic)))
    patched = patch_model(read_model(stored_outside(exotic) + b"tail"))
    assert plain(unpack(fb, patched)) == expected
    assert patched.count(b"large options") == 1
    assert patched.endswith(b"\0tail")


def test_bytes_between_the_moved_ranges_stay(fb):
    tree = unpack(fb, SMALL)
    tree.buffers += [made(fb.BufferT, offset=4096 + n, size=5) for n in (0, 0, 9)]
    patched = patch_model(read_model(pack(tree).ljust(4096, b"\0") + b"firstkeepother"))
    assert patched.endswith(b"\0keep")
    assert (patched.count(b"first"), patched.count(b"other")) == (1, 1)


@pytest.mark.parametrize("text", [b"wide", b"cat\n"], ids=["flatbuffer", "archive"])
def test_a_range_that_is_part_of_something_else_is_not_cut(fb, text):
    tree = unpack(fb, SMALL)
    tree.buffers.append(made(fb.BufferT, offset=2, size=len(text)))
    tree.buffers[-1].offset = with_labels(pack(tree)).rindex(text)
    data = with_labels(pack(tree))
    patched = patch_model(read_model(data))
    assert kept(patched).endswith(kept(data)) and archived(patched) == archived(data)
    assert bytes(unpack(fb, patched).buffers[-1].data) == text


def test_a_model_too_large_for_a_flatbuffer_is_refused(monkeypatch):
    monkeypatch.setattr(flatbuffers.Builder, "MAX_BUFFER_SIZE", 2048)
    with pytest.raises(ModelError, match="too large"):
        patch_model(planned(read_model(SMALL)))


_PLANNED = write_model(planned(bottleneck(6, 4)))


@given(
    st.dictionaries(st.integers(0, len(_PLANNED) - 1), st.integers(0, 255), min_size=1, max_size=3)
)
def test_a_mutated_file_is_patched_or_refused_by_name(changes):
    try:
        model = read_model(bytes(changes.get(n, byte) for n, byte in enumerate(_PLANNED)))
        tensors = (*model.subgraphs[0].tensors, Tensor("new", (), DataType.INT8, quantized(0.5)))
        model = planned(with_graph(model, tensors=tensors), step=16)
        patched = patch_model(model)
    except ModelError:
        return
    assert repr(read_model(patched)) == repr(model)
