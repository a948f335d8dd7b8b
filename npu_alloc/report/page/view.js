// What is shown and what is chosen. Each part of the page redraws itself from this.

class Range {
  constructor(extent, narrowest) {
    this.extent = Math.max(extent, 1);
    this.narrowest = Math.min(narrowest, this.extent);
    this.showAll();
  }

  get span() {
    return this.stop - this.start;
  }

  show(start, stop) {
    const span = clamp(stop - start, this.narrowest, this.extent);
    this.start = clamp((start + stop - span) / 2, 0, this.extent - span);
    this.stop = this.start + span;
  }

  showAll() {
    this.show(0, this.extent);
  }

  pan(share) {
    this.show(this.start + share * this.span, this.stop + share * this.span);
  }

  // The point that lies `share` of the way along stays where it is.
  zoom(factor, share = 0.5) {
    const span = clamp(this.span / factor, this.narrowest, this.extent);
    const start = this.start + share * (this.span - span);
    this.show(start, start + span);
  }

  reveal(start, stop) {
    const middle = (start + stop) / 2;
    if (stop > this.start && start < this.stop) return;
    this.show(middle - this.span / 2, middle + this.span / 2);
  }
}

for (const memory of data.memories) {
  memory.addresses = Object.assign(new Range(memory.size, 64), { isAddress: true });
  for (const buffer of memory.buffers) Object.assign(buffer, { memory, shared: [] });
  for (const part of memory.shared) {
    const [first, second] = part.buffers.map((index) => memory.buffers[index]);
    first.shared.push([second, part]);
    second.shared.push([first, part]);
  }
}

const view = {
  memory: data.memories[0],
  time: new Range(data.axis.at(-1), 0.25),
  buffer: null,
  held: null, // The buffer itself, or one of the other tensors in it.
  pass: null,
  matches: null, // The buffers that a search has found.
  painters: [],
  choosers: [],
  isDue: false,

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      this.paint();
    });
  },

  paint() {
    for (const paint of this.painters) paint();
  },

  choose(buffer, pass = null, held = buffer) {
    Object.assign(this, { buffer, pass, held });
    if (buffer) {
      this.memory = buffer.memory;
      this.time.reveal(...lifeOf(buffer));
      this.memory.addresses.reveal(buffer.offset, buffer.offset + buffer.size);
    }
    if (pass !== null) this.time.reveal(...timeOf([pass, pass + 1]));
    for (const chooser of this.choosers) chooser();
    this.redraw();
  },

  zoom(factor, across, up) {
    this.time.zoom(factor, across);
    this.memory.addresses.zoom(factor, up);
    this.redraw();
  },

  showAll() {
    for (const range of [this.time, ...data.memories.map((one) => one.addresses)]) range.showAll();
    this.redraw();
  },

  pan(across, up) {
    this.time.pan(across);
    this.memory.addresses.pan(up);
    this.redraw();
  },

  zoomTo(buffer) {
    const [start, stop] = lifeOf(buffer);
    const margin = 2 * (stop - start);
    this.time.show(start - margin, stop + margin);
    buffer.memory.addresses.show(buffer.offset - 2 * buffer.size, buffer.offset + 3 * buffer.size);
    this.redraw();
  },
};
