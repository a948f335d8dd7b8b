"""This module has models for a part with no NPU, and ways to look at what is written for them."""

import numpy as np
from hypothesis import strategies as st

from npu_alloc import compile_model, json_report, verify_model
from tests.support.models import planned
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType, Model

_KINDS = "conv depthwise depthwise pool add unary join pad slice view residual"
PLAIN = {"fused_activation_function": "NONE"}


def on_cpu(model, **options):
    return planned(model, "cpu", **options)


def written(result):
    return read_model(compile_model(result).data)


def kinds(model):
    return [op.kind for graph in model.subgraphs for op in graph.operators]


def proved(result):
    """It runs it on TFLite Micro, and gives the report of the arena, which must be true there."""
    compiled = compile_model(result)
    assert verify_model(compiled).interpreted
    arena = json_report(compiled.plan)["arena"]
    estimate, least = (
        arena["with_other_kernels"].get("reference", arena["total"]),
        arena["measured"],
    )
    assert least["smallest"] <= estimate <= max(least["smallest"] * 1.05, least["smallest"] + 256)
    return arena


def funnel(g=None, x=None, size=32, channels=48):
    """The model is narrow at both ends and wide in the middle."""
    g = g or GraphBuilder()
    x = g.input((1, size, size, 4), name="in") if x is None else x
    wide = g.conv(g.conv(x, channels, kernel=1, name="wide"), channels, depthwise=True, name="deep")
    return g, g.conv(wide, 4, kernel=1, name="out")


def funnel_model(**sizes):
    g, y = funnel(**sizes)
    return g.model(y)


@st.composite
def images(draw):
    """Build networks whose feature maps repay stripes, with the kinds of operator that have
    them."""
    g = GraphBuilder(seed=draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from([DataType.INT8, DataType.INT8, DataType.INT16, DataType.FLOAT32]))
    shape = (
        1,
        draw(st.integers(16, 45)),
        draw(st.sampled_from([8, 11, 16])),
        draw(st.integers(1, 4)),
    )
    made = [g.input(shape, dtype)]
    made.append(g.conv(made[0], draw(st.sampled_from([24, 33, 48])), draw(st.integers(1, 3))))
    for _ in range(draw(st.integers(1, 5))):
        made.append(_layer(draw, g, made[-1] if draw(st.integers(0, 7)) else made[1], made))
    last = g.conv(made[-1], 2, 1)
    return g.model(last, *draw(st.sampled_from([(), (), (), (), (made[-1],), (made[0],)])))


