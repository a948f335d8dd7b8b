// The live bytes at each pass, in the area of the memory in sight. Its time axis is the map's.

const isOnCpu = (pass) => pass.cpu;
const charted = () => data.charts[view.memory.chart];

function describePass(index) {
  const [pass, step, chart] = [data.passes[index], stepOf(index), charted()];
  const live = chart.live[pass.step];
  const over = chart.limit ? live - chart.limit.bytes : 0;
  const [where, peak] = [isProblem ? "" : ` in ${chart.name}`, pass.step === chart.peak];
  const rows = `${step.rows} row${step.rows > 1 ? "s" : ""}`;
  return [
    `${spanText([index, index + 1]).replace("s", "S")}${isOnCpu(pass) ? ", on the CPU" : ""}`,
    `${bytes(live)} live${where}${peak ? ", the peak" : ""}`,
    chart.own && `${bytes(chart.own[index])} in its own inputs and outputs`,
    step.rows && `In stripes of ${rows}: ${clock.work([step.start, step.stop])}`,
    pass.remark,
    over > 0 && `${bytes(over)} over the ${chart.limit.name}`,
  ].filter(Boolean);
}

function paintPasses(plot) {
  const { live, own, limit, peak } = charted();
  // A limit far above the peak would flatten the bars, so it is then only named.
  const isNear = limit && limit.bytes <= 4 * live[peak];
  const top = Math.max(live[peak], isNear ? limit.bytes : 0, 1) * 1.05;
  plot.draw(view.time, { start: 0, stop: top }, clock.label, () => {
    const bar = ({ start, stop }, size) => {
      const box = plot.box([start, stop], 0, size);
      return box && box[2] > 5 ? [box[0] + 0.75, box[1], box[2] - 1.5, box[3]] : box;
    };
    data.steps.forEach((step, n) => plot.fill(bar(step, live[n]), "live"));
    own?.forEach((size, n) => {
      plot.fill(bar({ start: n, stop: n + 1 }, size), isOnCpu(data.passes[n]) ? "cpu" : "tensor");
    });
    for (const step of data.steps) {
      const box = step.rows && bar(step, top);
      if (box) plot.fill([box[0], plot.y(0) - 4, box[2], 4], "rolling");
    }
    const box = bar(data.steps[peak], live[peak]);
    if (box) plot.fill([box[0], box[1] - 1, Math.max(box[2], 3), 3], "peak");
    paintModels(plot, false);
    if (isNear) plot.level(limit.bytes, limitText(limit));
    else if (limit) plot.corner(`${limitText(limit)} \u2191`, "peak");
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
    const index = view.pass === null ? data.steps[charted().peak].start : view.pass + by;
    view.choose(null, clamp(index, 0, data.passes.length - 1));
  };
  onKeys(plot.canvas, { ...ZOOM_KEYS, ArrowLeft: move(-1), ArrowRight: move(1) });
  const kinds = new Set(["live", "tensor", "peak"]);
  if (data.passes.some(isOnCpu)) kinds.add("cpu");
  if (data.steps.some((step) => step.rows)) kinds.add("cascade");
  showKey(plot.canvas.nextElementSibling, kinds);
  view.choosers.push(() => {
    const title = `Live bytes${isProblem ? "" : ` in ${charted().name}`} at each step`;
    if (byId("charted").textContent !== title) byId("charted").textContent = title;
  });
}
