// The map of addresses over time.

const TENSORS_LISTED = 3;
const SPANS_LISTED = 4;

function placeOf({ offset, size }, memory) {
  const within = isProblem ? "" : ` in ${memory.name}`;
  return `${mark(memory)}${bytes(size)} from ${hex(offset)} to ${hex(offset + size)}${within}`;
}

function lifeText({ spans }) {
  const rest = spans.length - SPANS_LISTED;
  const listed = spans.slice(0, SPANS_LISTED).map(spanText).join("; ");
  return `Live in ${listed}${rest > 0 ? `; and ${number(rest)} times more` : ""}`;
}

function describeBuffer(buffer, held = buffer) {
  const { memory, inner = [] } = buffer;
  if (held !== buffer) {
    const outer = `In the buffer of ${buffer.name}, ${placeOf(buffer, memory)}`;
    return [held.name, placeOf(held, memory), lifeText(held), held.storage, outer];
  }
  const rest = inner.length - TENSORS_LISTED;
  return [
    buffer.name,
    `${buffer.purpose}, ${placeOf(buffer, memory)}`,
    lifeText(buffer),
    buffer.storage,
    buffer.remark,
    ...inner.slice(0, TENSORS_LISTED).map((one) => `Also ${shortened(one.name, 50)}: ${one.storage}`),
    rest > 0 && `and ${number(rest)} more tensors`,
    ...buffer.shared.map(([other, part]) =>
      `Shares ${bytes(part.size)} with ${shortened(other.name, 50)}`),
  ].filter(Boolean);
}

// Its rectangles, each a span, an offset and a size. In a window it holds only some of its bytes.
function partsOf({ spans, windows, offset, size }) {
  if (!windows) return spans.map((span) => [span, offset, size]);
  return spans.flatMap(([start, stop]) => {
    const parts = [];
    for (const [first, last, low, held] of windows.filter(([n]) => start <= n && n < stop)) {
      parts.push([[start, first], offset, size], [[first, last], offset + low, held]);
      start = last;
    }
    return [...parts, [[start, stop], offset, size]];
  });
}

function hatching(pen) {
  const tile = element("canvas", { width: 7, height: 7 });
  const lines = tile.getContext("2d");
  Object.assign(lines, { strokeStyle: palette.ink, globalAlpha: 0.5 });
  lines.moveTo(0, 7);
  lines.lineTo(7, 0);
  lines.stroke();
  return pen.createPattern(tile, "repeat");
}

function paintMap(plot) {
  const { memory, time, matches } = view;
  const boxesOf = (buffer) =>
    partsOf(buffer).map((part) => plot.box(...part)).filter(Boolean);
  const column = (span) => plot.box(span, 0, memory.addresses.extent);
  plot.draw(time, memory.addresses, clock.label, () => {
    const labels = [];
    for (const buffer of memory.buffers) {
      plot.pen.globalAlpha = !matches || matches.has(buffer) ? 1 : 0.2;
      for (const box of boxesOf(buffer)) {
        plot.fill(box, buffer.kind);
        if (buffer.band || buffer.slices) paintCuts(plot, buffer, box);
        if (box[2] > 3 && box[3] > 3) plot.outline(box, "card", 1);
        if (box[2] > 56 && box[3] > 15) labels.push([buffer.name, box]);
      }
    }
    plot.pen.globalAlpha = matches ? 0.4 : 1;
    const hatch = hatching(plot.pen);
    for (const part of memory.shared) plot.fill(plot.box(part.span, part.offset, part.size), hatch);
    plot.pen.globalAlpha = 1;
    paintNames(plot, labels);
    const peak = data.steps[memory.peak];
    const top = peak && column([peak.start, peak.stop]);
    if (top) plot.fill([top[0], MARGIN.top - 6, Math.max(top[2], 3), 3], "peak");
    paintModels(plot, true);
    if (memory.limit) {
      const [{ start, stop }, level] = [memory.addresses, memory.limit.bytes];
      if (start < level && level <= stop) plot.level(level, limitText(memory.limit));
    }
    if (view.pass !== null) plot.outline(column([view.pass, view.pass + 1]), "focus", 2);
    for (const box of view.held ? boxesOf(view.held) : []) plot.outline(box, "ink", 2.5);
  });
}

// A streamed input's bands lie over one another. Channel slices take turns, and so lie side by side.
function paintCuts(plot, { band, slices, offset, size, spans }, [x, y, width, height]) {
  const isApart = (pixels) => pixels >= 3;
  if (band && isApart(plot.y(0) - plot.y(band))) {
    for (let at = offset + band; at < offset + size; at += band) {
      plot.fill([x, Math.round(plot.y(at)), width, 1], "card");
    }
  }
  for (const span of slices ? spans : []) {
    const [left, right] = timeOf(span).map((time) => plot.x(time));
    const each = (right - left) / slices;
    for (let n = 1; n < slices && isApart(each); n++) {
      plot.fill([Math.round(left + n * each), y, 1, height], "card");
    }
  }
}

