"""This script times the page in Chromium, for a generated model with 5,000 buffers.

Usage: python3 tools/run.py page [BUFFERS]
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from pathlib import Path

from npu_alloc.cli import main as npu_alloc
from tflite_frontend import Model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

from .browser import MISSING, chromium, find_chromium

_REPEATS = 15
# From the event until the frame that shows its result has been drawn.
_TIMER = """async (action) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const [map, search] = ["map", "search"].map((id) => document.getElementById(id));
  const press = (key) => map.dispatchEvent(new KeyboardEvent("keydown", { key }));
  const { x, y } = map.getBoundingClientRect();
  await frame();
  const start = performance.now();
  if (action === "redraw all") press("0");
  if (action === "next buffer") press("ArrowRight");
  if (action === "hover") {
    map.dispatchEvent(new PointerEvent("pointermove", { clientX: x + 300, clientY: y + 300 }));
  }
  if (action === "search") {
    search.value = search.value ? "" : "abs_1";
    search.dispatchEvent(new Event("input"));
  }
  await frame();
  return performance.now() - start;
}"""


def long_model(buffers: int) -> Model:
    """The model is float, so that no pass is fused or cascaded and each has a buffer of its own."""
    g = GraphBuilder()
    x = g.input((1, 64), DataType.FLOAT32)
    for number in range(-(-buffers // 3)):
        wide = g.concatenate([x] * (2 + number % 5), 1)
        x = g.apply(
            "SLICE", g.apply("ABS", wide), *map(g.constant, ([0, 0], [1, 64])), shape=(1, 64)
        )
    return g.model(x)


def main(buffers: int) -> None:
    path = find_chromium() or sys.exit(MISSING)
    with tempfile.TemporaryDirectory() as folder, chromium(path) as browser:
        model, html = Path(folder, "long.tflite"), Path(folder, "long.html")
        model.write_bytes(write_model(long_model(buffers)))
        start = time.perf_counter()
        if status := npu_alloc([str(model), "--html", str(html)]):
            sys.exit(status)
        print(f"\nplan and write  {time.perf_counter() - start:6.1f} s, {html.stat().st_size:,} B")
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(html.as_uri())
        loaded = page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => done(performance.now())))"
        )
        count = page.evaluate("data.memories[0].buffers.length")
        print(f"{'open':15} {loaded:6.0f} ms, with {count:,} buffers in the map")
        for action in ("redraw all", "next buffer", "hover", "search"):
            times = [page.evaluate(_TIMER, action) for _ in range(_REPEATS)]
            print(f"{action:15} {statistics.median(times):6.0f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
