// The rows of the table, and what a search finds among them.

// A buffer has the row that --verbose-allocation gives it. Each other tensor in it has its own.
function rowsOf(buffer) {
  const { memory, purpose } = buffer;
  const within = `${purpose} ${memory.name} ${data.models?.[stepOf(buffer.spans[0][0]).model] ?? ""}`;
  return [buffer, ...(buffer.inner ?? [])].map((held) => {
    const { name, offset, size, spans } = held;
    const [storage, lowerName] = [held.storage ?? purpose, name.toLowerCase()];
    const words = `${storage} ${within} ${buffer.remark ?? ""}`.toLowerCase();
    return {
      ...{ buffer, held, name, lowerName, storage, offset, size, spans },
      ...{ area: memory.name, end: offset + size, birth: spans[0][0] },
      text: isProblem ? lowerName : `${lowerName} ${words}`,
    };
  });
}

const TERM = /\bstep \d+(?!\S)|(?:[a-z0-9_]+ )?#[\d.]+(?!\S)|\S+/g;
const addressIn = (word) => (/^0x[\da-f]+$/.test(word) ? Number(word) : null);

// A term is a test of a row. One that names a time also has its `passes`.
function termsOf(word) {
  const step = word.match(/^step (\d+)$/)?.[1];
  const passes = step ? clock.inStep(step) : word.includes("#") ? clock.inOperator(word) : [];
  if (passes.length) {
    // A constant is always live, so it is found only with the passes that read it.
    const isLive = ([start, stop]) => passes.some((n) => start <= n && n < stop);
    const test = ({ buffer, spans, lowerName }) =>
      buffer.memory.isConstant
        ? (buffer.users?.some((n) => passes.includes(n)) ?? `${lowerName} `.includes(`${word} `))
        : spans.some(isLive);
    return [{ test, passes }];
  }
  // The word before an operator's number need not be its kind.
  if (!step && word.includes(" ")) return word.split(" ").flatMap(termsOf);
  const address = addressIn(word);
  if (address !== null) return [{ test: (row) => row.offset <= address && address < row.end }];
  const value = /^\d[\d,]*$/.test(word) ? Number(word.replaceAll(",", "")) : null;
  return [{ test: (row) => row.text.includes(word) || row.offset === value || row.size === value }];
}

// Every term must hold, unless the whole query is a row's name. Those rows come first, and then
// those of the memory in sight that start at an address of the query.
function search(rows, typed) {
  const whole = typed.trim();
  const query = whole.toLowerCase();
  if (!query) return { rows, isAll: true };
  // Reports shorten a long name with dots, and it should be found as they print it.
  const words = query.replace(/\.{3}|\u2026/g, " ").match(TERM) ?? [];
  const terms = words.flatMap(termsOf);
  const addresses = words.map(addressIn).filter((address) => address !== null);
  const ranks = [[], [], [], [], []];
  for (const row of rows) {
    if (row.lowerName === query) ranks[row.name === whole ? 0 : 1].push(row);
    else if (terms.every(({ test }) => test(row))) {
      const isInSight = addresses.length && row.buffer.memory === view.memory;
      ranks[isInSight ? (addresses.includes(row.offset) ? 2 : 3) : 4].push(row);
    }
  }
  return { rows: ranks.flat(), passes: terms.find((term) => term.passes)?.passes };
}

// Rows can share bytes, so their sum is no answer to how much is live.
function liveDuring(passes) {
  const figures = data.charts.map(({ name, live }) => {
    const most = passes.reduce((top, n) => Math.max(top, live[data.passes[n].step]), 0);
    return isProblem ? bytes(most) : `${bytes(most)} in ${name}`;
  });
  const isOne = data.passes[passes[0]].step === data.passes[passes.at(-1)].step;
  return `${isOne ? "Live then" : "The most that is live at once then"}: ${figures.join(", ")}.`;
}
