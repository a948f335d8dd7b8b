"""These tests open the page in a real browser."""

import json
from itertools import combinations

import pytest

from tests.support.models import bottleneck, detector, planned
from tests.support.names import FILE_NAME, MARKUP, awkward_model
from tests.support.page import colour_of, colours, middle, names, spot, tip
from tools.build_example import example_model


def test_the_map_draws_each_buffer_where_the_report_has_it(visit, save):
    # There are five passes: the inputs, a cascade of three, and the outputs.
    page = visit(save(bottleneck()), "--optimise=Size")
    wide, image = middle(page, "wide"), middle(page, "in")
    assert colours(page, 0.3, wide) == {colour_of(page, "slices")}
    assert colours(page, 0.3, middle(page, "deep"), size=4) == {colour_of(page, "rolling")}
    assert colours(page, 0.1, image) == {colour_of(page, "tensor")}
    assert colours(page, 0.3, image) > {colour_of(page, "tensor")}  # Hatched.
    assert "RollingBuffer, 1,536 B" in tip(page, 0.3, wide)
    assert "Shares 3,840 B with out" in tip(page, 0.1, image)
    assert tip(page, 0.1, wide) is None


def test_exactly_the_shared_bytes_are_marked(visit, save):
    page = visit(save(example_model()))
    buffers = [buffer for buffer in page.report["buffers"] if buffer["area"] == "Sram"]
    expected = sorted(
        size
        for a, b in combinations(buffers, 2)
        for x in a["lifetime"]
        for y in b["lifetime"]
        if x[0] < y[1] and y[0] < x[1]
        if (size := min(v["offset"] + v["size"] for v in (a, b)) - max(a["offset"], b["offset"]))
        > 0
    )
    drawn = json.loads(page.text_content("#data"))["memories"][0]["shared"]
    assert sorted(part["size"] for part in drawn) == expected != []


def test_zooming_and_panning(visit, save):
    page = visit(save(bottleneck()))
    wide = middle(page, "wide")

    def sides():
        colours(page, 0, 0)  # Waits for the drawing.
        return [(tip(page, 0.5, up) or "").split("\n")[0] for up in (0.03, 0.97)]

    whole = sides()
    assert len(set(whole)) == 2
    page.hover("#map", position=spot(page, 0.5, wide))
    page.keyboard.down("Control")
    for _ in range(8):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert sides() == ["wide", "wide"]
    for _ in range(4):
        ends = (spot(page, 0.5, up) for up in (0.02, 0.98)[:: 1 if wide > 0.5 else -1])
        page.drag_and_drop("#map", "#map", source_position=next(ends), target_position=next(ends))
    assert "wide" not in sides()
    page.click("#zoom-all")
    assert sides() == whole


def test_the_passes_have_the_budget_and_the_front_has_each_plan(visit, save):
    budget = planned(bottleneck()).memory["Sram"].total - 2192
    page = visit(save(bottleneck()), "--max", f"Sram={budget}", "--sweep")
    assert "over budget by 2,192 B" in page.inner_text(".failure")
    told = tip(page, 0.3, 0.5, "passes")
    assert (
        "Step 1 (CONV_2D #0)\n6,912 B live in Sram, the peak" in told
        and "2,192 B over the budget" in told
    )
    line = page.evaluate("getComputedStyle(document.querySelector('i.peak')).borderTopColor")
    assert line in colours(page, 0.1, 4720 / 6912 / 1.05, "passes")
    assert line not in colours(page, 0.1, 0.25, "passes")
    for plan in page.report["sweep"]:
        page.press("#front", "ArrowRight")
        assert f"{plan['used']['Sram']:,} B of Sram, ~{plan['cycles']:,}" in page.inner_text(
            "#point"
        )
    assert tip(page, 0.02, 0.98, "front").startswith("6,912 B of Sram")


def test_the_table_is_searched_sorted_and_linked_to_the_map(visit, save):
    page = visit(save(example_model()))
    assert names(page)[0] == "image" and page.inner_text("#count").startswith("1 to 15 of")
    page.click("#next")
    assert "image" not in names(page)
    page.click("#map", position=spot(page, 0.002, middle(page, "image")))
    assert page.inner_text("#tensors tr[aria-current=true]").startswith("image")
    page.fill("#search", "BLOCK_6 expand featuremap")
    page.click("#tensors th:first-child button")
    page.click("#tensors th:first-child button")
    assert names(page) == [f"block_6{letter}/expand" for letter in "cba"]
    page.click("text=block_6b/expand")
    assert page.inner_text("#chosen").startswith("block_6b/expand")
    assert colours(page, 0, 0) and page.evaluate("view.time.span") <= 10
    page.fill("#search", "OffChipFlash")
    page.press("#search", "Enter")
    assert page.inner_text("#memories [aria-pressed=true]").startswith("OffChipFlash")
    page.fill("#search", "CONV_2D #2 sram")
    assert set(names(page)) == {"image", "stem", "block_1a/depthwise", "block_1a/project"}
    page.fill("#search", "no such tensor")
    assert (names(page), page.inner_text("#count")) == ([], "Nothing matches")


