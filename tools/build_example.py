"""This script writes an example: an int8 MobileNetV2-style classifier for 96x96 images, with random
weights. Beside it goes decide.tflite, which takes its scores and some sound, for trying a shared
arena.

Usage: python tools/build_example.py [PATH]
"""

from __future__ import annotations

import sys
from pathlib import Path

from tflite_frontend import Model, write_model
from tflite_frontend.model.builder import GraphBuilder, quantized

# Expansion, output channels, repeats, and the stride of the first repeat.
_STAGES = ((1, 8, 1, 1), (6, 8, 2, 2), (6, 16, 3, 2), (6, 24, 4, 2), (6, 32, 3, 1), (6, 56, 3, 2))


def _inverted_residual(
    g: GraphBuilder, source: int, expansion: int, channels: int, stride: int, name: str
) -> int:
    x, wide = source, g.shape(source)[3] * expansion
    if expansion > 1:
        x = g.conv(x, wide, kernel=1, activation="RELU6", name=f"{name}/expand")
    x = g.conv(x, wide, stride=stride, activation="RELU6", depthwise=True, name=f"{name}/depthwise")
    x = g.conv(x, channels, kernel=1, name=f"{name}/project")
    if g.shape(x) != g.shape(source):
        return x
    return g.binary("ADD", source, x, name=f"{name}/add", fused_activation_function="NONE")


def example_model() -> Model:
    g = GraphBuilder()
    x = g.conv(g.input((1, 96, 96, 3), name="image"), 16, stride=2, activation="RELU6", name="stem")
    for stage, (expansion, channels, repeats, stride) in enumerate(_STAGES, 1):
        for repeat in range(repeats):
            name = f"block_{stage}{'abcd'[repeat]}"
            x = _inverted_residual(g, x, expansion, channels, 1 if repeat else stride, name)
    x = g.conv(x, 256, kernel=1, activation="RELU6", name="head")
    x = g.reshape(g.mean(x, (1, 2), name="pool"), (1, 256))
    return g.model(g.softmax(g.fully_connected(x, 10, name="logits"), name="scores"))


def decision_model() -> Model:
    g = GraphBuilder(seed=1)
    scores = g.input((1, 10), quantization=quantized(1 / 256, -128), name="scores")
    x = g.conv(g.input((1, 49, 40, 1), name="sound"), 32, activation="RELU6", name="listen")
    x = g.conv(x, 16, stride=2, activation="RELU6", name="condense")
    heard = g.fully_connected(g.reshape(g.mean(x, (1, 2)), (1, 16)), 3, name="heard")
    seen = g.fully_connected(scores, 3, name="seen")
    return g.model(g.binary("ADD", heard, seen, name="decision", fused_activation_function="NONE"))


if __name__ == "__main__":
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "build/example.tflite")
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, model in (path.with_name("decide.tflite"), decision_model()), (path, example_model()):
        file.write_bytes(write_model(model))
        print(f"Wrote {file}")
