// The data's types, and the parts that every section is built from.
"use strict";

/**
 * @typedef {[depth: number, name: number, kind: string, totalNs: number]} FlameRow
 * @typedef {[...FlameRow, fromNs: number]} StepRow
 * @typedef {[...FlameRow, calls?: number, incomplete?: number, selfNs?: number, uncertain?: number,
 *     waitsNs?: number[]]} TreeRow
 * @typedef {{name: number, module: number, kind: string, calls: number, failed: number,
 *     is_type_guessed: boolean, is_uncertain: boolean, at_least_ns: ?number,
 *     incomplete: number, total_ns: number, self_ns: number, off_cpu_ns: number, p50_ns: ?number,
 *     p95_ns: ?number, p99_ns: ?number, max_ns: ?number, histogram: ?number[][],
 *     over_time: ?number[][]}} Traced
 * @typedef {{at_ns: number, span_ns: number, duration: string, result: string, thread: string,
 *     steps: StepRow[], omitted: number}} SlowCall
 * @typedef {{label: string, totals_ns: number[], percents: number[][]}} ThreadRow
 * @typedef {{target: string, system: string, duration_ns: number, events: number, lost: number,
 *     incomplete: number, threads: number, warnings: string[]}} Summary
 * @typedef {Node | string} Child
 */
/** @template T @typedef {{rows: T[], omitted: number}} List */

/** @type {{summary: Summary, names: string[], functions: List<Traced>, slowest: SlowCall[],
 *     tree: List<TreeRow>, flames: List<FlameRow>, flame_caption: string, threads: List<ThreadRow>}} */
const data = JSON.parse(document.getElementById("data").textContent);

/** Each kind's class, and what it is called. @type {[string, string][]} */
const WAITS = [["sleep", "asleep"], ["blocked", "blocked"], ["runqueue", "waiting for a CPU"], ["unknown", "unknown"]];

const GUESSED_TYPE = "? takes the result for an int, which it may not be; state its type with --return-type NAME=TYPE.";
const UNCERTAIN = "~ includes unknown time, which may be waiting.";

/** Strings become text, never markup.
 * @template {Element} E @param {E} element @param {Object<string, string | number>} attributes
 * @param {Child[]} children @returns {E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes?: Object<string, string | number>, ...children: Child[]) => HTMLElement} */
const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(number: number) => string} */
const count = (number) => number.toLocaleString("en-US");

/** @param {?number} ns @returns {string} */
function duration(ns) {
  if (ns === null) return "–";
  if (ns < 1000) return ns ? `${Math.round(ns)} ns` : "0";
  const [unitNs, unit] = ns < 999500 ? [1e3, "µs"] : ns < 999500000 ? [1e6, "ms"] : [1e9, "s"];
  const value = ns / unitNs;
  return `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit}`;
}

/** @type {(text: string) => HTMLElement} */
const remark = (text) => make("p", {class: "faint"}, text);

/** @type {(omitted: number, what: string) => Child} */
const omission = (omitted, what) => omitted ? remark(`${count(omitted)} ${what} are left out.`) : "";

/** @type {(kinds: [string, string][]) => HTMLElement} */
const legend = (kinds) =>
  make("p", {class: "legend"}, ...kinds.flatMap(([kind, text]) => [make("span", {class: `dot ${kind}`}, text), " "]));

/** @type {(name: number, kind: string) => HTMLElement} */
const named = (name, kind) =>
  make("span", {class: `dot ${kind}`, title: `${data.names[name]} (${kind})`}, data.names[name]);

/** A row that can be chosen, by mouse or by keyboard, if it has an action.
 * @param {Child[]} cells @param {() => void} [choose] @returns {HTMLElement} */
function row(cells, choose) {
  const element = make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));
  if (choose) {
    element.tabIndex = 0;
    element.onclick = choose;
    element.onkeydown = (event) => { if (event.key === "Enter") choose(); };
  }
  return element;
}

/** @type {(chosen: Element) => void} */
const select = (chosen) => {
  for (const other of chosen.parentElement.children) other.setAttribute("aria-selected", String(other === chosen));
};

/** @type {(headings: Child[], body: HTMLElement) => HTMLElement} */
const table = (headings, body) => make("div", {class: "scroller"}, make("table", {},
  make("thead", {}, make("tr", {}, ...headings.map((heading) => make("th", {}, heading)))), body));

/** Fills a table's body with the first rows, and with more as its reader scrolls: laying out
 * thousands at once takes seconds.
 * @template T @param {HTMLElement} body @param {T[]} items @param {(item: T) => HTMLElement} rowOf */
function showRows(body, items, rowOf) {
  const STEP_ROWS = 150;
  const scroller = /** @type {HTMLElement} */ (body.closest(".scroller"));
  // No fewer than before, so that the reader keeps their place.
  body.replaceChildren(...items.slice(0, Math.max(STEP_ROWS, body.children.length)).map(rowOf));
  const fillUp = () => {
    while (body.children.length < items.length && scroller.scrollTop + 2 * scroller.clientHeight >= scroller.scrollHeight) {
      body.append(...items.slice(body.children.length, body.children.length + STEP_ROWS).map(rowOf));
    }
  };
  scroller.onscroll = fillUp;
  fillUp();
}

/** @param {(wanted: string) => void} update @returns {HTMLElement} */
function searchBox(update) {
  const box = /** @type {HTMLInputElement} */ (
    make("input", {type: "search", placeholder: "Find a name", "aria-label": "Find a name"}));
  box.oninput = () => update(box.value.toLowerCase());
  return box;
}

/** @type {(name: number, wanted: string) => boolean} */
const matches = (name, wanted) => data.names[name].toLowerCase().includes(wanted);
