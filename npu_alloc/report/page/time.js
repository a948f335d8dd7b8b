// Time, and its names. Steps are numbered as --verbose-allocation numbers them, with both ends
// included. A model's step has one pass or more. In a placement problem, each stretch of steps in
// which no buffer comes or goes stands for a pass.

const isProblem = "times" in data;
if (isProblem) {
  data.steps = data.charts[0].live.map((_, n) => ({ start: n, stop: n + 1 }));
  data.passes = data.steps.map((_, n) => ({ step: n }));
}

// From a span of passes to the time axis, and back.
const timeOf = (span) => span.map((index) => data.axis[index]);
const passAt = (time) => data.axis.findLastIndex((start) => start <= time);
const hullOf = (spans) => [spans[0][0], spans.at(-1)[1]];
const lifeOf = (buffer) => timeOf(hullOf(buffer.spans));

const stepOf = (index) => data.steps[data.passes[index].step];
const passesWhere = (test) => [...data.passes.keys()].filter(test);

// Each gives: the first and the last step of a span, what runs in it, the label at a mark of the
// axis with its place, and the passes that a step's number or an operator's name stands for.
const MODEL_TIME = {
  ends: ([start, stop]) => [stepOf(start).number, stepOf(stop - 1).number],
  work([start, stop], isShort) {
    const ends = [start, stop - 1].map((n) => (isShort ? shortName(n) : data.passes[n].name));
    const model = data.models[stepOf(start).model];
    return (model ? `${model}: ` : "") + [...new Set(ends)].join(" to ");
  },
  label(time) {
    const index = passAt(time);
    if (index === data.passes.length) return null;
    const [start, stop] = timeOf([index, index + 1]);
    const name = data.passes[index].name.replace(/^\w+ for |(?<= #[\d.]+)[ ,].*/g, "");
    return [`${stepOf(index).number}: ${shortened(name, 22)}`, (start + stop) / 2];
  },
  inStep: (step) => passesWhere((n) => stepOf(n).number === Number(step)),
  inOperator(word) {
    const isNamed = (name) => ` ${name.toLowerCase()}`.endsWith(` ${word}`);
    return passesWhere((n) => data.passes[n].operators.some(isNamed));
  },
};

// "#3" of "ADD #3 + RELU" or of "SLICE for ADD #3, rows 0-4".
const shortName = (index) => data.passes[index].name.replace(/.*? (#[\d.]+).*/, "$1");

const PROBLEM_TIME = {
  ends: ([start, stop]) => [data.times[start], String(BigInt(data.times[stop]) - 1n)],
  work: () => "",
  label: (time) => [String(BigInt(data.times[0]) + BigInt(time)), time],
  inStep(step) {
    const index = data.times.findLastIndex((start) => BigInt(start) <= BigInt(step));
    return index in data.passes ? [index] : [];
  },
  inOperator: (word) => (/^#\d+$/.test(word) ? PROBLEM_TIME.inStep(word.slice(1)) : []),
};

const clock = isProblem ? PROBLEM_TIME : MODEL_TIME;

// "3", or "3 to 7".
const stepsOf = (span) => (span[0] < span[1] ? [...new Set(clock.ends(span))].join(" to ") : "none");

// "steps 3 to 7 (ADD #2 to CONV_2D #6)".
function spanText(span) {
  const [steps, work] = [stepsOf(span), clock.work(span)];
  return `step${/^\d+$/.test(steps) ? "" : "s"} ${steps}${work && ` (${work})`}`;
}
