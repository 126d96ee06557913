
// Stacks of boxes: the flame graph, and a single call on its time axis.

const FRAME_HEIGHT_PX = 20;

/** @type {(frame: FlameRow | StepRow) => string} */
const describe = ([, name, , totalNs, samples]) =>
  `${data.names[name]} ${samples ? `≈ ${duration(totalNs)} (${counted(samples, "sample")})` : duration(totalNs)}`;

/** `left` and `width` are fractions of the stage.
 * @param {FlameRow | StepRow} frame @param {number} left @param {number} width @returns {HTMLElement} */
function frameBox(frame, left, width) {
  const [[depth, , kind, , samples], text] = [frame, describe(frame)];
  const box = make("div", {class: `frame ${kind}${samples ? " sampled" : ""}`, title: text, role: "button", "aria-label": text,
    tabindex: -1, "data-depth": depth, "data-middle": left + width / 2}, width > 0.02 ? text : "");
  Object.assign(box.style, {top: `${depth * FRAME_HEIGHT_PX}px`, left: `min(${left * 100}%, 100% - 3px)`, width: `max(3px, ${width * 100}%)`});
  return box;
}

/** Left and right go along a level, and up and down to the nearest box of the next one.
 * @param {string} key @param {HTMLElement} from @returns {?Element | undefined} */
function neighbourBox(key, from) {
  const [down, along] = {ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1]}[key] ?? [];
  if (down === undefined) return undefined;
  const level = /** @type {NodeListOf<HTMLElement>} */ (
    from.parentElement.querySelectorAll(`[data-depth="${Number(from.dataset.depth) + down}"]`));
  const middlePx = from.offsetLeft + from.offsetWidth / 2;
  /** @type {(box: HTMLElement) => number} */
  const offset = (box) => Number(box.dataset.middle) - Number(from.dataset.middle);
  /** @type {(box: HTMLElement) => number} */
  const distance = (box) => along ? Math.abs(offset(box))
    : Math.max(box.offsetLeft - middlePx, middlePx - box.offsetLeft - box.offsetWidth);
  return [...level].filter((box) => !along || offset(box) * along > 0).sort((a, b) => distance(a) - distance(b))[0] ?? null;
}

/** A narrow box has no room for its text, so `caption` shows that of the one in focus.
 * @param {string} label @param {HTMLElement} caption @returns {HTMLElement} */
function makeStage(label, caption) {
  const stage = make("div", {class: "stage", role: "group", "aria-label": label});
  addKeys(stage, neighbourBox);
  stage.addEventListener("focusin", ({target}) => { caption.textContent = /** @type {HTMLElement} */ (target).title; });
  return stage;
}

/** @param {HTMLElement} stage @param {HTMLElement[]} boxes */
function showBoxes(stage, boxes) {
  stage.replaceChildren(...boxes);
  stage.style.height = `${Math.max(0, ...boxes.map((box) => Number(box.dataset.depth) + 1)) * FRAME_HEIGHT_PX}px`;
  setTabStop(stage);
}

/** @param {FlameRow[]} rows @param {(name: number) => boolean} matches @param {number} allNs
 * @param {string} whole what `allNs` is the time of @returns {string} */
function describeMatches(rows, matches, allNs, whole) {
  let [frames, matchedNs, insideBelow] = [0, 0, Infinity];
  for (const [depth, name, , totalNs] of rows) {
    if (depth <= insideBelow) insideBelow = Infinity;
    if (!matches(name)) continue;
    frames++;
    // One inside another adds no time.
    if (insideBelow === Infinity) [matchedNs, insideBelow] = [matchedNs + totalNs, depth];
  }
  const percent = (100 * matchedNs / allNs).toLocaleString("en-US", {maximumSignificantDigits: 3});
  return frames ? `${counted(frames, "frame")} found, with ${percent}% of ${whole}.` : "No frame matches.";
}

/** Where each frame starts, and which is its parent.
 * @param {FlameRow[]} rows @returns {{places: {startNs: number, parent: number}[], allNs: number}} */
function layOut(rows) {
  // Where the next frame of each depth starts, and the latest frame of each.
  const [nextNs, latest] = [[0], [-1]];
  const places = rows.map(([depth, , , totalNs], index) => {
    [nextNs[depth + 1], latest[depth + 1]] = [nextNs[depth], index];
    nextNs[depth] += totalNs;
    return {startNs: nextNs[depth + 1], parent: latest[depth]};
  });
  return {places, allNs: nextNs[0]};
}

/** A frame and all those inside it. @param {FlameRow[]} rows @param {number} index @returns {FlameRow[]} */
function subtree(rows, index) {
  const end = rows.findIndex(([depth], other) => other > index && depth <= rows[index][0]);
  return rows.slice(index, end < 0 ? undefined : end);
}

