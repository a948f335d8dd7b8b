"""Preserved and reserved bytes outlast a run, in the simulator and on the real runtime."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import Constraints, Memory, Rule, VerificationError, compile_model, verify_model
from npu_alloc.backends.tflm import npu_container
from npu_alloc.verify.simulator import Board, BoardRange, Simulator
from tests.support.boards import places
from tests.support.models import detector, planned
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType, Operator, Tensor
from tflite_frontend.model.offline_plan import read_offline_plan, with_offline_plan

pytestmark = pytest.mark.usefixtures("verified")


@pytest.mark.parametrize("preserves", [True, False])
def test_a_simulated_run_leaves_the_input_unchanged_only_if_it_is_preserved(preserves):
    result = planned(detector(), preserve_inputs=preserves)
    file = read_model(compile_model(result).data)
    board, start = Board([file]), places(result)["image"][1]
    image = np.random.RandomState(0).randint(-128, 128, (1, 32, 32, 3), np.int8)
    Simulator(file, None, board).invoke([image])
    assert (
        board.read(BoardRange(False, start, start + image.size)) == image.tobytes()
    ) == preserves


def test_verifying_notices_a_file_that_does_not_keep_its_promise():
    kept = planned(detector(), preserve_inputs=True)
    careless = compile_model(planned(detector()))
    with pytest.raises(VerificationError, match="preserved: 'image' of model is not intact"):
        verify_model(replace(careless, plan=replace(careless.plan, request=kept.request)))
    reserving = planned(
        detector(), constraints=Constraints(memories=[Memory("arena", reserved=[(0, 64)])])
    )
    with pytest.raises(VerificationError, match="reserved: the run changes what"):
        verify_model(replace(careless, plan=replace(careless.plan, request=reserving.request)))


def averaging():
    """Its MEAN asks the runtime for scratch, long after the last reader of its input."""
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 4, 4, 8), name="in"), 2, name="early"), 4)
    return g.model(g.mean(x, (1, 2)))


ON_CPU = {"ignore_ops": "CONV_2D,MEAN"}


def peeking(data, offset, size):
    """Return the model with one more output: those bytes of the arena, as a run leaves them. It is
    made from a tensor that is born at the very end, so the runtime holds nothing live for it
    before."""
    model = read_model(data)
    graph, offsets = model.subgraphs[0], read_offline_plan(model)
    count = len(graph.tensors)
    tensors = (Tensor(name, (size,), DataType.INT8) for name in ("late", "seen"))
    added = (
        Operator("RESHAPE", (source,), (result,), {"new_shape": (size,)}, "ReshapeOptions")
        for source, result in ((count, count), (count, count + 1))
    )
    graph = replace(
        graph,
        tensors=(*graph.tensors, *tensors),
        operators=(*graph.operators, *added),
        outputs=(*graph.outputs, count + 1),
    )
    return with_offline_plan(replace(model, subgraphs=(graph,)), [*offsets, offset, -1])


def test_the_real_runtime_keeps_a_preserved_input_from_kernel_scratch(tflite_micro, monkeypatch):
    image = np.random.RandomState(0).randint(-128, 128, (1, 4, 4, 8), np.int8)
    result = planned(
        averaging(),
        constraints=Constraints(rules=[Rule(name="in", offset=0, preserve=True)]),
        **ON_CPU,
    )

    def afterwards():
        ((_, seen),) = tflite_micro.run(
            peeking(compile_model(result).data, 0, image.size), [[image]]
        )
        return seen.tobytes()

    assert afterwards() == image.tobytes()
    monkeypatch.setattr(npu_container._NpuSubgraphWriter, "hold", lambda self: None)
    monkeypatch.setattr("npu_alloc.verify.container.check_kernel_scratch", lambda *_: None)
    assert afterwards() != image.tobytes()


@pytest.mark.parametrize(
    ("constraints", "what"),
    [
        (Constraints(rules=[Rule(name="in", preserve=True)]), "'in'"),
        (Constraints(rules=[Rule(name="early", preserve=True)]), "'early'"),
        (Constraints(memories=[Memory("arena", reserved=[(900, 1000)])]), "the bytes that"),
    ],
)
@pytest.mark.parametrize("ignored", ["MEAN", "CONV_2D,MEAN"])
def test_a_file_that_lets_the_runtime_lend_them_is_refused(monkeypatch, constraints, what, ignored):
    result = planned(averaging(), constraints=constraints, ignore_ops=ignored)
    compiled = compile_model(result)
    assert "RESHAPE" in compiled.kernels and verify_model(compiled).inexact == ()
    assert len(read_model(compiled.data).subgraphs[0].outputs) == 1
    monkeypatch.setattr(npu_container._NpuSubgraphWriter, "hold", lambda self: None)
    with pytest.raises(VerificationError, match=f"may lend {what}"):
        compile_model(result)


def test_a_model_that_ends_on_the_npu_needs_no_further_kernel():
    assert compile_model(planned(averaging(), preserve_inputs=True)).kernels == ("ethos-u",)
