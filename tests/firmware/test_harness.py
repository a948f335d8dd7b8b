"""The job fails for each fault that it is there to find, and says which it is."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import compile_model
from npu_alloc.schedule.cpu import stripe_padding
from npu_alloc.verify.simulator.commands import read_payload
from tests.support.firmware import ROW_HAZARDS, U55, failure, trial_of
from tests.support.kernels import INT8, UINT8, bare, layer, simple
from tests.support.models import bottleneck, planned
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tflite_frontend.model.offline_plan import with_offline_plan
from tools.firmware import __main__ as job
from tools.firmware.judging import Result, Trial, excuse, judge
from tools.firmware.runtime import Firmware

SMALL = bottleneck(size=8, channels=16)


def with_operand(trial, position, edit):
    """`edit` changes that input of the first operator."""
    model = read_model(trial.data)
    (graph,) = model.subgraphs
    tensors, index = list(graph.tensors), graph.operators[0].inputs[position]
    tensors[index] = edit(tensors[index])
    graph = replace(graph, tensors=tuple(tensors))
    return replace(trial, data=write_model(replace(model, subgraphs=(graph,))))


@pytest.mark.parametrize("target", ["cpu", U55])
def test_too_small_an_arena(firmware, target):
    trial = trial_of(SMALL, target, kernels="helium")
    used = judge(trial, firmware, runs=1).ran.used
    assert "too small: allocating" in failure(firmware, replace(trial, arena=used - 32))


def test_too_small_an_arena_is_not_put_down_to_the_original(firmware):
    trial = trial_of(layer("conv", UINT8, (1, 6, 6, 3), 8), U55)
    assert "too small" in failure(firmware, replace(trial, arena=trial.arena // 2))


def test_a_write_below_the_arena(firmware):
    data = write_model(with_offline_plan(simple("RELU", INT8), [0, -16]))
    assert failure(firmware, Trial(data, 4096)) == "run 1 changes the guard below the arena"


def test_a_write_above_the_arena(firmware):
    """The slice's size says more than its output's shape, and the kernel believes it."""
    g = GraphBuilder()
    x = g.constant(np.ones(9000), INT8)
    data = write_model(
        g.model(g.apply("SLICE", x, g.constant([0]), g.constant([9000]), shape=(4,)))
    )
    assert failure(firmware, Trial(data, 4096)) == "run 1 changes the guard above the arena"


def test_a_stream_that_reaches_beyond_its_scratch(firmware):
    trial = with_operand(trial_of(SMALL, U55), 2, lambda tensor: replace(tensor, shape=(16,)))
    assert "the simulator stops a stream" in failure(firmware, trial)


def test_a_damaged_stream(firmware):
    def damaged(tensor):
        start = len(tensor.data) - 4 * len(read_payload(tensor.data)[1])
        return replace(tensor, data=tensor.data[:start] + b"\xff\x03" + tensor.data[start + 2 :])

    why = failure(firmware, with_operand(trial_of(SMALL, U55), 0, damaged))
    assert "the simulator stops a stream" in why


def test_a_payload_that_the_driver_refuses(firmware):
    def newer(tensor):  # Of the architecture.
        return replace(tensor, data=tensor.data[:15] + b"\x70" + tensor.data[16:])

    assert "run 1 fails" in failure(firmware, with_operand(trial_of(SMALL, U55), 0, newer))


@pytest.mark.parametrize(("target", "dtype"), [("cpu", INT8), (U55, INT8), (U55, UINT8)])
def test_wrong_outputs(firmware, target, dtype):
    right, wrong = (
        trial_of(layer("conv", dtype, (1, 6, 6, 3), 8, activation=name), target)
        for name in ("NONE", "RELU")
    )
    assert "differ from the original's" in failure(firmware, replace(right, data=wrong.data))


def test_wrong_outputs_are_not_excused_by_a_kernel_that_is_wrong_too(firmware):
    right, wrong = (
        trial_of(layer("conv", INT8, (1, 1, 64, 4), 8, (1, 3), 2, 1, "VALID", activation=name), U55)
        for name in ("NONE", "RELU")
    )
    assert "differ from the original's" in failure(firmware, replace(right, data=wrong.data))


def test_a_file_that_equals_the_reference_needs_an_excuse_to_differ_from_its_original():
    trial = trial_of(SMALL, "cpu")
    plan = trial.compiled.plan
    assert not excuse(trial.original, plan, is_as_on_host=True)
    assert "kernels" in excuse(trial.original, plan, is_as_on_host=False)
    assert "restated" in excuse(bare("ABS"), plan, is_as_on_host=True)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", [name for name in ROW_HAZARDS if name != "grouped"])
def test_stripes_that_ignore_cmsis_nn_do_go_wrong(firmware, monkeypatch, name):
    """A grouped convolution overruns its scratch, which shows only if a tensor lies behind that."""
    monkeypatch.setattr(stripe_padding, "needs_two_rows", lambda op, tensors: False)
    monkeypatch.setattr("npu_alloc.verify.plan.same_rows.check_same_rows", lambda *_: None)
    trial = trial_of(ROW_HAZARDS[name], "cpu", kernels="helium", max_extra_macs=100)
    assert judge(trial, firmware, runs=1).result is not Result.EQUAL


def test_a_run_that_never_ends(firmware):
    test, body, g = GraphBuilder("test"), GraphBuilder("body"), GraphBuilder()
    flag = test.input((1,), DataType.BOOL)
    callees = [
        test.subgraph(test.apply("LOGICAL_OR", flag, test.apply("LOGICAL_NOT", flag))),
        body.subgraph(body.apply("LOGICAL_NOT", body.input((1,), DataType.BOOL))),
    ]
    y = g.apply("WHILE", g.input((1,), DataType.BOOL), cond_subgraph_index=1, body_subgraph_index=2)
    trial = Trial(write_model(g.model(y, callees=callees)), 1 << 16)
    assert "is not done after 1 s" in failure(Firmware(seconds=1), trial)


@pytest.fixture
def run(firmware, capsys):
    def run(*arguments):
        return job.main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


def test_the_job_gives_a_line_for_each_model_of_a_folder(run, save):
    folder = save(SMALL, "good.tflite").parent
    save(bare("MyKernel"), "odd.tflite")
    status, out, _ = run(folder, "--accelerator-config", U55, "--optimise", "Performance")
    good, odd, total = out.splitlines()
    arena = compile_model(planned(SMALL, U55, optimise="Performance")).plan.arena.size.total
    assert good.startswith(f"good.tflite: equal, in {arena:,} B") and "streams: 3" in good
    assert odd.startswith("odd.tflite: cannot run: this firmware cannot run the original (")
    assert (status, total) == (job.PASSED, "1 equal, 1 cannot run")


def test_the_job_runs_a_compiled_file_in_a_given_arena(run, save, tmp_path):
    trial, path = trial_of(SMALL, U55), tmp_path / "compiled.tflite"
    path.write_bytes(trial.data)
    status, out, _ = run(path, "--arena", trial.arena, "--original", save(SMALL))
    assert status == job.PASSED and out.startswith("compiled.tflite: equal")
    status, out, _ = run(path, "--arena", "1K")
    assert status == job.FAILED and "FAILED, in 1,024 B: the arena is too small" in out


def test_the_job_says_what_it_cannot_try(run, save, tmp_path):
    status, _, err = run(tmp_path)
    assert status == job.BAD_INPUT and "holds no .tflite file" in err
    for arguments, words in (
        ([tmp_path / "absent.tflite"], "absent.tflite"),
        ([save(SMALL), "--accelerator-config", "ethos-u65-256"], "no driver for ethos-u65-256"),
        ([save(SMALL), "--original", save(bare("ABS"), "abs.tflite")], "other inputs or outputs"),
    ):
        status, out, _ = run(*arguments)
        assert status == job.BAD_INPUT and "not tried" in out and words in out
