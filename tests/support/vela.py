"""This module runs Vela, on whose output the simulator is calibrated."""

import tempfile
from pathlib import Path

import numpy as np

from npu_alloc.support import child_process
from npu_alloc.verify.reference.original import random_inputs, run_original
from npu_alloc.verify.simulator import Simulator
from tflite_frontend import read_model, write_model


def _compile(data, flags):
    from ethosu.vela.vela import main

    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "m.tflite").write_bytes(data)
        assert not main([f"{folder}/m.tflite", "--output-dir", folder, *flags])
        return (Path(folder) / "m_vela.tflite").read_bytes()


def compiled_by_vela(model, accelerator="ethos-u55-128", optimise="Size", *others):
    flags = ["--accelerator-config", accelerator, "--optimise", optimise, *others]
    return child_process.call(_compile, write_model(model), flags)


def largest_error(model, data, runs=2):
    """Return a compiled file's largest error on the simulator, against the reference kernels."""
    graph = model.subgraphs[0]
    everything = {(0, position) for position in range(len(graph.operators))}
    expected = run_original(model, random_inputs(graph, runs, 0), everything)
    simulator = Simulator(read_model(data), expected.interpreter.run)
    return max(
        np.abs(values.ravel().astype(float) - tensors[index].ravel()).max()
        for inputs, tensors in zip(expected.inputs, expected.tensors, strict=True)
        for index, values in zip(graph.outputs, simulator.invoke(inputs), strict=True)
    )