def test_the_keyboard_reaches_every_buffer_and_pass(visit, save):
    page = visit(save(bottleneck()), "--optimise=Size")
    reached = []
    while (focus := page.evaluate("document.activeElement.id")) != "front":
        assert len(reached) < 50
        reached.append(focus)
        page.keyboard.press("Tab")
    assert {"theme", "zoom-in", "map", "passes", "search"} <= set(reached)

    def chosen(canvas, key):
        page.press(canvas, key)
        return page.inner_text("#chosen").split(" \u00b7")[0]

    assert {chosen("#map", "ArrowRight") for _ in range(4)} == {"in", "wide", "deep", "out"}
    assert chosen("#map", "Escape") == ""
    assert [chosen("#passes", "ArrowRight") for _ in range(4)] == [
        *(f"Step 1 ({name})" for name in ("CONV_2D #0", "DEPTHWISE_CONV_2D #1", "CONV_2D #2")),
        "Step 2 (outputs)",
    ]
    spans = [
        page.press("#map", key) or page.evaluate("view.memory.addresses.span") for key in "++-0"
    ]
    assert spans == [3456, 1728, 3456, 6912]
    page.keyboard.type("/deep")
    assert page.input_value("#search") == "deep" == names(page)[0]


def test_light_and_dark_follow_the_system_and_the_button(visit, save):
    page = visit(save(bottleneck()))

    def shades():
        return colours(page, 0.3, middle(page, "wide")), colour_of(page, "slices")

    light = shades()
    page.emulate_media(color_scheme="dark")
    colours(page, 0, 0)
    dark = shades()
    assert dark == ({dark[1]}, dark[1]) != light
    page.click("#theme")
    assert shades() == light


def test_the_difference_from_a_baseline_and_awkward_names_are_text(visit, cli, save, tmp_path):
    gate = "--baseline", tmp_path / "sizes.json"
    assert cli(save(detector(), FILE_NAME), *gate, "--update-baseline")[0] == 0
    page = visit(save(awkward_model(wide=64), FILE_NAME), *gate)
    assert "int8 1x32x32x48\tint8 1x32x32x64\t+16,384" in page.inner_text(".difference")
    assert page.inner_text("h1") == FILE_NAME.replace("\x1b", "\\x1b")
    page.press("#map", "ArrowRight")
    assert MARKUP in page.inner_text("#chosen") and "\\u202e" in page.inner_text("#chosen")
    assert (page.locator("script").count(), page.locator("img, h1 *").count()) == (2, 0)


def test_a_time_is_given_only_if_the_system_has_a_clock(visit, save, tmp_path):
    model, ini = save(bottleneck()), tmp_path / "bare.ini"
    page = visit(model)
    cycles = page.report["performance"]["cycles"]
    assert f"~{cycles:,}\n~{cycles / 500_000:.2f} ms" in page.inner_text(".figures")
    ini.write_text("[System_Config.Bare]\naxi0_port=Sram\naxi1_port=OffChipFlash\n")
    page = visit(model, "--config", "Arm/vela.ini", "--config", ini, "--system-config", "Bare")
    assert " ms" not in page.inner_text(".figures")


@pytest.mark.sampled(3)
def test_a_real_model_gives_a_page_and_an_explanation(visit, real_model):
    page = visit(real_model, "--explain")
    sram, found = page.report["memory"]["Sram"]["used"], page.report["explanation"]
    headline = f"Why Sram takes {sram:,} B"
    assert headline in page.inner_text(".peak >> nth=0") and headline in page.printed
    parts = found["composition"]
    assert sum(parts.values()) - 2 * parts["shared"] == sram
    assert found["holders"] and not any("bug" in note for note in found["notes"])
    text = page.printed[page.printed.index(headline) :].split("npu-alloc: ")[0]
    assert max(map(len, text.splitlines())) <= 100
    assert len(colours(page, 0.5, 0.5, size=900)) > 3 and names(page)
    for width in (1400, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_problem_is_drawn_on_its_own_steps_with_its_windows(visit, tmp_path):
    (path := tmp_path / "p.csv").write_text(
        "id,lower,upper,size,gaps,offset,blocked,content\n"
        f'"{MARKUP.replace(chr(34), "")}",1000,1100,80,1050-1075@0:20,20\n'
        "guest,1050,1075,30,,\nvectors,0,1,20,,0,1\nidle,1010,1020,5,1010-1020\n"
        "twin,1080,1090,1,,,,1\ncopy,1085,1088,1,,,,1\nempty,1001,1002,0\n"
    )
    page = visit(path, "--capacity", "90")
    assert "cannot fit in 90 B" in page.inner_text(".failure")
    assert "fixed buffer, 80 B from 0x14 to 0x64" in tip(page, 0.25, 0.9)
    assert "steps 1000 to 1099" in tip(page, 0.6, 0.3) and tip(page, 0.6, 0.9) is None
    assert tip(page, 0.6, 0.55).startswith("guest") and tip(page, 0.3, 0.1).startswith("blocked")
    assert colours(page, 0.6, 0.5, size=4) == {colour_of(page, "tensor")}
    assert tip(page, 0.6, 0.3, "passes").split("\n") == ["Steps 1050 to 1074", "50 B live"]
    page.fill("#search", "#1086")
    assert names(page)[1:] == ["blocked", "twin", "copy"]
    page.fill("#search", "step 1074 0x32")
    assert names(page)[1:] == ["guest"]
