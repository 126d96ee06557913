// The data's types, and the parts that every section is built from.
"use strict";

/**
 * @typedef {[depth: number, name: number, kind: string, totalNs: number]} Row
 * @typedef {[...Row, samples: number]} FlameRow with samples, its time is an estimate
 * @typedef {[...FlameRow, fromNs: number]} StepRow
 * @typedef {[...Row, calls?: number, incomplete?: number, selfNs?: number, uncertain?: number,
 *     waitsNs?: number[]]} TreeRow
 * @typedef {{title: string, lines: string[]}} Paragraph
 * @typedef {{id: number, name: number, module: number, kind: string, calls: number, failed: number,
 *     is_type_guessed: boolean, is_uncertain: boolean, at_least_ns: ?number, cost_ns: ?number,
 *     incomplete: number, total_ns: number, self_ns: ?number, off_cpu_ns: ?number, p50_ns: ?number,
 *     p95_ns: ?number, p99_ns: ?number, max_ns: ?number, histogram: ?number[][],
 *     over_time: ?number[][], explanation: ?Paragraph[]}} Traced
 * @typedef {{function: number, name: number, at_ns: number, span_ns: number, duration: string, result: string,
 *     thread: string, values: string, steps: StepRow[], waits: Paragraph[], omitted: number}} SlowCall
 * @typedef {{label: string, totals_ns: number[], percents: number[][]}} ThreadRow
 * @typedef {{target: string, system: string, duration_ns: number, events: number, lost: number,
 *     incomplete: number, threads: number, deaths: string[], warnings: string[],
 *     notes: string[]}} Summary
 * @typedef {{function: ?number, headline: string, paragraphs: Paragraph[], advice: string, command: string,
 *     footnote: string}} Answer
 * @typedef {{min_ns: number, busy: List<Paragraph>, idle: List<Paragraph>}} Waits
 * @typedef {Node | string} Child
 */
/** @template T @typedef {{rows: T[], omitted: number}} List */

/** @type {{summary: Summary, why: ?Answer, names: string[], functions: List<Traced>, slowest: SlowCall[],
 *     slowest_of_all: number, tree: List<TreeRow>, flames: List<FlameRow>[], flame_caption: string,
 *     waits: ?Waits, threads: List<ThreadRow>}} */
const data = JSON.parse(document.getElementById("data").textContent);

/** Each kind's class, and what it is called. @type {[string, string][]} */
const WAITS = [["sleep", "asleep"], ["blocked", "blocked"], ["runqueue", "waiting for a CPU"], ["unknown", "unknown"]];

const GUESSED_TYPE = "? takes the result for an int, which it may not be; state its type with --return-type NAME=TYPE.";
const UNCERTAIN = "~ includes unknown time, which may be waiting.";

/** Strings become text, never markup.
 * @template {Element} E @param {E} element @param {Object<string, string | number | boolean>} attributes
 * @param {Child[]} children @returns {E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes?: Object<string, string | number | boolean>, ...children: Child[]) => HTMLElement} */
const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(id: string, ...children: Child[]) => void} */
const addTo = (id, ...children) => document.getElementById(id).append(...children);

/** @type {(id: string, title: string, ...children: Child[]) => void} */
const replaceSection = (id, title, ...children) =>
  document.getElementById(id).replaceChildren(make("h2", {}, title), ...children);

/** A section that has nothing to show goes, with its link. @param {...string} ids */
function removeSections(...ids) {
  for (const id of ids) document.querySelectorAll(`#${id}, [href="#${id}"]`).forEach((element) => element.remove());
}

/** @type {(number: number) => string} */
const count = (number) => number.toLocaleString("en-US");

/** @type {(number: number, noun: string) => string} */
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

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

/** A remark whose changes a screen reader announces. @type {() => HTMLElement} */
const statusLine = () => fill(remark(""), {role: "status"}, []);

/** @type {(omitted: number, what: string) => Child} */
const omission = (omitted, what) => omitted ? remark(`${count(omitted)} ${what} are left out.`) : "";

/** @type {(paragraph: Paragraph) => HTMLElement} */
const paragraph = ({title, lines}) =>
  make("div", {class: "finding"}, make("b", {}, title), ...lines.map((line) => make("p", {}, line)));

/** @type {(kinds: [string, string][]) => HTMLElement} */
const legend = (kinds) =>
  make("p", {class: "legend"}, ...kinds.flatMap(([kind, text]) => [make("span", {class: `dot ${kind}`}, text), " "]));

/** @type {(name: number, kind: string) => HTMLElement} */
const named = (name, kind) =>
  make("span", {class: `dot ${kind}`, title: `${data.names[name]} (${kind})`}, data.names[name]);

/** @type {(text: string, press: () => void, attributes?: Object<string, string>) => HTMLElement} */
const button = (text, press, attributes = {}) => Object.assign(make("button", attributes, text), {onclick: press});

/** Of a list's items only one is a stop of the Tab key; the arrow keys reach the others.
 * @param {Element} list @param {?Element} [item] the first if there is none */
function setTabStop(list, item = list.firstElementChild) {
  list.querySelector(":scope > [tabindex='0']")?.setAttribute("tabindex", "-1");
  item?.setAttribute("tabindex", "0");
}

/** Gives a list's items the keyboard. Enter and the space bar act as a click.
 * @param {HTMLElement} list
 * @param {(key: string, item: HTMLElement) => ?Element | undefined} move the item that a key leads to;
 *     `undefined` if the key means nothing here */
function addKeys(list, move) {
  list.addEventListener("focusin", ({target}) => setTabStop(list, /** @type {Element} */ (target)));
  list.addEventListener("keydown", (event) => {
    const item = /** @type {HTMLElement} */ (event.target);
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const isClick = event.key === "Enter" || event.key === " ";
    const next = /** @type {?HTMLElement | undefined} */ (isClick ? null : move(event.key, item));
    if (next === undefined) return;
    event.preventDefault();
    if (isClick) item.click();
    next?.focus({preventScroll: true});
    next?.scrollIntoView({block: "nearest", inline: "nearest"});
  });
}

/** Matches a part of a name in any case, in which `*` and `?` stand for any text and any character.
 * @param {string} text @returns {(name: number) => boolean} */
function matcher(text) {
  const pieces = text.split("*").map((piece) => new RegExp(piece.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("?", "."), "gi"));
  // Piece by piece, since one expression with many stars can take for ever.
  return (name) => {
    let from = 0;
    return pieces.every((piece) => {
      piece.lastIndex = from;
      const isThere = piece.test(data.names[name]);
      from = piece.lastIndex;
      return isThere;
    });
  };
}

/** The browser must not put text back into it on a return to the page, as no event would tell of that.
 * @param {(text: string) => void} update @returns {HTMLElement} */
function searchBox(update) {
  const box = /** @type {HTMLInputElement} */ (
    make("input", {type: "search", placeholder: "Find a name", "aria-label": "Find a name", autocomplete: "off"}));
  box.oninput = () => update(box.value.trim());
  return box;
}
