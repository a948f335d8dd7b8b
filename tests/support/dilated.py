"""This module has dilated convolutions in the form that Keras exports."""

from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType


def keras_dilated(g, x, rates, padding, kernel=3, depthwise=False):
    """This is what the converter writes for a dynamic batch: inner tensors have a batch of 1."""
    _, *sizes, depth = g.shape(x)
    margins, crops = [], []
    for size, rate in zip(sizes, rates, strict=True):
        total = (kernel - 1) * rate
        wanted = {"same": (total // 2, total - total // 2), "valid": (0, 0), "causal": (total, 0)}
        before, after = wanted[padding]
        spare = -(size + before + after) % rate
        margins.append((before, after + spare))
        crops.append((0, spare))
    dealt = [(n + sum(pair)) // rate for n, pair, rate in zip(sizes, margins, rates, strict=True)]
    blocks = g.constant(rates)
    x = g.apply("SPACE_TO_BATCH_ND", x, blocks, g.constant(margins), shape=(1, *dealt, depth))
    channels, made = depth if depthwise else 6, [n - kernel + 1 for n in dealt]
    if len(rates) == 1:
        x = g.apply("EXPAND_DIMS", x, g.constant(-3), shape=(1, 1, *dealt, depth))
        x = g.conv(x, channels, (1, kernel), padding="VALID", depthwise=depthwise)
        x = g.apply("RESHAPE", x, g.constant([-1, *made, channels]), shape=(1, *made, channels))
    else:
        x = g.conv(x, channels, kernel, padding="VALID", depthwise=depthwise)
    sizes = [n * rate - crop for n, rate, (_, crop) in zip(made, rates, crops, strict=True)]
    return g.apply("BATCH_TO_SPACE_ND", x, blocks, g.constant(crops), shape=(1, *sizes, channels))


def network(rates=(2, 3), padding="same", dtype=DataType.INT8, **fields):
    g = GraphBuilder()
    shape = (1, *(17, 19)[: len(rates)], 4)
    x = g.input(shape, dtype, shape_signature=(-1, *shape[1:]))
    return g.model(g.apply("RELU", keras_dilated(g, x, rates, padding, **fields), name="last"))


FORMS = [
    {"rates": rates, "padding": padding, **fields}
    for rates in ((2, 3), (4,))
    for padding in ("same", "valid", "causal")
    for fields in ({}, {"kernel": 2, "depthwise": True})
]
