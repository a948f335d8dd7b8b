// Time, and its names. A model has passes. A placement problem has numbered steps, and there each
// stretch of them in which no buffer comes or goes stands for a pass.

const isProblem = "times" in data;
if (isProblem) {
  data.steps = data.live.map((live, n) => ({ start: n, stop: n + 1, live }));
  data.passes = data.live.map((_, n) => ({ step: n }));
}

// From a span of passes to the time axis, and back.
const timeOf = (span) => span.map((index) => data.axis[index]);
const passAt = (time) => data.axis.findLastIndex((start) => start <= time);
const lifeOf = (buffer) => timeOf([buffer.spans[0][0], buffer.spans.at(-1)[1]]);

// "ADD #3" of "ADD #3 + RELU [1/2 MUL]".
const operatorOf = (index) => data.passes[index].name.replace(/( #[\d.]+) .*/, "$1");

// Each gives: the name of a span, a shorter one, the label at a mark of the axis with its place,
// and the passes that a word with a "#" stands for.
const PASS_NAMES = {
  long([start, stop]) {
    const [first, last] = [data.passes[start].name, data.passes[stop - 1].name];
    return stop - start > 1 ? `${first} to ${last}` : first;
  },
  short([start, stop]) {
    const ends = [start, stop - 1].map((n) => operatorOf(n).replace(/.* #/, "#"));
    return [...new Set(ends)].join(" to ");
  },
  label(time) {
    const index = passAt(time);
    if (index === data.passes.length) return null;
    const [start, stop] = timeOf([index, index + 1]);
    return [shortened(operatorOf(index), 21), (start + stop) / 2];
  },
  find: (word) =>
    [...data.passes.keys()].filter((n) => ` ${operatorOf(n).toLowerCase()}`.endsWith(` ${word}`)),
};

const STEP_NAMES = {
  long: (span) => (span[0] < span[1] ? `steps ${STEP_NAMES.short(span)}` : "never"),
  short: ([start, stop]) => (start < stop ? `[${data.times[start]}, ${data.times[stop]})` : "never"),
  label: (time) => [String(BigInt(data.times[0]) + BigInt(time)), time],
  find(word) {
    const step = word.match(/#(\d+)$/)?.[1];
    return step ? [data.times.findLastIndex((start) => BigInt(start) <= BigInt(step))] : [];
  },
};

const names = isProblem ? STEP_NAMES : PASS_NAMES;
