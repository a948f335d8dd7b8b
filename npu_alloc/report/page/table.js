// The table of tensors. It holds one page of rows at a time, so that a large model costs no more.

const PAGE_ROWS = 15;
const NAME_WIDTH = 60;
const COLUMNS = [
  ...(isProblem
    ? [{ title: "Id", key: "name" }]
    : [
        { title: "Tensor", key: "name" },
        { title: "Stored as", key: "storage" },
        { title: "Memory", key: "area" },
      ]),
  { title: "Offset", key: "offset", isNumber: true },
  { title: "Buffer's bytes", key: "size", isNumber: true },
  { title: "Live", key: "live", by: "birth" },
];

function rowsOf(buffer) {
  const { memory, size, spans, purpose } = buffer;
  const [birth, area] = [spans[0][0], memory.title];
  const tensors = buffer.tensors.length ? buffer.tensors : [[buffer.name, purpose, buffer.offset]];
  const isAlways = !isProblem && spans[0][1] - birth === data.passes.length;
  const live = isAlways ? "always" : names.short([birth, spans.at(-1)[1]]);
  return tensors.map(([name, storage, offset]) => ({
    ...{ buffer, name, storage, area, offset, size, birth, live, isAlways },
    text: (isProblem ? name : `${name} ${storage} ${purpose} ${memory.name}`).toLowerCase(),
  }));
}

// In a converter's name, the end tells one layer from another.
const ending = (text) => (text.length > NAME_WIDTH ? `\u2026${text.slice(1 - NAME_WIDTH)}` : text);

// "#5" or "conv_2d #5" finds what is live in that operator, and its constants. Any other word is
// looked for in a row's text.
function testFor(word) {
  const passes = word.includes("#") ? names.find(word) : [];
  if (!passes.length) return (row) => row.text.includes(word);
  const isLive = ([start, stop]) => passes.some((n) => start <= n && n < stop);
  return (row) =>
    `${row.text} `.includes(`${word} `) || (!row.isAlways && row.buffer.spans.some(isLive));
}

class Table {
  constructor(node) {
    this.body = node.tBodies[0];
    this.all = data.memories.flatMap((memory) =>
      memory.buffers.toSorted((a, b) => b.size - a.size).flatMap(rowsOf));
    this.headings = COLUMNS.map((column) => {
      const button = element("button", { onclick: () => this.sort(column) }, column.title);
      return element("th", { className: column.isNumber ? "number" : "", scope: "col" }, button);
    });
    node.tHead.append(element("tr", {}, ...this.headings));
    this.search();
  }

  sort(column) {
    const heading = this.headings[COLUMNS.indexOf(column)];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of this.headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const key = column.by ?? column.key;
    this.all.sort((a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key])));
    this.search();
  }

  search() {
    const query = byId("search").value.toLowerCase();
    const tests = (query.match(/(?:[a-z0-9_]+ )?#[\d.]+(?!\S)|\S+/g) ?? []).map(testFor);
    this.rows = this.all.filter((row) => tests.every((test) => test(row)));
    view.matches = tests.length ? new Set(this.rows.map((row) => row.buffer)) : null;
    view.redraw();
    this.turnTo(0);
  }

  turnTo(page) {
    const { length } = this.rows;
    if (page < 0 || (page && page * PAGE_ROWS >= length)) return;
    const [start, stop] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, length)];
    this.page = page;
    this.shown = this.rows.slice(start, stop);
    this.body.replaceChildren(...this.shown.map((row) => this.line(row)));
    const count = `${number(start + 1)} to ${number(stop)} of ${number(length)}`;
    byId("count").textContent = length ? count : "Nothing matches";
    byId("previous").setAttribute("aria-disabled", start === 0); // So that it keeps the focus.
    byId("next").setAttribute("aria-disabled", stop === length);
    this.mark();
  }

  line(row) {
    const cells = COLUMNS.map(({ key, isNumber }) => {
      const value = row[key] === "" ? "(none)" : row[key];
      const text = isNumber ? mark(row.buffer.memory) + number(value) : ending(value);
      const content = key === "name" ? element("button", { title: row.name }, text) : text;
      return element("td", { className: isNumber ? "number" : "" }, content);
    });
    const onclick = () => {
      view.choose(row.buffer);
      view.zoomTo(row.buffer);
      byId("map").scrollIntoView({ block: "nearest" });
    };
    return element("tr", { onclick }, ...cells);
  }

  mark() {
    this.shown.forEach((row, n) => {
      this.body.rows[n].setAttribute("aria-current", row.buffer === view.buffer);
    });
  }

  follow() {
    const isChosen = (row) => row.buffer === view.buffer;
    const index = this.shown.some(isChosen) ? -1 : this.rows.findIndex(isChosen);
    if (index < 0) this.mark();
    else this.turnTo(Math.floor(index / PAGE_ROWS));
  }
}

function startTable() {
  const table = new Table(byId("tensors"));
  byId("search").addEventListener("input", () => table.search());
  onKeys(byId("search"), { Enter: () => table.body.rows[0]?.click() });
  byId("previous").addEventListener("click", () => table.turnTo(table.page - 1));
  byId("next").addEventListener("click", () => table.turnTo(table.page + 1));
  view.choosers.push(() => table.follow());
}
