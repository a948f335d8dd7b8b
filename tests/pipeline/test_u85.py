"""Networks with the U85's own operations run exactly, on every size and in every memory mode."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import Constraints, Rule, compile_model, json_report, load_target, plan
from npu_alloc.lowering.rules import RULES
from npu_alloc.lowering.variables import VARIABLE_KINDS
from tests.support.models import buffer_of, camera, layers, planned, sram
from tests.support.operators import INT8, INT16, INT32, model_of, resize
from tests.support.u85_operators import BOOL, COMPARISONS, U85_SIZES, with_variable
from tests.support.vela import compiled_by_vela
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

MODES = "Shared_Sram", "Sram_Only", "Dedicated_Sram"
U85 = load_target("ethos-u85-256", memory_mode="Shared_Sram")
LAYERS = "conv", "conv", "resize", "transpose", "attention", "choice", "lookup", "read", "assign"


class Network:
    """Each method adds a layer to an image, and may use any earlier image of the same shape."""

    def __init__(self, draw):
        self.draw, self.g, self.start = draw, GraphBuilder(), GraphBuilder("start")
        self.dtype = draw(st.sampled_from([INT8, INT8, INT16]))
        self.g.operator("CALL_ONCE", [], [], init_subgraph_index=1)
        self.images, self.variables = [self.g.input((1, *self.sides(), 3), self.dtype)], set()

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def sides(self):
        return self.draw(st.tuples(st.integers(2, 24), st.integers(2, 24)))

    def alike(self, x):
        return self.one_of(*(y for y in self.images if self.g.shape(y) == self.g.shape(x)))

    def conv(self, x):
        return self.g.conv(x, self.one_of(2, 5, 16, 40), self.one_of(1, 3))

    def resize(self, x):
        flags = self.one_of({}, {"align_corners": True}, {"half_pixel_centers": True})
        return resize(self.one_of("BILINEAR", "NEAREST_NEIGHBOR"), self.sides(), **flags)(self.g, x)

    def transpose(self, x):
        return self.g.transpose(
            x, self.one_of((0, 3, 1, 2), (0, 2, 3, 1), (0, 1, 3, 2), (0, 3, 2, 1))
        )

    def attention(self, x):
        return self.g.matmul(self.g.matmul(x, self.alike(x), adj_y=True), x)

    def choice(self, x):
        condition = self.g.binary(self.one_of(*COMPARISONS), x, self.alike(x), dtype=BOOL)
        operands = condition, self.g.apply("ABS", x), self.alike(x)
        return self.g.apply("SELECT_V2", *operands, shape=self.g.shape(x), dtype=self.dtype)

    def lookup(self, x):
        _, rows, *rest = self.g.shape(x)
        if rows < 4:  # Random indices go up to 3.
            return x
        indices = self.g.input((count := self.one_of(2, 9),), INT32)
        return self.g.apply("GATHER", x, indices, shape=(1, count, *rest), axis=1)

    def handle(self, x):
        shape = self.g.shape(x)
        name = f"{shape} {self.one_of(1, 2)}"
        for graph in (self.start, self.g)[name in self.variables :]:
            handle = graph.tensor((), DataType.RESOURCE)
            graph.operator("VAR_HANDLE", [], [handle], container="", shared_name=name)
            if graph is self.start:
                first = np.resize(self.one_of([-3], [0], range(7)), shape)
                graph.operator("ASSIGN_VARIABLE", [handle, graph.constant(first, self.dtype)], [])
        self.variables.add(name)
        return handle

    def read(self, x):
        past = self.g.apply(
            "READ_VARIABLE", self.handle(x), shape=self.g.shape(x), dtype=self.dtype
        )
        self.images.append(past)
        if self.one_of(True, False):
            self.assign(x)
        return self.g.binary("MAXIMUM", past, x)

    def assign(self, x):
        self.g.operator("ASSIGN_VARIABLE", [self.handle(x), self.alike(x)], [])
        return x


@st.composite
def networks(draw):
    network = Network(draw)
    for kind in [*draw(st.lists(st.sampled_from(LAYERS), min_size=2, max_size=7)), "read"]:
        network.images.append(getattr(network, kind)(network.images[-1]))
    outputs = dict.fromkeys((network.images[-1], network.one_of(*network.images)))
    outputs.pop(network.images[0], None)
    return network.g.model(*outputs, callees=[network.start.subgraph()])


@given(
    networks(),
    st.sampled_from(U85_SIZES),
    st.sampled_from(MODES),
    st.sampled_from(["Size", "Size", "Performance"]),
    st.sampled_from([(), (), ("MAXIMUM",), ("TRANSPOSE", "ABS")]),
)
def test_random_networks(verified, tflite_micro, model, accelerator, mode, optimise, ignored):
    target = load_target(accelerator, memory_mode=mode)
    result = planned(model, target, optimise=optimise, ignore_ops=ignored)
    assert {op.kind for op in result.cpu_operators} <= {*ignored, "RESIZE_BILINEAR"}
    assert verified(result, runs=3).inexact == ()


@pytest.mark.parametrize("accelerator", U85_SIZES)
def test_halo_stores_and_a_streamed_input(verified, accelerator):
    target = load_target(accelerator, memory_mode="Shared_Sram")
    result = planned(layers(), target)
    assert any(t["halo_rows"] for b in json_report(result)["buffers"] for t in b.get("tensors", ()))
    streamed = planned(camera(channels_first=True), target, stream_input=True)
    assert sram(streamed) < 32 * 24 * 3
    assert verified(result).inexact == verified(streamed).inexact == ()


def test_an_image_is_requantised_in_deep_pixels_and_still_in_stripes(verified):
    g = GraphBuilder()
    x = g.apply("QUANTIZE", g.input((1, 48, 32, 3), DataType.UINT8), dtype=INT8)
    result = planned(g.model(g.conv(x, 2, stride=2)), U85)
    assert result.performance.passes[0].work.output == (48, 2, 48)
    assert sram(result) < 48 * 32 * 4 and verified(result).inexact == ()


def test_every_kind_that_vela_runs_has_a_rule(tmp_path, monkeypatch):
    vela = pytest.importorskip("ethosu.vela.vela")
    monkeypatch.chdir(tmp_path)
    vela.main(["--supported-ops-report"])
    table = (tmp_path / "SUPPORTED_OPS.md").read_text().split("## Ethos-U85 TFLite Summary")[1]
    kinds = set(re.findall(r"^\| ([A-Z0-9_]+) \|", table.split("\n## ")[0], re.MULTILINE))
    views = {"EXPAND_DIMS", "RESHAPE", "SQUEEZE"}
    assert len(kinds) > 70 and kinds - RULES.keys() - set(VARIABLE_KINDS) == views


def test_resource_variables_become_state_that_needs_no_kernel(verified):
    result = planned(with_variable(INT8, -7), U85)
    compiled = compile_model(result)
    (state,) = [t for t in read_model(compiled.data).tensors_by_id() if t.is_variable]
    assert compiled.kernels == ("ethos-u",) and state.quantization.zero_points == (-7,)
    assert any("Reset()" in note for note in result.notes)


@pytest.mark.parametrize("cause", ["--ignore-ops", "float32", "constants"])
def test_variables_that_cannot_be_held_stay_with_the_runtime(verified, cause):
    model = with_variable(DataType.FLOAT32 if cause == "float32" else INT8, 3)
    if cause == "constants":
        start = GraphBuilder("start")
        handle = start.tensor((), DataType.RESOURCE)
        start.operator("VAR_HANDLE", [], [handle], container="", shared_name="frames")
        first = start.apply("ABS", start.constant(np.full((1, 3, 5), -9), INT8))
        start.operator("ASSIGN_VARIABLE", [handle, first], [])
        model = replace(model, subgraphs=(model.subgraphs[0], start.subgraph()))
    result = planned(model, U85, ignore_ops=["READ_VARIABLE"] * (cause == "--ignore-ops"))
    assert cause in result.cpu_operators[0].reason
    assert {op.kind for op in result.cpu_operators} >= set(VARIABLE_KINDS)
    assert verified(result, runs=3).inexact == ()


def test_a_variable_with_no_first_value_starts_at_its_zero_point_on_the_cpu_too(
    verified, tflite_micro
):
    assert verified(planned(with_variable(INT8, None)), runs=3).inexact == ()


@pytest.mark.parametrize(
    "rule",
    [
        Rule(role="state", offset=64),
        Rule(pattern="*", padding=32),
        Rule(operator="SLICE", padding=32),
    ],
)
def test_rules_hold_for_a_variable_in_the_arena(verified, rule):
    result = planned(with_variable(INT8, -7), U85, constraints=Constraints(rules=[rule]))
    state = buffer_of(result, "main/tensor_2/variable")
    assert rule.offset in (None, state["offset"]) and (state["size"] > 32) == bool(rule.pattern)
    assert verified(result, runs=3).inexact == ()


def test_velas_file_with_a_variable_can_be_read():
    pytest.importorskip("ethosu.vela")
    data = compiled_by_vela(with_variable(INT8, -7), "ethos-u85-256")
    assert plan(data, "ethos-u85-256").is_precompiled


@pytest.mark.parametrize("kind", ["BILINEAR", "NEAREST_NEIGHBOR"])
def test_a_resize_is_one_operation_that_can_be_striped(verified, kind):
    def build(g, x):
        return g.conv(resize(kind, (50, 41), half_pixel_centers=True)(g, g.conv(x, 32)), 1)

    result = planned(model_of(build, (1, 11, 9, 1), INT8), U85)
    assert len(result.placement.schedule.program.bodies[0]) == 3 and sram(result) < 50 * 41 * 4
    assert verified(result).inexact == ()
