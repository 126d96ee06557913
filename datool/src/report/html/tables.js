
// Tables whose rows can be chosen, by mouse or by keyboard.

/** @param {Child[]} cells @param {() => void} [choose] @returns {HTMLElement} */
function row(cells, choose) {
  const element = make("tr", {tabindex: -1, class: choose ? "active" : ""}, ...cells.map((cell) => make("td", {}, cell)));
  element.onclick = choose ?? null;
  return element;
}

/** @type {(chosen: Element) => void} */
const select = (chosen) => {
  for (const other of chosen.parentElement.children) other.setAttribute("aria-selected", String(other === chosen));
};

/** @param {string} label @param {Child[]} headings @param {HTMLElement} body
 * @param {(key: string, row: HTMLElement) => ?Element | undefined} [moveSideways] for a tree @returns {HTMLElement} */
function table(label, headings, body, moveSideways) {
  addKeys(body, (key, from) => ({
    ArrowDown: () => from.nextElementSibling,
    ArrowUp: () => from.previousElementSibling,
    Home: () => body.firstElementChild,
    End: () => body.lastElementChild,
  })[key]?.() ?? moveSideways?.(key, from));
  setTabStop(body);
  return make("div", {class: "scroller"}, make("table", {role: moveSideways ? "treegrid" : "grid", "aria-label": label},
    make("thead", {}, make("tr", {}, ...headings.map((heading) => make("th", {}, heading)))), body));
}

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
  setTabStop(body, body.querySelector("[aria-selected=true]") ?? undefined);
}

/** @param {List<TreeRow>} tree */
function showTree({rows, omitted}) {
  if (!rows.length) return removeSections("tree");
  const [OPEN_ROWS, MAX_OPEN_DEPTH] = [300, 30];
  let openDepth = 1;
  while (openDepth < MAX_OPEN_DEPTH && rows.filter(([depth]) => depth <= openDepth + 1).length <= OPEN_ROWS) openDepth++;
  const isOpen = rows.map(([depth]) => depth < openDepth);
  const body = make("tbody");
  /** @type {(index: number) => ?HTMLElement} */
  const rowAt = (index) => body.querySelector(`[data-index="${index}"]`);
  /** @param {number} index @returns {HTMLElement} */
  const rowOf = (index) => {
    const [depth, name, kind, totalNs, calls, incomplete, selfNs, uncertain, waitsNs] = rows[index];
    const hasChildren = rows[index + 1]?.[0] > depth;
    const label = make("span", {class: "indented", style: `--depth: ${depth}`},
      make("span", {class: "fold", "aria-hidden": true}, !hasChildren ? "" : isOpen[index] ? "▾" : "▸"),
      named(name, kind), incomplete ? make("span", {class: "alert"}, ` +${count(incomplete)} incomplete`) : "");
    const figures = kind === "thread" ? ["", duration(totalNs), "", "", "", "", ""]
      : [count(calls), duration(totalNs), (uncertain ? "~" : "") + duration(selfNs), ...waitsNs.map(duration)];
    const toggle = () => {
      isOpen[index] = !isOpen[index];
      redraw();
      rowAt(index).focus({preventScroll: true});
    };
    return fill(row([label, ...figures], hasChildren ? toggle : undefined),
      {"data-index": index, "aria-level": depth + 1, ...hasChildren && {"aria-expanded": isOpen[index]}}, []);
  };
  const redraw = () => {
    let hiddenBelow = Infinity;
    showRows(body, [...rows.keys()].filter((index) => {
      if (rows[index][0] > hiddenBelow) return false;
      hiddenBelow = isOpen[index] ? Infinity : rows[index][0];
      return true;
    }), rowOf);
  };
  /** Right unfolds a row, and then goes to its first child. Left folds it, and then goes to its parent.
   * @param {string} key @param {HTMLElement} from @returns {?Element | undefined} */
  const moveSideways = (key, from) => {
    if (key !== "ArrowLeft" && key !== "ArrowRight") return undefined;
    const [index, isRight, state] = [Number(from.dataset.index), key === "ArrowRight", from.getAttribute("aria-expanded")];
    if (state === String(!isRight)) {
      from.click();
      return null;
    }
    if (isRight) return state ? from.nextElementSibling : null;
    return rowAt(rows.findLastIndex(([depth], other) => other < index && depth < rows[index][0]));
  };
  const headings = ["Thread and function", "Calls", "Total", "Self", "Asleep", "Blocked", "Run queue", "Unknown"];
  addTo("tree", table("Call tree", headings, body, moveSideways), rows.some((node) => node[7]) ? remark(UNCERTAIN) : "",
    omission(omitted, "lighter paths"));
  redraw();
}
