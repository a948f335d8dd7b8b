// The data, and small helpers. Names only ever reach the page as text nodes or on a canvas.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const formatter = new Intl.NumberFormat("en-US");
const number = (value) => formatter.format(value);
const bytes = (value) => `${number(value)} B`;
const hex = (value) => `0x${value.toString(16)}`;
const mark = (memory) => (memory.exact ? "" : "~");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function element(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

// Converters' names differ at both ends, so the middle goes.
function shortened(text, width) {
  const keep = Math.floor((width - 1) / 2);
  return text.length <= width ? text : `${text.slice(0, keep)}\u2026${text.slice(-keep)}`;
}

// A canvas takes no CSS variables, so the browser is asked what each stands for.
const palette = {};

function readPalette() {
  const probe = document.body.appendChild(element("i"));
  const kinds = "tensor live rolling bands slices weights state reserved other cpu";
  for (const name of `card ink faint rule peak focus ${kinds}`.split(" ")) {
    probe.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(probe).color;
  }
  probe.remove();
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.map((line) => element("div", {}, shortened(line, 240))));
  tip.style.left = tip.style.top = "0";
  const { width, height } = tip.getBoundingClientRect();
  const beside = (at, size, room) => Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0);
  tip.style.left = `${beside(event.clientX, width, document.documentElement.clientWidth)}px`;
  tip.style.top = `${beside(event.clientY, height, innerHeight)}px`;
}

// `actions` is by key. The browser keeps its own shortcuts.
function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

// `change` readies the page for paper, and returns what undoes that.
function whilePrinting(change) {
  addEventListener("beforeprint", () => addEventListener("afterprint", change(), { once: true }));
}

function showKey(list, kinds) {
  for (const item of list.children) item.hidden = !kinds.has(item.dataset.kind);
}
