"""These helpers read and point at the page in a browser."""

AXES = {"left": 74, "right": 10, "top": 10, "bottom": 22}
COLOURS = """([id, x, y, width, height]) => new Promise((done) => requestAnimationFrame(() => {
  const { data } = document.getElementById(id).getContext("2d").getImageData(x, y, width, height);
  const found = new Set();
  for (let n = 0; n < data.length; n += 4) found.add(`rgb(${data.slice(n, n + 3).join(", ")})`);
  done([...found]);
}))"""


def spot(page, across, up, canvas="map"):
    """Return a point of a canvas, from its shares of the two axes."""
    box = page.locator(f"#{canvas}").bounding_box()
    width = box["width"] - AXES["left"] - AXES["right"]
    height = box["height"] - AXES["top"] - AXES["bottom"]
    return {"x": AXES["left"] + across * width, "y": AXES["top"] + (1 - up) * height}


def colours(page, across, up, canvas="map", size=12):
    x, y = spot(page, across, up, canvas).values()
    return set(page.evaluate(COLOURS, [canvas, x - size // 2, y - size // 2, size, size]))


def colour_of(page, kind):
    return page.evaluate(f"getComputedStyle(document.querySelector('i.{kind}')).backgroundColor")


def tip(page, across, up, canvas="map"):
    page.hover(f"#{canvas}", position=spot(page, across, up, canvas))
    return page.inner_text("#tip") if page.is_visible("#tip") else None


def names(page):
    return page.locator("#tensors tbody button").all_inner_texts()


def middle(page, name):
    (buffer,) = [buffer for buffer in page.report["buffers"] if buffer["name"] == name]
    return (buffer["offset"] + buffer["size"] / 2) / page.report["memory"]["Sram"]["used"]


def rows(page):
    """Return the table's rows by their columns' titles, without the small print."""
    return page.evaluate(
        """[...document.querySelectorAll("#tensors tbody tr")].map((row) => Object.fromEntries(
          [...row.cells].map((cell) => [cell.dataset.label, cell.firstChild.textContent])))"""
    )


def found(page, query=""):
    """Search, and return the rows of every page of the table."""
    page.fill("#search", query)
    listed = rows(page)
    while page.get_attribute("#next", "aria-disabled") == "false":
        page.dispatch_event("#next", "click")
        listed += rows(page)
    return listed


def number(text):
    return int(text.strip("~ B").replace(",", ""), 0)
