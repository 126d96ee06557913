
// The charts, in SVG. Only their marks stretch with the page: labels keep their size.

const CHART = {height: 190, top: 10, bottom: 22};

/** @type {(tag: string, attributes?: Object<string, string | number>, ...children: Child[]) => SVGElement} */
const draw = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** From a fraction of an axis to the picture. @type {(fraction: number) => string} */
const chartX = (fraction) => `${fraction * 100}%`;
/** @type {(fraction: number) => number} */
const chartY = (fraction) => CHART.height - CHART.bottom - fraction * (CHART.height - CHART.top - CHART.bottom);

/** @param {string} title @param {[number, string][]} xTicks @param {[number, string][]} yTicks
 * @param {SVGElement[]} marks @returns {HTMLElement} */
function chart(title, xTicks, yTicks, marks) {
  return make("div", {}, make("h3", {}, title), make("div", {class: "chart"},
    draw("svg", {height: CHART.height, role: "img", "aria-label": title},
      ...yTicks.flatMap(([at, text]) => [
        draw("line", {x1: chartX(0), x2: chartX(1), y1: chartY(at), y2: chartY(at)}),
        draw("text", {x: -6, y: chartY(at) + 4, "text-anchor": "end"}, text)]),
      ...xTicks.map(([at, text]) => draw("text", {x: chartX(at), y: CHART.height - 5, "text-anchor": "middle"}, text)),
      ...marks)));
}

/** @param {number[][]} buckets from, to and calls @returns {HTMLElement} */
function histogramChart(buckets) {
  const most = Math.max(...buckets.map(([, , calls]) => calls));
  const bars = buckets.map(([fromNs, toNs, calls], index) => {
    // The few calls of the tail are the ones to see.
    const height = calls && Math.max(2, chartY(0) - chartY(calls / most));
    const [x, width] = [index + 0.05, 0.9].map((part) => chartX(part / buckets.length));
    return draw("rect", {class: "bar", x, y: chartY(0) - height, width, height},
      draw("title", {}, `${duration(fromNs)} to ${duration(toNs)}: ${counted(calls, "call")}`));
  });
  const edgesNs = [...buckets.map(([fromNs]) => fromNs), buckets.at(-1)[1]];
  const step = Math.ceil(buckets.length / 4);
  const xTicks = edgesNs.map((ns, index) => [index / buckets.length, duration(ns)]).filter((_, index) => index % step === 0);
  return chart("Calls by duration", xTicks, [[0, "0"], [1, count(most)]], bars);
}

/** @param {number[][]} columns calls, mean and longest @returns {HTMLElement} */
function overTimeChart(columns) {
  const busy = columns.filter(([calls]) => calls);
  const low = Math.floor(Math.log10(Math.max(1, Math.min(...busy.map(([, meanNs]) => meanNs)))));
  const high = Math.max(low + 1, Math.ceil(Math.log10(Math.max(1, ...busy.map(([, , maxNs]) => maxNs)))));
  /** @type {(kind: string, which: number, radius: number) => SVGElement[]} */
  const dots = (kind, which, radius) => columns.flatMap((column, index) => !column[0] ? [] : [draw("circle",
    {class: kind, r: radius, cx: chartX((index + 0.5) / columns.length), cy: chartY((Math.log10(Math.max(1, column[which])) - low) / (high - low))},
    draw("title", {}, `${counted(column[0], "call")}: mean ${duration(column[1])}, longest ${duration(column[2])}`))]);
  const yTicks = Array.from({length: high - low + 1}, (_, step) => [step / (high - low), duration(10 ** (low + step)).replace(/\.0+ /, " ")]);
  const xTicks = [0, 0.25, 0.5, 0.75, 1].map((at) => [at, duration(at * data.summary.duration_ns)]);
  // The longest come last, so that nothing covers a spike.
  return chart("Over the trace: the mean (blue) and the longest (red)", xTicks, yTicks, [...dots("mean", 1, 3), ...dots("max", 2, 2)]);
}

/** A stacked column for each stretch of the trace.
 * @param {number[][]} percents @param {string[]} kinds @returns {SVGElement} */
function statesChart(percents, kinds) {
  const paths = kinds.map((kind, which) => draw("path", {class: kind, d: percents.map((column, x) => {
    const below = column.slice(0, which).reduce((sum, percent) => sum + percent, 0);
    return column[which] ? `M${x} ${100 - below}h1v${-column[which]}h-1z` : "";
  }).join("")}));
  return draw("svg", {class: "states", viewBox: `0 0 ${percents.length} 100`, preserveAspectRatio: "none", "shape-rendering": "crispEdges"}, ...paths);
}
