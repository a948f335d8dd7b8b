// A canvas with two axes. Each is a `start` and a `stop`.

const LONGEST_MARK = number(Math.max(...data.memories.map((memory) => memory.size))).length;
const MARGIN = { left: Math.max(74, 6.6 * LONGEST_MARK), right: 10, top: 10, bottom: 22 };

class Plot {
  constructor(canvas, paint) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    view.painters.push(() => paint(this));
    new ResizeObserver(() => view.redraw()).observe(canvas);
    canvas.addEventListener("pointerleave", (event) => showTip(event, null));
  }

  // `inside` draws within the axes. `label` gives the text at a mark of the lower one.
  draw(across, up, label, inside) {
    const { canvas, pen } = this;
    Object.assign(this, { across, up, colour: null });
    this.width = Math.max(canvas.clientWidth - MARGIN.left - MARGIN.right, 1);
    this.height = Math.max(canvas.clientHeight - MARGIN.top - MARGIN.bottom, 1);
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    for (const value of marks(up, this.height / 28)) {
      const text = up.isAddress ? hex(value) : number(value);
      this.text(text, MARGIN.left - 6, this.y(value), "faint", "right");
      this.line(MARGIN.left, this.y(value), MARGIN.left + this.width, this.y(value), "rule");
    }
    let taken = 0; // No label may touch the one before it.
    for (const value of marks(across, this.width / (across === view.time ? 170 : 100))) {
      const [text, at] = label(value) ?? [];
      if (!text) continue;
      const [x, half] = [this.x(at), pen.measureText(text).width / 2];
      const bottom = MARGIN.top + this.height;
      const middle = clamp(x, half, canvas.clientWidth - half);
      if (x > MARGIN.left + this.width || middle - half < taken) continue;
      taken = middle + half + 6;
      this.line(x, bottom, x, bottom + 4, "faint");
      this.text(text, middle, bottom + 13, "faint", "center");
    }
    pen.save();
    pen.beginPath();
    pen.rect(MARGIN.left, MARGIN.top - 6, this.width, this.height + 6);
    pen.clip();
    inside();
    pen.restore();
  }

  x(value) {
    const { start, stop } = this.across;
    return MARGIN.left + ((value - start) / (stop - start)) * this.width;
  }

  y(value) {
    const { start, stop } = this.up;
    return MARGIN.top + ((stop - value) / (stop - start)) * this.height;
  }

  // How far along each axis the pointer is, from 0 to 1.
  shares(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - left - MARGIN.left, event.clientY - top - MARGIN.top];
    return [x / this.width, 1 - y / this.height];
  }

  // The values under the pointer, or null outside the axes.
  at(event) {
    const shares = this.shares(event);
    if (!this.across || shares.some((share) => share < 0 || share >= 1)) return null;
    return [this.across, this.up].map(({ start, stop }, n) => start + shares[n] * (stop - start));
  }

  // Of some bytes during a span of passes: the pixels of the part in sight,
  // never fewer than one each way; or null.
  box(span, offset, size) {
    const { across, up } = this;
    const first = Math.max(data.axis[span[0]], across.start);
    const last = Math.min(data.axis[span[1]], across.stop);
    const low = Math.max(offset, up.start);
    const high = Math.min(offset + size, up.stop);
    if (first >= last || low >= high) return null;
    const height = Math.max(this.y(low) - this.y(high), 1);
    return [this.x(first), this.y(low) - height, Math.max(this.x(last) - this.x(first), 1), height];
  }

  fill(box, colour) {
    if (!box) return;
    this.dip(colour);
    this.pen.fillRect(box[0], box[1], box[2], box[3]);
  }

  // The browser parses a colour each time that it is set, which takes longer than a small box.
  dip(colour) {
    if (colour !== this.colour) this.pen.fillStyle = palette[colour] ?? colour;
    this.colour = colour;
  }

  outline(box, colour, width) {
    Object.assign(this.pen, { strokeStyle: palette[colour], lineWidth: width });
    if (box) this.pen.strokeRect(...box);
  }

  line(x0, y0, x1, y1, colour, width = 1, dashes = []) {
    const pen = Object.assign(this.pen, { strokeStyle: palette[colour], lineWidth: width });
    pen.setLineDash(dashes);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
    pen.setLineDash([]);
  }

  text(text, x, y, colour, side) {
    this.dip(colour);
    this.pen.textAlign = side;
    this.pen.fillText(text, x, y);
  }

  // Text that stays readable over whatever lies behind it.
  caption(text, x, y, colour, side) {
    const width = this.pen.measureText(text).width;
    const left = x - { left: 0, center: width / 2, right: width }[side];
    this.fill([left - 3, y - 7, width + 6, 14], "card");
    this.text(text, x, y, colour, side);
  }

  corner(text, colour) {
    this.caption(text, MARGIN.left + this.width - 4, MARGIN.top + 2, colour, "right");
  }

  level(value, text) {
    const [y, right] = [this.y(value), MARGIN.left + this.width];
    this.line(MARGIN.left, y, right, y, "peak", 1.5, [6, 4]);
    this.caption(text, right - 4, y + (y < MARGIN.top + 14 ? 9 : -9), "peak", "right");
  }
}

// In a shared arena, a line parts each model from the one before it.
function paintModels(plot, hasNames) {
  data.models?.forEach((name, model) => {
    const [first, last] = ["find", "findLast"].map((end) => data.steps[end]((s) => s.model === model));
    const box = plot.box([first.start, last.stop], plot.up.start, plot.up.stop - plot.up.start);
    if (!box) return;
    const [x, y, width, height] = box;
    if (x > MARGIN.left) plot.line(x, y - 6, x, y + height, "ink", 1, [3, 3]);
    const text = shortened(name, Math.floor(width / 7));
    if (hasNames && width > 35) plot.caption(text, x + width - 5, y + 8, "ink", "right");
  });
}

// About `count` round whole numbers within an axis.
function marks({ start, stop, isAddress }, count) {
  const least = Math.max((stop - start) / Math.max(count, 2), 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const decimal = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const step = isAddress ? 2 ** Math.ceil(Math.log2(least)) : decimal;
  const first = Math.ceil(start / step);
  const length = Math.floor(stop / step) - first + 1;
  return Array.from({ length }, (_, n) => (first + n) * step);
}

const limitText = (limit) => `${limit.name}, ${bytes(limit.bytes)}`;