/** @param {List<FlameRow>[]} graphs the one without the waits for work, and then the one with them, if there are any */
function showFlames(graphs) {
  if (!graphs[0].rows.length) return removeSections("flames");
  const [found, caption, where, omitted] =
    [fill(statusLine(), {class: "faint matches"}, []), remark(""), make("span", {role: "status"}), make("div")];
  const stage = makeStage("Flame graph", caption);
  let [graph, zoomed, wanted] = [graphs[0], -1, ""];
  /** @param {number} index -1 for the whole */
  const zoom = (index) => {
    const focused = Math.max(0, index < 0 ? zoomed : index);
    zoomed = index;
    redraw();
    /** @type {HTMLElement} */ (stage.querySelector(`[data-index="${focused}"]`) ?? stage.firstElementChild).focus({preventScroll: true});
  };
  const reset = button("Reset zoom", () => zoom(-1), {class: "link"});
  stage.addEventListener("keydown", ({key}) => { if (key === "Escape") zoom(-1); });
  const redraw = () => {
    const {rows} = graph;
    const {places, allNs} = layOut(rows);
    /** @type {(index: number) => string[]} */
    const pathTo = (index) => index < 0 ? [] : [...pathTo(places[index].parent), data.names[rows[index][1]]];
    const [fromNs, widthNs] = zoomed < 0 ? [0, allNs] : [places[zoomed].startNs, rows[zoomed][3]];
    const matches = matcher(wanted);
    showBoxes(stage, rows.flatMap((frame, index) => {
      const left = Math.max(0, (places[index].startNs - fromNs) / widthNs);
      const width = Math.min(1, (places[index].startNs + frame[3] - fromNs) / widthNs) - left;
      const isMatch = wanted !== "" && matches(frame[1]);
      if (width <= (isMatch ? 0 : 0.001)) return [];
      const box = fill(frameBox(frame, left, width), {"data-index": index}, []);
      box.classList.toggle("found", isMatch);
      // The second click of a double click must not undo the first.
      box.onclick = ({detail}) => { if (detail < 2) zoom(zoomed === index ? -1 : index); };
      return [box];
    }));
    // A zoom into a shallow part keeps the height of the whole, or the page would scroll.
    stage.style.minHeight = zoomed < 0 ? stage.style.height : stage.style.minHeight;
    found.textContent = wanted && (zoomed < 0 ? describeMatches(rows, matches, allNs, "all the time")
      : describeMatches(subtree(rows, zoomed), matches, widthNs, "the time in this zoom"));
    where.textContent = zoomed < 0 ? "" : ` Zoomed to ${pathTo(zoomed).join(" > ")}.`;
    reset.hidden = zoomed < 0;
    omitted.replaceChildren(omission(graph.omitted, "narrower frames"));
  };
  redraw();
  const idleBox = /** @type {HTMLInputElement} */ (make("input", {type: "checkbox", autocomplete: "off"}));
  idleBox.onchange = () => {
    [graph, zoomed] = [graphs[Number(idleBox.checked)], -1];
    redraw();
  };
  addTo("flames", searchBox((text) => { wanted = text; redraw(); }),
    graphs.length > 1 ? make("label", {}, idleBox, "Show waits for work") : "",
    found, make("p", {class: "zoom"}, reset, where), make("div", {class: "scroller"}, stage), caption,
    legend([["user", "user"], ["region", "region"], ["kernel", "kernel"], ...WAITS]),
    remark(`${data.flame_caption} Click a frame to zoom in; with the keyboard, use the arrows, Enter and Escape.`),
    omitted);
}

/** Round times for an axis of this length, from zero on, with room for the last one's label.
 * @param {number} spanNs @returns {number[]} */
function ticksFor(spanNs) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, spanNs / 5)));
  const stepNs = [1, 2, 5, 10].map((factor) => factor * power).find((step) => spanNs / step <= 5);
  return Array.from({length: Math.floor(0.85 * spanNs / stepNs) + 1}, (_, index) => index * stepNs);
}

/** What happened inside a call, from its entry to its return. @param {SlowCall} call @returns {Child[]} */
function timeAxis({span_ns, at_ns, steps, waits, omitted}) {
  const caption = remark("");
  const stage = makeStage("The chosen call", caption);
  const widthNs = span_ns || 1;
  showBoxes(stage, steps.map((step) => {
    const box = frameBox(step, step[5] / widthNs, step[3] / widthNs);
    const text = `${box.title}, from +${duration(step[5])}`;
    return fill(box, {title: text, "aria-label": text}, []);
  }));
  const ticks = ticksFor(widthNs).map((ns) => make("span", {style: `left: ${100 * ns / widthNs}%`}, `+${duration(ns)}`));
  return [remark(`This call began ${(at_ns / 1e9).toFixed(6)} s into the trace, and the axis counts from there.`),
    make("div", {class: "axis faint"}, ...ticks), make("div", {class: "scroller"}, stage), caption,
    steps.some((step) => step[4]) ? remark("≈ and stripes mark an estimate from samples.") : "",
    omission(omitted, "shorter steps"), ...waits.map(paragraph)];
}
