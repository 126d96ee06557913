
// The charts, in SVG or as positioned boxes.

const CHART = {width: 600, height: 190, left: 58, right: 24, top: 10, bottom: 22};
const FRAME_HEIGHT_PX = 20;

/** @type {(tag: string, attributes?: Object<string, string | number>, ...children: Child[]) => SVGElement} */
const draw = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** From a fraction of an axis to the picture. @type {(fraction: number) => number} */
const chartX = (fraction) => CHART.left + fraction * (CHART.width - CHART.left - CHART.right);
/** @type {(fraction: number) => number} */
const chartY = (fraction) => CHART.height - CHART.bottom - fraction * (CHART.height - CHART.top - CHART.bottom);

/** @param {string} title @param {[number, string][]} xTicks @param {[number, string][]} yTicks
 * @param {SVGElement[]} marks @returns {HTMLElement} */
function chart(title, xTicks, yTicks, marks) {
  return make("div", {}, make("h3", {}, title),
    draw("svg", {viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title},
      ...yTicks.flatMap(([at, text]) => [
        draw("line", {x1: chartX(0), x2: chartX(1), y1: chartY(at), y2: chartY(at)}),
        draw("text", {x: chartX(0) - 6, y: chartY(at) + 4, "text-anchor": "end"}, text)]),
      ...xTicks.map(([at, text]) => draw("text", {x: chartX(at), y: CHART.height - 5, "text-anchor": "middle"}, text)),
      ...marks));
}

/** @param {number[][]} buckets from, to and calls @returns {HTMLElement} */
function histogramChart(buckets) {
  const most = Math.max(...buckets.map(([, , calls]) => calls));
  const width = chartX(1 / buckets.length) - chartX(0);
  const bars = buckets.map(([fromNs, toNs, calls], index) => {
    // The few calls of the tail are the ones to see.
    const height = calls && Math.max(2, chartY(0) - chartY(calls / most));
    return draw("rect", {class: "bar", x: chartX(index / buckets.length) + 1, y: chartY(0) - height, width: width - 2, height},
      draw("title", {}, `${duration(fromNs)} to ${duration(toNs)}: ${count(calls)} calls`));
  });
  const edgesNs = [...buckets.map(([fromNs]) => fromNs), buckets.at(-1)[1]];
  const xTicks = edgesNs.map((ns, index) => [index / buckets.length, duration(ns)]).filter((_, index) => index % 4 === 0);
  return chart("Calls by duration", xTicks, [[0, "0"], [1, count(most)]], bars);
}

/** @param {number[][]} columns calls, mean and longest @returns {HTMLElement} */
function overTimeChart(columns) {
  const busy = columns.filter(([calls]) => calls);
  const low = Math.floor(Math.log10(Math.max(1, Math.min(...busy.map(([, meanNs]) => meanNs)))));
  const high = Math.max(low + 1, Math.ceil(Math.log10(Math.max(1, ...busy.map(([, , maxNs]) => maxNs)))));
  const dots = columns.flatMap(([calls, meanNs, maxNs], index) => !calls ? [] : [["max", maxNs], ["mean", meanNs]].map(
    ([kind, ns]) => draw("circle",
      {class: kind, r: 2, cx: chartX((index + 0.5) / columns.length), cy: chartY((Math.log10(Math.max(1, ns)) - low) / (high - low))},
      draw("title", {}, `${count(calls)} calls: mean ${duration(meanNs)}, longest ${duration(maxNs)}`))));
  const yTicks = Array.from({length: high - low + 1}, (_, step) => [step / (high - low), duration(10 ** (low + step)).replace(/\.0+ /, " ")]);
  const xTicks = [0, 0.25, 0.5, 0.75, 1].map((at) => [at, duration(at * data.summary.duration_ns)]);
  return chart("Over the trace: the mean (blue) and the longest (red)", xTicks, yTicks, dots);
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

/** `left` and `width` are fractions of the stage.
 * @param {FlameRow | StepRow} frame @param {number} left @param {number} width @returns {HTMLElement} */
function frameBox([depth, name, kind, totalNs], left, width) {
  const text = `${data.names[name]} ${duration(totalNs)}`;
  const box = make("div", {class: `frame ${kind}`, title: text}, width > 0.02 ? text : "");
  Object.assign(box.style, {top: `${depth * FRAME_HEIGHT_PX}px`, left: `${left * 100}%`, width: `max(2px, ${width * 100}%)`});
  return box;
}

/** @param {HTMLElement} stage @param {HTMLElement[]} boxes */
function showBoxes(stage, boxes) {
  stage.replaceChildren(...boxes);
  stage.style.height = `${Math.max(0, ...boxes.map((box) => parseInt(box.style.top) + FRAME_HEIGHT_PX))}px`;
}
