"""The page's figures add up, and are those that the terminal prints."""

import re

import pytest

from tests.support.cpu import funnel_model
from tests.support.models import bottleneck, camera, detector, stateful
from tests.support.page import colour_of, colours, found, middle, number, rows, tip
from tflite_frontend.model.builder import GraphBuilder

ON_A_U65 = (
    *("--accelerator-config=ethos-u65-256", "--system-config=Ethos_U65_High_End"),
    *("--memory-mode=Dedicated_Sram", "--arena-cache-size=4096"),
)
ON_A_CPU = ("--accelerator-config=cpu",)
ALLOCATED = re.compile(r" *(\d+) - +(\d+): +(0x\w+) - +(0x\w+): +(\d+): +\d+: \w+ *: (.*)")


def ledger(page, nth=0):
    """Return the rows of a peak, having checked that those in sight add up to the last."""
    section = page.locator(".peak").nth(nth)
    sizes = list(map(number, section.locator("> .amounts > li > b").all_inner_texts()))
    assert (
        sum(sizes[:-1]) == sizes[-1]
        and f"{sizes[-1]:,} B" in section.locator("p").first.inner_text()
    )
    return sizes


def total(section):
    *parts, whole = map(number, section.locator(".sums td.number").all_inner_texts())
    assert sum(parts) == whole
    return whole


def fan(branches):
    g = GraphBuilder()
    x = g.input((1, 8, 8, 4))
    made = [g.conv(x, 4, name=f"branch {n}") for n in range(branches)]
    return g.model(*made)


def test_a_peak_adds_up_with_its_shared_bytes_also_as_a_problem(visit, save, tmp_path):
    page = visit(save(bottleneck()), "--optimise=Size", "--export-problem", tmp_path / "p.csv")
    sizes = ledger(page)
    assert sizes[-2:] == [-3840, 6912] == [-3840, page.report["memory"]["Sram"]["used"]]
    assert "shared between them" in page.inner_text(".peak")
    assert ledger(visit(tmp_path / "p.csv")) == sizes


def test_buffers_that_are_folded_away_or_held_in_part_are_counted(visit, save, tmp_path):
    page = visit(save(fan(12)))
    assert re.search(r"in \d more buffers", page.inner_text(".peak")) and len(ledger(page)) < 12
    rest = "".join(f"small {n},0,10,1,\n" for n in range(250))
    (path := tmp_path / "p.csv").write_text(
        f"id,lower,upper,size,gaps\nwide,0,10,80,4-6@0:20\nguest,4,6,70,\n{rest}"
    )
    assert ledger(visit(path)) == [70, 20, *[1] * 6, 244, 340]


@pytest.mark.parametrize(
    ("model", "flags"),
    [(detector(), ("--optimise=Size",)), (stateful(), ()), (detector(), ON_A_U65)],
    ids=["cascade", "state", "dedicated"],
)
def test_steps_and_addresses_are_those_of_verbose_allocation(visit, save, model, flags):
    page = visit(save(model), *flags, "--verbose-allocation")
    listed = {(row["Tensor"], *list(row.values())[2:]) for row in found(page)}
    expected = set()
    for table in page.printed.split("Tensor Allocation for ")[1:]:
        area, bank = table.split("\n")[0].split(", ")
        for first, last, start, end, size, name in ALLOCATED.findall(table) * ("Scratch" in bank):
            steps = first if first == last else f"{first} to {last}"
            expected.add((name, f"{area} ({bank})", start, end, f"{int(size):,}", steps))
    assert len(expected) > 3 and expected <= listed


def test_each_table_names_its_memory_and_the_peak_of_dram_is_explained(visit, save):
    page = visit(save(detector()), *ON_A_U65)
    memory, titles = page.report["memory"], page.locator("h2").all_inner_texts()
    assert titles[:2] == ["The peak of Sram", "The peak of Dram (Scratch)"]
    assert {"TFLite Micro's whole arena, in Dram", "Live bytes in Sram at each step"} <= {*titles}
    for nth, area in enumerate(("Sram", "Dram")):
        assert ledger(page, nth) and total(page.locator(".peak").nth(nth)) == memory[area]["used"]
    assert (
        "larger than the 4,096 B that Sram has room for"
        in page.locator(".peak").nth(1).inner_text()
    )
    assert found(page, "image")[0]["Memory"] == "Dram (Scratch)"
    page.click("#memories >> text=Dram (Scratch)")
    page.press("#passes", "ArrowRight")
    assert page.inner_text("#charted") == "Live bytes in Dram (Scratch) at each step"
    assert f"{ledger(page, 1)[-1]:,} B live in Dram (Scratch), the peak" in page.inner_text(
        "#chosen"
    )


