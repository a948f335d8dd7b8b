import pickle
import subprocess
import sys

import pytest

from npu_alloc.target.tflm.kernels import missing_kernel
from tests.support.kernels import (
    BOOL,
    FLOAT32,
    INT8,
    INT16,
    INT64,
    TYPES,
    UINT8,
    bare,
    builtin_models,
    simple,
    weighted,
)
from tflite_frontend import read_model, write_model
from tflite_frontend.model import schema
from tflite_frontend.model.graph import DataType, Operator

# The wheel runs these without an error, but its answers are wrong.
WRONG_ANSWERS = {
    "GREATER on int16",
    "TRANSPOSE_CONV on int16 with int16 weights",
    *(f"LOGICAL_{name} on {dtype}" for name in ("AND", "OR") for dtype in set(TYPES) - {BOOL}),
}

# Prints 1 or 0 for each model. The interpreter can abort, so it gets a process of its own.
RUNNER = """
import pickle, sys
import numpy as np
from tflite_micro.python.tflite_micro import runtime

arena_size, models = pickle.load(sys.stdin.buffer)
for data, inputs in models:
    try:
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_size)
        for index in range(inputs):
            details = interpreter.get_input_details(index)
            interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
        interpreter.invoke()
        print("ran", 1)
    except RuntimeError:
        print("ran", 0)
"""


def wheel_runs(files, arena_size=1 << 16):
    """Tell whether each file allocates and runs, and what the interpreter logged."""
    pytest.importorskip("tflite_micro")
    models = [(data, len(read_model(data).subgraphs[0].inputs)) for data in files]
    job = pickle.dumps((arena_size, models))
    child = subprocess.run([sys.executable, "-c", RUNNER], input=job, capture_output=True)
    log = child.stderr.decode(errors="replace")
    assert child.returncode == 0, log[-2000:]
    return [line == b"ran 1" for line in child.stdout.splitlines()], log


def missing(model):
    """Return the first kernel that a model lacks."""
    answers = (missing_kernel(op, graph) for graph in model.subgraphs for op in graph.operators)
    return next(filter(None, answers), None)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (simple("CAST", UINT8, FLOAT32), "CAST from uint8 to float32"),
        (simple("CAST", INT8, FLOAT32), None),
        (simple("DEQUANTIZE", DataType.FLOAT16, FLOAT32), "DEQUANTIZE from float16 to float32"),
        (simple("ARG_MAX", INT8, INT64), "ARG_MAX from int8 to int64"),
        (simple("SPLIT", UINT8), "SPLIT on uint8"),
        (simple("GATHER", INT8, constants=INT64), "GATHER on int8 with int64 indices"),
        (weighted("CONV_2D", UINT8, UINT8), "CONV_2D on uint8"),
        (weighted("CONV_2D", FLOAT32, INT8), "CONV_2D on float32 with int8 weights"),
        (weighted("TRANSPOSE_CONV", INT16, INT8), None),
        (bare("TOPK_V2"), "TOPK_V2"),
        (bare("MyKernel"), "the custom operator MyKernel"),
        (bare("CUSTOM"), "a custom operator with no name"),
        (bare("ethos-u"), None),
        (bare("SignalRfft"), None),
    ],
)
def test_messages(model, expected):
    assert missing(model) == expected


@pytest.mark.parametrize("inputs", [(), (None, None, None), (9, -9, 9), (0,), (0, None)])
@pytest.mark.parametrize("outputs", [(), (9,)])
def test_absent_tensors_are_no_reason_to_warn(inputs, outputs):
    graph = bare("ABS").subgraphs[0]
    for kind in schema.OPERATOR_CODES:
        answer = missing_kernel(Operator(kind, inputs, outputs), graph)
        assert answer in (None, kind, missing(bare(kind)))


def test_types_agree_with_the_wheel():
    pytest.importorskip("tflite_micro")
    models = list(builtin_models())
    models += [simple(kind, INT8, constants=INT64) for kind in ("GATHER", "GATHER_ND")]
    results, _ = wheel_runs([write_model(model) for model in models])
    disagreements = [
        (graph.operators[0].kind, [str(tensor.dtype) for tensor in graph.tensors], ran)
        for model, ran in zip(models, results, strict=True)
        for graph in model.subgraphs
        if ran != (missing(model) is None or missing(model) in WRONG_ANSWERS)
    ]
    assert not disagreements


def test_operators_called_absent_are_unknown_to_the_wheel():
    kinds = [kind for kind in schema.OPERATOR_CODES if missing(bare(kind)) == kind]
    results, log = wheel_runs([write_model(bare(kind)) for kind in [*kinds, "MyKernel"]])
    assert not any(results)
    assert log.count("Failed to get registration") == len(results) > 100


def test_real_models_run_exactly_when_no_kernel_is_missing(real_model):
    data = real_model.read_bytes()
    model = read_model(data)
    if any(op.label == "ethos-u" for graph in model.subgraphs for op in graph.operators):
        pytest.skip("the wheel has no NPU")
    (ran,), log = wheel_runs([data], arena_size=1 << 26)
    assert ran == (missing(model) is None), missing(model) or log
