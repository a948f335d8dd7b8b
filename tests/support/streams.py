"""This module looks into compiled files, and damages them."""

from dataclasses import replace

import numpy as np

from npu_alloc.verify.simulator.commands import actions, read_payload
from tflite_frontend import read_model, write_model

DMA_START, DMA_WAIT, KERNEL_WAIT, BLOCKDEP, BLOCK_DEPTH = 0x10, 0x11, 0x12, 0x12F, 0x117
IFM_BASE, OFM_BASE, OFM_STRIDE_Y, WEIGHT_BASE, SCALE_BASE = 0x4000, 0x4010, 0x4015, 0x4020, 0x4022
OFM_REGION, DMA_DESTINATION, ACTIVATION = 0x11F, 0x4031, 0x125
INPUT_END, ACCUMULATORS, SECOND_INPUT = 0x10D, 0x12D, 0x18D
PAD_TOP, UPSCALE, OFM_WIDTH, OFM_HEIGHT = 0x100, 0x107, 0x111, 0x112
KERNELS = ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE", "RESIZE")


def stream_tensors(model):
    return [op.inputs[0] for op in model.subgraphs[0].operators if op.custom_code == "ethos-u"]


def payloads(data):
    model = read_model(data)
    return [model.subgraphs[0].tensors[index].data for index in stream_tensors(model)]


def listing(data):
    """Return each action of the main subgraph's streams, with a copy of the registers."""
    return [
        (action, dict(registers))
        for payload in payloads(data)
        for action, _, registers in actions(*read_payload(payload))
    ]


def with_tensor(model, index, **changes):
    graph = model.subgraphs[0]
    tensors = list(graph.tensors)
    tensors[index] = replace(tensors[index], **changes)
    return replace(model, subgraphs=(replace(graph, tensors=tuple(tensors)), *model.subgraphs[1:]))


def edited(compiled, code, change, occurrence=None):
    """Change a command of the first stream, everywhere or at one occurrence.

    `change` maps its data word, or else its parameter, to a new one; or to None to drop it.
    """
    model = read_model(compiled.data)
    index = stream_tensors(model)[0]
    old = np.frombuffer(model.subgraphs[0].tensors[index].data, "<u4").tolist()
    words, new, seen = iter(old[8:]), [], 0
    for word in words:
        command = [word, next(words)] if word & 0x4000 else [word]
        if word & 0xFFFF == code:
            if occurrence in (None, seen):
                value = change(command[1] if command[1:] else word >> 16)
                if value is None:
                    command = []
                else:
                    command = [word, value] if command[1:] else [value << 16 | code]
            seen += 1
        new += command
    assert new != old[8:], "the edit changed nothing"
    payload = np.array([*old[:7], 2 | len(new) << 16, *new], "<u4").tobytes()
    model = with_tensor(model, index, data=payload, shape=(len(payload),))
    return replace(compiled, data=write_model(model))
