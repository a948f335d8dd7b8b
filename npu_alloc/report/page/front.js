// Bytes against cycles or, with no NPU, against extra MACs.

function describePoint({ sram, cost, stripes, others }) {
  const slowdown = cost / Math.max(data.front.at(-1).cost, 1);
  const [price, share] = data.macs === null
    ? [`~${number(cost)} cycles`, `${slowdown.toFixed(2)} times the fastest plan's`]
    : [`${number(cost)} extra MACs`, `${(100 * cost / Math.max(data.macs, 1)).toFixed(1)}% more`];
  return [
    `${bytes(sram)} of Sram, ${price}`,
    `${share}, in ${number(stripes)} stripes`,
    ...Object.entries(others).map(([area, size]) => `${area} ~${bytes(size)}`),
  ];
}

function extentOf(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = Math.max((high - low) * 0.08, 1);
  return { start: Math.max(low - margin, 0), stop: high + margin };
}

function paintFront(plot, chosen) {
  const points = [...data.front, data.plan];
  const [across, up] = ["sram", "cost"].map((key) => extentOf(points.map((p) => p[key])));
  const place = (point) => [plot.x(point.sram), plot.y(point.cost)];
  const circle = (point, radius, colour, isFull) => {
    const pen = Object.assign(plot.pen, { strokeStyle: palette[colour], lineWidth: 2 });
    plot.dip(colour);
    pen.beginPath();
    pen.arc(...place(point), radius, 0, 2 * Math.PI);
    if (isFull) pen.fill();
    else pen.stroke();
  };
  plot.draw(across, up, (value) => [bytes(value), value], () => {
    const [{ limit: line }] = data.charts;
    const [limit, name] = line?.whole ?? [line?.bytes, line?.name];
    if (across.start < limit && limit < across.stop) {
      const x = plot.x(limit);
      plot.line(x, MARGIN.top, x, MARGIN.top + plot.height, "peak", 1.5, [6, 4]);
      const side = x > MARGIN.left + plot.width / 2 ? "right" : "left";
      plot.caption(name, x + (side === "left" ? 6 : -6), MARGIN.top + 18, "peak", side);
    }
    plot.corner(data.macs === null ? "~cycles" : "extra MACs", "faint");
    data.front.slice(1).forEach((point, n) => {
      const [[x0, y0], [x1, y1]] = [place(data.front[n]), place(point)];
      plot.line(x0, y0, x1, y0, "tensor", 2);
      plot.line(x1, y0, x1, y1, "tensor", 2);
    });
    for (const point of data.front) circle(point, point === chosen ? 6 : 3.5, "focus", true);
    circle(data.plan, 8, "ink", false);
  });
}

function startFront(canvas) {
  let chosen = null;
  const plot = new Plot(canvas, () => paintFront(plot, chosen));
  const nearest = (event) => {
    const at = plot.at(event);
    const distance = ({ sram, cost }) =>
      Math.hypot(plot.x(sram) - plot.x(at[0]), plot.y(cost) - plot.y(at[1]));
    return at && data.front.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  };
  const choose = (point) => {
    if (!point) return;
    chosen = point;
    byId("point").textContent = describePoint(point).join(". ");
    byId("command").textContent = point.command;
    byId("copy").textContent = "Copy";
    byId("offer").hidden = false;
    view.redraw();
  };
  // Where the browser refuses the clipboard, the command is at least left selected.
  byId("copy").addEventListener("click", () => {
    getSelection().selectAllChildren(byId("command"));
    const say = (text) => () => (byId("copy").textContent = text);
    const written = navigator.clipboard?.writeText(chosen.command) ?? Promise.reject();
    written.then(say("Copied"), say("Selected"));
  });
  canvas.addEventListener("pointermove", (event) => {
    const point = nearest(event);
    showTip(event, point && describePoint(point));
  });
  canvas.addEventListener("click", (event) => choose(nearest(event)));
  const move = (by) => () => choose(data.front[chosen ? data.front.indexOf(chosen) + by : 0]);
  onKeys(canvas, { ArrowLeft: move(-1), ArrowRight: move(1) });
}
