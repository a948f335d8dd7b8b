"""The page is searched, zoomed, read on a phone and printed."""

from dataclasses import replace

import pytest

from tests.support.cpu import funnel_model
from tests.support.models import bottleneck, detector, stateful
from tests.support.page import colour_of, colours, found, middle, names, number
from tflite_frontend.model.builder import GraphBuilder

CUT = """[...document.querySelectorAll("main *")].filter((node) => {
  const { right, width } = node.getBoundingClientRect();
  const room = (node.closest("section") ?? document.body).getBoundingClientRect().right;
  const hides = ['Height', 'Width'].some((s) => node[`scroll${s}`] > node[`client${s}`] + 1);
  return width && (right > room + 1 || (hides && getComputedStyle(node).overflow !== "visible"));
}).map((node) => node.outerHTML.slice(0, 80))"""


def nameless(model):
    (graph,) = model.subgraphs
    tensors = tuple(replace(tensor, name="") for tensor in graph.tensors)
    return replace(model, subgraphs=(replace(graph, tensors=tensors),))


def chosen(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")
    return page.inner_text("#chosen").split(" \u00b7")[0]


def test_a_tensor_with_no_name_is_found_by_its_label_and_state_is_live(visit, save):
    page = visit(save(nameless(stateful())), "--accelerator-config=cpu")
    buffers = [one for one in page.report["buffers"] if one["area"] == "Sram"]
    assert [chosen(page, one["name"]) for one in buffers] == [one["name"] for one in buffers]
    page = visit(save(nameless(stateful())))
    live = [
        one
        for one in page.report["buffers"]
        if one["area"] == "Sram" and any(start <= 1 < stop for start, stop in one["lifetime"])
    ]
    assert "Variable" in {one["purpose"] for one in live}
    for query in ("#0", "SVDF #0", "step 1"):
        assert {row["Tensor"] for row in found(page, f"{query} sram")} == {b["name"] for b in live}
        assert f"{sum(one['size'] for one in live):,} B in Sram" in page.inner_text("#found")
    # These are the operator's own three constants, and none of the others'.
    assert [row["Tensor"] for row in found(page, "#0 flash")] == [f"tensor {n}" for n in (2, 3, 4)]


def test_an_operator_is_found_when_it_is_striped_or_fused(visit, save):
    page = visit(save(funnel_model()), "--accelerator-config=cpu")
    (span,) = page.report["rewrite"]["spans"]
    tensors = [row["Tensor"] for row in found(page, "#1")]
    assert sum(name.startswith("deep/rows") for name in tensors) == span["stripes"]
    g = GraphBuilder()
    x = g.pad(g.input((1, 8, 8, 3), name="in"), [(0, 0), (1, 1), (1, 1), (0, 0)])
    page = visit(save(g.model(g.apply("RELU", g.conv(x, 4, padding="VALID"), name="out"))))
    for query in ("pad #0", "#1", "relu #2"):
        assert {row["Tensor"] for row in found(page, f"{query} featuremap")} == {"in", "out"}
    assert found(page, "#3") == found(page, "relu #1") == []


def test_an_exact_name_or_an_address_gives_that_buffer(visit, save):
    g = GraphBuilder()
    x = g.conv(g.input((1, 8, 8, 4), name="map"), 32, name="map wide")
    x = g.conv(g.conv(x, 16, name="Map"), 8, name="layer #0 at 0x10")
    long = f"model/{'long/' * 20}end"
    page = visit(save(g.model(g.conv(x, 4, name=long))), "--optimisation-level=0")
    for name in ("map", "Map", "map wide", "layer #0 at 0x10", long):
        assert chosen(page, name) == name
    assert chosen(page, "model/long/lo...ong/long/end") == long
    for buffer in (one for one in page.report["buffers"] if one["area"] == "Sram"):
        start, name = buffer["offset"], buffer["name"]
        assert chosen(page, hex(start)) == chosen(page, hex(start + buffer["size"] - 1)) == name
        assert name[:20] in [row["Tensor"][:20] for row in found(page, f"{start:,}")]
    for row in found(page, "0X100"):
        assert number(row["Start"]) <= 0x100 < number(row["End"])


def test_all_shows_all_of_every_memory(visit, save):
    page = visit(save(bottleneck()))

    def picture(memory):
        page.click(f"#memories button >> nth={memory}")
        colours(page, 0, 0)  # Waits for the drawing.
        return page.evaluate("document.getElementById('map').toDataURL()")

    whole = [picture(memory) for memory in (1, 0)]
    page.dblclick("#zoom-in")
    assert picture(0) not in whole and picture(1) not in whole
    page.click("#zoom-all")
    assert [picture(memory) for memory in (1, 0)] == whole


def test_the_table_matches_the_box_after_going_back(visit, save):
    page = visit(save(bottleneck()))
    page.type("#search", "deep")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function("() => document.querySelectorAll('#tensors tbody tr').length < 4")
    assert page.input_value("#search") == "deep" == names(page)[0]


@pytest.mark.parametrize("width", [390, 700, 1120])
def test_a_narrow_page_cuts_nothing_and_has_the_peak_near_the_top(
    visit, cli, save, tmp_path, width
):
    gate, prefix = ("--baseline", tmp_path / "sizes.json"), "a_long_name_" * 12
    assert cli(save(detector(prefix=prefix)), *gate, "--update-baseline")[0] == 0
    page = visit(save(detector(64, prefix=prefix)), *gate, "--tolerance=100%")
    page.set_viewport_size({"width": width, "height": 800})
    page.press("#map", "ArrowRight")
    page.press("#front", "ArrowRight")
    assert (
        page.evaluate(CUT) == [] and page.evaluate("document.documentElement.scrollWidth") <= width
    )
    assert (
        page.evaluate("document.querySelector('.peak').getBoundingClientRect().y + scrollY") < 450
    )


def test_paper_has_light_charts_with_their_key_and_every_row(visit, save):
    page = visit(save(detector()), "--optimise=Size", "--ignore-ops=DEPTHWISE_CONV_2D")
    up, light, count = middle(page, "image"), colour_of(page, "tensor"), len(found(page))
    page.emulate_media(color_scheme="dark", media="print")
    page.set_viewport_size({"width": 680, "height": 1000})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert colour_of(page, "tensor") == light and light in colours(page, 0.01, up)
    swatch = page.locator(".key i.tensor").first
    assert swatch.is_visible()
    assert swatch.evaluate("(node) => getComputedStyle(node).printColorAdjust") == "exact"
    assert len(names(page)) == count > 15 and page.evaluate(CUT) == []
    assert page.locator("details[open]").count() == page.locator("details").count() > 0
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert colour_of(page, "tensor") != light and len(names(page)) < count