def test_a_plan_for_a_cpu_adds_up_and_a_view_has_its_own_size(visit, save):
    page = visit(save(funnel_model()), *ON_A_CPU)
    assert page.report["rewrite"]["spans"] and ledger(page)
    assert total(page.locator(".peak")) == page.report["memory"]["Sram"]["used"]
    listed = found(page, "Sram")
    assert max(number(row["End"]) for row in listed) <= page.report["arena"]["planned"]
    views = [row for row in listed if row["Tensor"].startswith("in/rows")]
    for view in views:
        height = int(view["Stored as"].split("x")[1])
        assert (
            number(view["Bytes"]) == height * 32 * 4 == number(view["End"]) - number(view["Start"])
        )
    assert len(views) > 1
    found(page, views[-1]["Tensor"])
    page.press("#search", "Enter")
    assert f"{views[-1]['Bytes']} B from {views[-1]['Start']}" in page.inner_text("#chosen")


def test_a_shared_arena_shows_its_models_in_turn(visit, save):
    models = save(bottleneck(), "first.tflite"), save(stateful(), "second.tflite")
    page = visit(*models, "--shared-arena", "--max", "Sram=64K")
    use, (kept,) = page.report["memory"]["Sram"], page.report["shared_arena"]["kept"]
    assert f"{use['used']:,} B" in page.inner_text(".figures")
    assert total(page.locator(".arena")) == use["total"]
    assert page.locator(".peak h2").all_inner_texts() == [
        f"The peak of Sram in {name}.tflite" for name in ("first", "second")
    ]
    assert ledger(page, 0) and ledger(page, 1)
    assert f"state\tsecond.tflite\tstate\tarena\t{hex(kept['offset'])}" in page.inner_text(
        "#sharing"
    )
    up = (kept["offset"] + kept["size"] / 2) / use["used"]
    assert tip(page, 0.1, up).startswith("state of second.tflite\nReserved")
    assert tip(page, 0.9, up).startswith("state\nVariable") and "second.tflite: " in tip(
        page, 0.9, up
    )
    assert {row["Tensor"] for row in found(page, "first.tflite step 0")} == {
        *("in", "state of second.tflite")
    }
    assert found(page, "second.tflite variable")[0]["Steps"].startswith("0 to ")


def test_a_shared_arena_that_is_over_its_budget_says_so(visit, save):
    models = save(bottleneck(), "first.tflite"), save(detector(), "second.tflite")
    page = visit(*models, "--shared-arena", *ON_A_CPU, "--max", "Sram=1K")
    assert "the models together use" in page.inner_text(".failure")
    assert total(page.locator(".arena")) == page.report["memory"]["Sram"]["total"]


def test_the_map_shows_the_bands_of_a_streamed_input(visit, save):
    page = visit(save(camera()), "--stream-input", "--optimise=Size")
    streamed, (ring,) = page.report["streamed_input"], found(page, "streamed")
    up = (number(ring["Start"]) + 4) / page.report["memory"]["Sram"]["used"]
    count = -(-streamed["rows"] // streamed["band_rows"])
    assert f"Streamed in {count} bands of {streamed['band_rows']} row" in tip(page, 0.3, up)
    assert page.is_visible("li[data-kind=bands]") and not page.is_visible("li[data-kind=slices]")
    band = streamed["band_rows"] * streamed["row_bytes"]
    cut = (number(ring["Start"]) + band) / page.report["memory"]["Sram"]["used"]
    assert {colour_of(page, "bands"), "rgb(255, 255, 255)"} <= colours(page, 0.2, cut, size=6)
    assert colours(page, 0.2, (cut + up) / 2, size=4) == {colour_of(page, "bands")}


def test_the_map_shows_channel_slices(visit, save):
    page = visit(save(funnel_model(size=16, channels=96)), "--optimise=Size")
    (buffer,) = [one for one in page.report["buffers"] if one["name"] == "wide"]
    channels, up = buffer["tensors"][0]["stored_channels"], middle(page, "wide")
    count = 96 // channels
    told = f"{count} channel slices take turns here, each with {channels} of 96 channels"
    assert told in tip(page, 0.3, up) and page.is_visible("li[data-kind=slices]")
    assert f"In slices of {channels} channels" in tip(page, 0.3, 0.5, "passes")
    # The cascade has the middle three of five passes.
    assert colours(page, 0.2 + 0.3 / count, up, size=4) == {colour_of(page, "slices")}
    assert "rgb(255, 255, 255)" in colours(page, 0.2 + 0.6 / count, up, size=4)
    assert rows(page)[0]["Memory"] == "Sram (Scratch)"


def test_the_advice_is_the_terminals_and_nothing_is_said_twice(visit, save):
    page = visit(save(detector(floats=True)), "--explain")
    advice, printed = page.report["explanation"]["advice"], " ".join(page.printed.split())
    flags = [" ".join(one["flags"]) for one in advice if one["flags"]]
    assert page.locator(".advice code").all_inner_texts() == flags != []
    assert page.locator(".advice li").count() == len(advice) > len(flags)
    shown = " ".join(page.inner_text(".advice").split()[3:])
    assert shown.startswith("What to change") and shown in printed
    assert "--integer-io" in flags[0] and "--integer-io would save" in " ".join(
        page.report["notes"]
    )
    assert "--integer-io would save" not in printed + page.inner_text("main")
    assert "Sram peaks at" not in printed and printed.count("Why Sram takes") == 1
