// SRAM for each pass. Its time axis is the map's.

const isOnCpu = (pass) => pass.engine === "CPU";

function describePass(index) {
  const pass = data.passes[index];
  const step = data.steps[pass.step];
  const over = data.limit ? step.live - data.limit.bytes : 0;
  const rows = `${step.rows} row${step.rows > 1 ? "s" : ""}`;
  return [
    `${pass.name}${isOnCpu(pass) ? ", on the CPU" : ""}`,
    `${bytes(step.live)} live${pass.step === data.peak ? ", the peak" : ""}`,
    `${bytes(pass.own)} in its own inputs and outputs`,
    step.rows && `In stripes of ${rows}: ${passesOf([step.start, step.stop])}`,
    over > 0 && `${bytes(over)} over the ${data.limit.name}`,
  ].filter(Boolean);
}

function paintPasses(plot) {
  const peak = data.steps[data.peak];
  // A limit far above the peak would flatten the bars, so it is then only named.
  const isNear = data.limit && data.limit.bytes <= 4 * peak.live;
  const top = Math.max(peak.live, isNear ? data.limit.bytes : 0, 1) * 1.05;
  plot.draw(view.time, { start: 0, stop: top }, passLabel, () => {
    const gap = plot.width / view.time.span > 5 ? 0.08 : 0;
    for (const { start, stop, live } of data.steps) {
      plot.fill(plot.box([start + gap, stop - gap], 0, live), "live");
    }
    data.passes.forEach((pass, n) => {
      plot.fill(plot.box([n + gap, n + 1 - gap], 0, pass.own), isOnCpu(pass) ? "cpu" : "tensor");
    });
    for (const { start, stop, rows } of data.steps) {
      const box = rows && plot.box([start + 2 * gap, stop - 2 * gap], 0, top);
      if (box) plot.fill([box[0], plot.y(0) - 4, box[2], 4], "rolling");
    }
    const box = plot.box([peak.start, peak.stop], 0, peak.live);
    if (box) plot.fill([box[0], box[1] - 1, Math.max(box[2], 3), 3], "peak");
    if (isNear) plot.level(data.limit.bytes, limitText());
    else if (data.limit) {
      plot.caption(`${limitText()} \u2191`, MARGIN.left + plot.width - 4, MARGIN.top + 2, "peak", "right");
    }
    if (view.pass !== null) plot.outline(plot.box([view.pass, view.pass + 1], 0, top), "focus", 2);
  });
}

function startPasses() {
  const plot = new Plot(byId("passes"), paintPasses);
  const passAt = (event) => {
    const point = plot.at(event);
    return point && Math.floor(point[0]);
  };
  plot.canvas.addEventListener("pointermove", (event) => {
    const index = passAt(event);
    showTip(event, index === null ? null : describePass(index));
  });
  plot.canvas.addEventListener("click", (event) => view.choose(null, passAt(event)));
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
