// SRAM for each pass. Its time axis is the map's.

const isOnCpu = (pass) => pass.engine === "CPU";

function describePass(index) {
  const pass = data.passes[index];
  const step = data.steps[pass.step];
  const over = data.limit ? step.live - data.limit.bytes : 0;
  const rows = `${step.rows} row${step.rows > 1 ? "s" : ""}`;
  return [
    `${names.long([index, index + 1])}${isOnCpu(pass) ? ", on the CPU" : ""}`,
    `${bytes(step.live)} live${pass.step === data.peak ? ", the peak" : ""}`,
    !isProblem && `${bytes(pass.own)} in its own inputs and outputs`,
    step.rows && `In stripes of ${rows}: ${names.long([step.start, step.stop])}`,
    over > 0 && `${bytes(over)} over the ${data.limit.name}`,
  ].filter(Boolean);
}

function paintPasses(plot) {
  const peak = data.steps[data.peak];
  // A limit far above the peak would flatten the bars, so it is then only named.
  const isNear = data.limit && data.limit.bytes <= 4 * peak.live;
  const top = Math.max(peak.live, isNear ? data.limit.bytes : 0, 1) * 1.05;
  plot.draw(view.time, { start: 0, stop: top }, names.label, () => {
    const bar = (span, size) => {
      const box = plot.box(span, 0, size);
      return box && box[2] > 5 ? [box[0] + 0.75, box[1], box[2] - 1.5, box[3]] : box;
    };
    for (const { start, stop, live } of data.steps) plot.fill(bar([start, stop], live), "live");
    data.passes.forEach((pass, n) => {
      plot.fill(bar([n, n + 1], pass.own ?? 0), isOnCpu(pass) ? "cpu" : "tensor");
    });
    for (const { start, stop, rows } of data.steps) {
      const box = rows && bar([start, stop], top);
      if (box) plot.fill([box[0], plot.y(0) - 4, box[2], 4], "rolling");
    }
    const box = plot.box([peak.start, peak.stop], 0, peak.live);
    if (box) plot.fill([box[0], box[1] - 1, Math.max(box[2], 3), 3], "peak");
    if (isNear) plot.level(data.limit.bytes, limitText());
    else if (data.limit) plot.corner(`${limitText()} \u2191`, "peak");
    if (view.pass !== null) plot.outline(plot.box([view.pass, view.pass + 1], 0, top), "focus", 2);
  });
}

function startPasses() {
  const plot = new Plot(byId("passes"), paintPasses);
  const pointedAt = (event) => {
    const point = plot.at(event);
    return point && passAt(point[0]);
  };
  plot.canvas.addEventListener("pointermove", (event) => {
    const index = pointedAt(event);
    showTip(event, index === null ? null : describePass(index));
  });
  plot.canvas.addEventListener("click", (event) => view.choose(null, pointedAt(event)));
  const move = (by) => () => {
    const index = view.pass === null ? data.steps[data.peak].start : view.pass + by;
    view.choose(null, clamp(index, 0, data.passes.length - 1));
  };
  onKeys(plot.canvas, { ...ZOOM_KEYS, ArrowLeft: move(-1), ArrowRight: move(1) });
  const kinds = new Set(["live", "tensor", "peak"]);
  if (data.passes.some(isOnCpu)) kinds.add("cpu");
  if (data.steps.some((step) => step.rows)) kinds.add("cascade");
  showKey(plot.canvas.nextElementSibling, kinds);
}
