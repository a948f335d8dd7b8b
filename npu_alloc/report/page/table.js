// The table of tensors. It holds one page of rows at a time, so that a large model costs no more.

const PAGE_ROWS = 15;
const PRINTED_ROWS = 500;
const NAME_WIDTH = 65;

const small = (text) => (text ? [element("small", {}, text)] : []);

function nameCell({ name, buffer, held }) {
  const place = held !== buffer && `in the buffer of ${shortened(buffer.name, 25)}`;
  return [element("button", { title: name }, shortened(name, NAME_WIDTH)), ...small(place)];
}

function stepsCell({ spans }) {
  const hull = hullOf(spans);
  const steps = spans.length > 3 ? `${stepsOf(hull)}, with gaps` : spans.map(stepsOf).join(", ");
  return [steps, ...small(clock.work(hull, true))];
}

function figureColumn(title, key, format) {
  const cell = (row) => [mark(row.buffer.memory) + format(row[key])];
  return { title, key, cell, className: "number" };
}

const COLUMNS = [
  { title: isProblem ? "Id" : "Tensor", key: "name", cell: nameCell },
  ...(isProblem ? [] : [{ title: "Stored as", key: "storage" }, { title: "Memory", key: "area" }]),
  figureColumn("Start", "offset", hex),
  figureColumn("End", "end", hex),
  figureColumn("Bytes", "size", number),
  { title: "Steps", key: "birth", cell: stepsCell },
];

class Table {
  constructor(node) {
    this.body = node.tBodies[0];
    this.pageRows = PAGE_ROWS;
    this.all = data.memories.flatMap((memory) =>
      memory.buffers.toSorted((a, b) => b.size - a.size).flatMap(rowsOf));
    this.headings = COLUMNS.map((column) => {
      const button = element("button", { onclick: () => this.sort(column) }, column.title);
      return element("th", { className: column.className ?? "", scope: "col" }, button);
    });
    node.tHead.append(element("tr", {}, ...this.headings));
    this.search();
  }

  sort(column) {
    const heading = this.headings[COLUMNS.indexOf(column)];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of this.headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const { key } = column;
    const order = (a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key]));
    this.all.sort(order);
    this.rows.sort(order);
    this.turnTo(0);
  }

  search() {
    this.query = byId("search").value;
    const { rows, passes, isAll } = search(this.all, this.query);
    this.rows = rows;
    byId("found").textContent = passes ? liveDuring(passes) : "";
    view.matches = isAll ? null : new Set(rows.map((row) => row.buffer));
    view.redraw();
    this.turnTo(0);
  }

  turnTo(page) {
    const [{ length }, { pageRows }] = [this.rows, this];
    if (page < 0 || (page && page * pageRows >= length)) return;
    const [start, stop] = [page * pageRows, Math.min((page + 1) * pageRows, length)];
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
    const cells = COLUMNS.map(({ title, key, className = "", cell }) => {
      const node = element("td", { className }, ...(cell?.(row) ?? [row[key]]));
      node.dataset.label = title;
      return node;
    });
    const onclick = () => {
      view.choose(row.buffer, null, row.held);
      view.zoomTo(row.buffer);
      byId("map").scrollIntoView({ block: "nearest" });
    };
    return element("tr", { onclick }, ...cells);
  }

  mark() {
    this.shown.forEach((row, n) => {
      this.body.rows[n].setAttribute("aria-current", row.held === view.held);
    });
  }

  follow() {
    const isChosen = (row) => row.held === view.held;
    const index = this.shown.some(isChosen) ? -1 : this.rows.findIndex(isChosen);
    if (index < 0) this.mark();
    else this.turnTo(Math.floor(index / this.pageRows));
  }
}

function startTable() {
  const table = new Table(byId("tensors"));
  byId("search").addEventListener("input", () => table.search());
  // After Back or a reload, the browser fills the box in again, and sends no event for that.
  const catchUp = () => table.query !== byId("search").value && table.search();
  addEventListener("pageshow", () => setTimeout(catchUp));
  const chooseBest = () => {
    table.search();
    table.body.rows[0]?.click();
  };
  onKeys(byId("search"), { Enter: chooseBest });
  byId("previous").addEventListener("click", () => table.turnTo(table.page - 1));
  byId("next").addEventListener("click", () => table.turnTo(table.page + 1));
  view.choosers.push(() => table.follow());
  whilePrinting(() => {
    const { page } = table;
    Object.assign(table, { pageRows: PRINTED_ROWS }).turnTo(0);
    return () => Object.assign(table, { pageRows: PAGE_ROWS }).turnTo(page);
  });
}