def _layer(draw, g, x, made):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    _, height, width, depth = shape = g.shape(x)
    kernel, stride = (one_of(1, 2, 3, 3, 4, 5), one_of(1, 2, 3)), (one_of(1, 1, 2, 3), one_of(1, 2))
    dilation = one_of(1, 1, 1, 2)
    fits = (kernel[0] - 1) * dilation < height and (kernel[1] - 1) * dilation < width
    padding = one_of("SAME", "SAME", "VALID") if fits else "SAME"
    kind = one_of(*_KINDS.split())
    if kind == "conv":
        return g.conv(x, one_of(4, 9), kernel, stride, dilation, padding)
    if kind == "depthwise":
        return g.conv(x, depth, kernel, stride, dilation, padding, "RELU6", depthwise=True)
    if kind == "pool":
        return g.pool(one_of("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, kernel, stride, padding)
    if kind == "add":
        values = np.arange(depth) % 5
        others = [t for t in made if g.shape(t) == shape], [g.constant(values, g.tensors[x].dtype)]
        operands = (x, one_of(*one_of(*others)))[:: one_of(1, -1)]
        return g.binary(one_of("ADD", "SUB", "MUL"), *operands, **PLAIN)
    if kind == "unary":
        return g.apply("LEAKY_RELU", x, alpha=0.25) if one_of(0, 1) else g.apply("RELU", x)
    if kind == "join":
        alike = [t for t in made if g.shape(t) == shape]
        return g.concatenate([x, one_of(*alike), x][: one_of(2, 3)], one_of(1, 1, 2, 3))
    if kind == "pad":
        x = g.pad(x, [(0, 0), (one_of(0, 1, 3), one_of(2, 4)), (1, 1), (0, 0)])
        return g.conv(x, depth, 3, stride, padding="VALID", depthwise=True)
    if kind == "slice":
        begin = [0, draw(st.integers(0, height // 3)), one_of(0, 0, width // 2), 0]
        size = tuple(size - start for size, start in zip(shape, begin, strict=True))
        return g.apply("SLICE", x, g.constant(begin), g.constant(size), shape=size)
    if kind == "residual":
        return g.binary("ADD", x, g.conv(x, depth, kernel, depthwise=True), **PLAIN)
    return g.reshape(x, (1, width, height, depth))


@st.composite
def programs(draw):
    """Build float models with IF, WHILE, CALL_ONCE, variables and resource variables, in any
    subgraph."""
    return _Programs(draw).model()


class _Programs:
    SHAPE = 1, 16, 4, 4

    def __init__(self, draw):
        self._draw, self._graphs, self._resources = draw, [None], 0

    def model(self):
        g = GraphBuilder()
        x = g.input(self.SHAPE, DataType.FLOAT32)
        flag = g.input((1,), DataType.BOOL)
        if self._one_of(True, False):
            start = GraphBuilder("start")
            values = start.constant(np.full(self.SHAPE, 0.5), DataType.FLOAT32)
            start.operator("ASSIGN_VARIABLE", [self._handle(start, 0), values], [])
            g.operator("CALL_ONCE", [], [], init_subgraph_index=self._add(start.subgraph()))
            self._resources = 1
        made = self._steps(g, x, flag, depth=0)
        self._graphs[0] = g.subgraph(*dict.fromkeys([made[-1], self._one_of(*made[1:])]))
        return Model(tuple(self._graphs))

    def _one_of(self, *choices):
        return self._draw(st.sampled_from(choices))

    def _add(self, graph):
        self._graphs.append(graph)
        return len(self._graphs) - 1

    def _handle(self, g, number):
        handle = g.tensor((), DataType.RESOURCE)
        g.operator("VAR_HANDLE", [], [handle], container="", shared_name=f"resource_{number}")
        return handle

    def _steps(self, g, x, flag, depth):
        made = [x]
        for _ in range(self._draw(st.integers(1, 5 - depth))):
            steps = [self._arithmetic, self._variable, self._mean, self._funnel, self._halves]
            steps += [self._if, self._while] * (depth < 2) + [self._resource] * self._resources
            source = self._one_of(made[-1], made[-1], *made)
            made.append(self._one_of(*steps)(g, source, made, flag, depth))
        return made

    def _arithmetic(self, g, x, made, flag, depth):
        return g.apply(
            "TANH", g.binary(self._one_of("ADD", "MUL"), x, self._one_of(*made), **PLAIN)
        )

    def _mean(self, g, x, *_):
        """Its kernel takes scratch."""
        return g.binary("SUB", x, g.mean(x, (1,)), **PLAIN)

    def _funnel(self, g, x, *_):
        return funnel(g, x)[1]

    def _halves(self, g, x, *_):
        size = 1, 8, 4, 4
        starts = self._one_of((0, 8), (8, 0), (2, 6))
        halves = [
            g.apply("SLICE", x, g.constant([0, at, 0, 0]), g.constant(size), shape=size)
            for at in starts
        ]
        return g.concatenate([g.binary("ADD", *halves, **PLAIN), halves[1]], 1)

    def _variable(self, g, x, *_):
        generator = np.random.RandomState(len(g.tensors))
        shapes = (4, 256), (4, 3), (4,)
        weights = [g.constant(generator.normal(size=s) / 8, DataType.FLOAT32) for s in shapes]
        state = g.tensor((1, 12), DataType.FLOAT32, is_variable=True)
        y = g.apply("SVDF", g.reshape(x, (1, 256)), *weights, state, shape=(1, 4), rank=1)
        return g.binary("ADD", x, y, **PLAIN)

    def _resource(self, g, x, *_):
        handle = self._handle(g, 0)
        old = g.apply("READ_VARIABLE", handle, shape=self.SHAPE, dtype=DataType.FLOAT32)
        g.operator("ASSIGN_VARIABLE", [handle, x], [])
        return g.binary("SUB", old, x, **PLAIN)

    def _callee(self, name):
        g = GraphBuilder(f"{name}_{len(self._graphs)}")
        return g, g.input(self.SHAPE, DataType.FLOAT32), g.input((1,), DataType.BOOL)

    def _if(self, g, x, made, flag, depth):
        def branch():
            inner, y, own = self._callee("branch")
            return self._add(inner.subgraph(self._steps(inner, y, own, depth + 1)[-1]))

        first = branch()
        second = first if self._one_of(0, 0, 1) else branch()
        inverse = g.apply("LOGICAL_NOT", flag)
        result = g.tensor(self.SHAPE, DataType.FLOAT32)
        options = {"then_subgraph_index": first, "else_subgraph_index": second}
        g.operator("IF", [flag, x, inverse], [result], **options)
        return result

    def _while(self, g, x, made, flag, depth):
        test, *_ = self._callee("test")
        count = test.input((1,), DataType.INT32)
        limit = test.constant([self._one_of(0, 1, 3)])
        cond = self._add(test.subgraph(test.apply("LESS", count, limit, dtype=DataType.BOOL)))
        body, y, own = self._callee("body")
        count = body.binary("ADD", body.input((1,), DataType.INT32), body.constant([1]), **PLAIN)
        results = self._steps(body, y, own, depth + 1)[-1], body.apply("LOGICAL_NOT", own), count
        sources = x, flag, g.constant([0])
        outputs = [g.tensor(g.shape(t), g.tensors[t].dtype) for t in sources]
        options = {
            "cond_subgraph_index": cond,
            "body_subgraph_index": self._add(body.subgraph(*results)),
        }
        g.operator("WHILE", sources, outputs, **options)
        return outputs[0]


def losing_model():
    """Its smallest plan for any kernels needs more than the original with the reference kernels."""
    g = GraphBuilder()
    x = g.conv(g.input((1, 16, 11, 1)), 48, 1)
    return g.model(g.conv(g.conv(x, 48, (4, 2), padding="VALID", depthwise=True), 2, 1))
