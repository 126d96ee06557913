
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

/** @param {FlameRow[]} rows @param {(name: number) => boolean} matches @param {number} allNs @returns {string} */
function describeMatches(rows, matches, allNs) {
  let [frames, matchedNs, insideBelow] = [0, 0, Infinity];
  for (const [depth, name, , totalNs] of rows) {
    if (depth <= insideBelow) insideBelow = Infinity;
    if (!matches(name)) continue;
    frames++;
    // One inside another adds no time.
    if (insideBelow === Infinity) [matchedNs, insideBelow] = [matchedNs + totalNs, depth];
  }
  const percent = (100 * matchedNs / allNs).toLocaleString("en-US", {maximumSignificantDigits: 3});
  return frames ? `${counted(frames, "frame")} found, with ${percent}% of all the time.` : "No frame matches.";
}

/** @param {List<FlameRow>} flames */
function showFlames({rows, omitted}) {
  if (!rows.length) return addTo("flames", remark("No time was spent in a traced call."));
  // Where the next frame of each depth starts, and the latest frame of each.
  const [nextNs, latest] = [[0], [-1]];
  const places = rows.map(([depth, , , totalNs], index) => {
    [nextNs[depth + 1], latest[depth + 1]] = [nextNs[depth], index];
    nextNs[depth] += totalNs;
    return {startNs: nextNs[depth + 1], parent: latest[depth]};
  });
  const [found, caption, where] = [statusLine(), remark(""), make("span", {role: "status"})];
  const stage = makeStage("Flame graph", caption);
  let [zoomed, wanted] = [-1, ""];
  /** @param {number} index -1 for the whole */
  const zoom = (index) => {
    const focused = Math.max(0, index < 0 ? zoomed : index);
    zoomed = index;
    redraw();
    /** @type {HTMLElement} */ (stage.querySelector(`[data-index="${focused}"]`) ?? stage.firstElementChild).focus({preventScroll: true});
  };
  const reset = button("Reset zoom", () => zoom(-1), {class: "link"});
  stage.addEventListener("keydown", ({key}) => { if (key === "Escape") zoom(-1); });
  /** @type {(index: number) => string[]} */
  const pathTo = (index) => index < 0 ? [] : [...pathTo(places[index].parent), data.names[rows[index][1]]];
  const redraw = () => {
    const [fromNs, widthNs] = zoomed < 0 ? [0, nextNs[0]] : [places[zoomed].startNs, rows[zoomed][3]];
    const matches = matcher(wanted);
    showBoxes(stage, rows.flatMap((frame, index) => {
      const left = Math.max(0, (places[index].startNs - fromNs) / widthNs);
      const width = Math.min(1, (places[index].startNs + frame[3] - fromNs) / widthNs) - left;
      const isMatch = wanted !== "" && matches(frame[1]);
      if (width <= (isMatch ? 0 : 0.001)) return [];
      const box = fill(frameBox(frame, left, width), {"data-index": index}, []);
      box.classList.toggle("found", isMatch);
      box.onclick = () => zoom(zoomed === index ? -1 : index);
      return [box];
    }));
    found.textContent = wanted && describeMatches(rows, matches, nextNs[0]);
    where.textContent = zoomed < 0 ? "" : `Zoomed to ${pathTo(zoomed).join(" > ")}. `;
    reset.hidden = zoomed < 0;
  };
  redraw();
  addTo("flames", searchBox((text) => { wanted = text; redraw(); }), found, make("p", {class: "zoom"}, where, reset),
    make("div", {class: "scroller"}, stage), caption,
    legend([["user", "user"], ["region", "region"], ["kernel", "kernel"], ...WAITS]),
    remark(`${data.flame_caption} Click a frame to zoom in; with the keyboard, use the arrows, Enter and Escape.`),
    omission(omitted, "narrower frames"));
}

/** What happened inside a call, from its entry to its return. @param {SlowCall} call @returns {Child[]} */
function timeAxis({span_ns, steps, waits, omitted}) {
  const caption = remark("");
  const stage = makeStage("The chosen call", caption);
  showBoxes(stage, steps.map((step) => frameBox(step, step[5] / (span_ns || 1), step[3] / (span_ns || 1))));
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((at) => make("span", {}, duration(at * span_ns)));
  return [make("div", {class: "axis faint"}, ...ticks), make("div", {class: "scroller"}, stage), caption,
    steps.some((step) => step[4]) ? remark("≈ and stripes mark an estimate from samples.") : "",
    omission(omitted, "shorter steps"), ...waits.map(paragraph)];
}