// Where buffers share bytes their names would too, so a name that would touch another is left out.
function paintNames(plot, labels) {
  const taken = [];
  for (const [name, [x, y, width, height]] of labels.reverse()) {
    let text = shortened(name, Math.floor(width / 6));
    while (text.length > 4 && plot.pen.measureText(text).width > width - 8) {
      text = shortened(name, text.length - 2);
    }
    const [middle, level] = [x + width / 2, y + height / 2];
    const half = plot.pen.measureText(text).width / 2;
    const touches = ([m, l, h]) => Math.abs(m - middle) < h + half + 4 && Math.abs(l - level) < 13;
    if (taken.some(touches)) continue;
    taken.push([middle, level, half]);
    plot.text(text, middle, level, "ink", "center");
  }
}

// Of those under the pointer, the smallest. One thinner than a pixel is as thick as it is drawn.
function bufferAt(plot, event) {
  const point = plot.at(event);
  if (!point) return null;
  const [time, address] = point;
  const [wide, high] = [view.time.span / plot.width, view.memory.addresses.span / plot.height];
  const isNow = ([start, stop]) => start <= time && time < Math.max(stop, start + wide);
  const isHere = (offset, size) => offset <= address && address < offset + Math.max(size, 2 * high);
  let best = null;
  for (const buffer of view.memory.buffers) {
    const { size } = buffer;
    if (!size || !isHere(buffer.offset, size)) continue;
    if (!partsOf(buffer).some(([span, ...held]) => isNow(timeOf(span)) && isHere(...held))) continue;
    if (!best || size < best.size) best = buffer;
  }
  return best;
}

// Left and right visit every buffer, in order of birth. Up and down stay among those live together.
function neighbour(across, up) {
  const { memory, buffer, time } = view;
  const birth = (one) => one.spans[0][0];
  memory.byBirth ??= memory.buffers.toSorted((a, b) => birth(a) - birth(b) || a.offset - b.offset);
  const order = memory.byBirth;
  if (!buffer) return order.find((one) => lifeOf(one)[1] > time.start) ?? null;
  const [start, stop] = buffer.spans[0];
  const isBeside = (one) => one.spans.some((span) => span[0] < stop && start < span[1]);
  const list = up ? order.filter(isBeside).sort((a, b) => a.offset - b.offset) : order;
  return list[list.indexOf(buffer) + across + up] ?? buffer;
}

function listenToPointer(plot) {
  const { canvas } = plot;
  let grip = null;
  canvas.addEventListener("pointerdown", (event) => {
    grip = { shares: plot.shares(event), x: event.clientX, y: event.clientY, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const buffer = grip ? null : bufferAt(plot, event);
    showTip(event, buffer && describeBuffer(buffer));
    if (!grip) return;
    grip.hasMoved ||= Math.hypot(event.clientX - grip.x, event.clientY - grip.y) > 4;
    if (!grip.hasMoved) return;
    const shares = plot.shares(event);
    view.pan(grip.shares[0] - shares[0], grip.shares[1] - shares[1]);
    grip.shares = shares;
  });
  canvas.addEventListener("pointerup", (event) => {
    if (grip && !grip.hasMoved) view.choose(bufferAt(plot, event));
    grip = null;
  });
  canvas.addEventListener("pointercancel", () => (grip = null));
  canvas.addEventListener("dblclick", (event) => view.zoom(2, ...plot.shares(event)));
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    view.zoom(Math.exp(-clamp(event.deltaY, -50, 50) / 150), ...plot.shares(event));
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

const ZOOM_KEYS = {
  "+": () => view.zoom(2),
  "=": () => view.zoom(2),
  "-": () => view.zoom(0.5),
  0: () => view.showAll(),
  Escape: () => view.choose(null),
};

function startMap() {
  const plot = new Plot(byId("map"), paintMap);
  listenToPointer(plot);
  const move = (across, up) => (event) =>
    event.shiftKey ? view.pan(across / 4, up / 4) : view.choose(neighbour(across, up));
  onKeys(plot.canvas, {
    ...ZOOM_KEYS,
    ArrowLeft: move(-1, 0),
    ArrowRight: move(1, 0),
    ArrowUp: move(0, 1),
    ArrowDown: move(0, -1),
    Enter: () => view.buffer && view.zoomTo(view.buffer),
  });
  for (const [name, key] of Object.entries({ in: "+", out: "-", all: "0" })) {
    byId(`zoom-${name}`).addEventListener("click", ZOOM_KEYS[key]);
  }

  const buttons = data.memories.map((memory) => {
    const onclick = () => Object.assign(view, { memory }).choose(null);
    return element("button", { onclick, title: mark(memory) + bytes(memory.size) }, memory.name);
  });
  if (!isProblem) byId("memories").append(...buttons);
  view.choosers.push(() => {
    const { memory } = view;
    data.memories.forEach((one, n) => buttons[n].setAttribute("aria-pressed", one === memory));
    const kinds = new Set(memory.buffers.map((buffer) => buffer.kind));
    showKey(plot.canvas.nextElementSibling, memory.shared.length ? kinds.add("shared") : kinds);
  });
}
