
// Fills the page's sections.

/** @type {(id: string, ...children: Child[]) => void} */
const addTo = (id, ...children) => document.getElementById(id).append(...children);

/** @param {Summary} summary */
function showSummary(summary) {
  document.title = `${summary.target} – datool`;
  const figures = [[duration(summary.duration_ns), "traced"], [count(summary.events), "events"],
    [count(summary.lost), "lost", summary.lost ? "alert" : ""], [count(summary.incomplete), "incomplete calls"],
    [count(summary.threads), "threads"]];
  addTo("summary", make("h1", {}, summary.target), remark(summary.system),
    make("div", {class: "figures"}, ...figures.map(([value, what, style = ""]) =>
      make("div", {class: style}, make("b", {}, value), make("span", {class: "faint"}, what)))),
    ...summary.warnings.map((text) => make("p", {class: "warning"}, make("b", {}, "Warning: "), text)));
}

/** @param {Traced} [traced] */
function showLatency(traced) {
  const charts = !traced?.calls ? remark("No call is complete.")
    : !traced.histogram ? remark("Only the heaviest functions have charts here; try datool report --histogram.")
    : make("div", {class: "pair"}, histogramChart(traced.histogram), overTimeChart(traced.over_time));
  document.getElementById("latency").replaceChildren(
    make("h2", {}, traced ? `Latency of ${data.names[traced.name]}` : "Latency"), charts);
}

/** A figure, marked where it is a guess or leaves something out.
 * @param {Traced} traced @param {string} key @returns {string} */
function figure(traced, key) {
  const text = key.endsWith("_ns") ? duration(traced[key]) : count(traced[key]);
  if (key === "failed" && traced.failed && traced.is_type_guessed) return `${text}?`;
  if (key === "self_ns" && traced.is_uncertain) return `~${text}`;
  if (key === "incomplete" && traced.at_least_ns) return `${text} (longest ≥ ${duration(traced.at_least_ns)})`;
  return text;
}

/** @param {List<Traced>} functions */
function showFunctions({rows, omitted}) {
  const columns = [["Function", "name"], ["Calls", "calls"], ["Failed", "failed"], ["Incomplete", "incomplete"],
    ["Total", "total_ns"], ["Self", "self_ns"], ["Off CPU", "off_cpu_ns"], ["p50", "p50_ns"], ["p95", "p95_ns"],
    ["p99", "p99_ns"], ["Max", "max_ns"]];
  const body = make("tbody");
  let [chosen, wanted] = [rows.find((traced) => traced.calls > 1) ?? rows[0], ""];
  const redraw = () => showRows(body, rows.filter((traced) => matches(traced.name, wanted)), (traced) => {
    const place = traced.kind === "syscall" ? "system call" : data.names[traced.module];
    const name = make("span", {}, named(traced.name, traced.kind), make("span", {class: "faint"}, ` ${place}`));
    const figures = columns.slice(1).map(([, key]) => figure(traced, key));
    const element = row([name, ...figures], () => { chosen = traced; select(element); showLatency(traced); });
    return fill(element, {"aria-selected": String(traced === chosen)}, []);
  });
  /** @param {string} key @param {HTMLElement} heading */
  const sortBy = (key, heading) => {
    const order = heading.getAttribute("aria-sort");
    const isAscending = order ? order === "descending" : key === "name";
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
    rows.sort((a, b) =>
      (isAscending ? 1 : -1) * (key === "name" ? data.names[a.name].localeCompare(data.names[b.name]) : a[key] - b[key]));
    redraw();
  };
  const buttons = columns.map(([text, key]) => {
    const button = make("button", {}, text);
    button.onclick = () => sortBy(key, button.parentElement);
    return button;
  });
  const search = searchBox((text) => { wanted = text; redraw(); });
  addTo("functions", ...rows.length ? [search, table(buttons, body), omission(omitted, "lighter functions")] : [remark("No traced function was called.")]);
  if (rows.some((traced) => traced.failed && traced.is_type_guessed)) addTo("functions", remark(GUESSED_TYPE));
  if (rows.some((traced) => traced.is_uncertain)) addTo("functions", remark(UNCERTAIN));
  showLatency(chosen);
  if (rows.length) buttons[columns.findIndex(([, key]) => key === "total_ns")].click();
}

/** @param {List<FlameRow>} flames */
function showFlames({rows, omitted}) {
  if (!rows.length) return addTo("flames", remark("No time was spent in a traced call."));
  // Where the next frame of each depth starts.
  const nextNs = [0];
  const startsNs = rows.map(([depth, , , totalNs]) => {
    nextNs[depth + 1] = nextNs[depth];
    nextNs[depth] += totalNs;
    return nextNs[depth + 1];
  });
  const stage = make("div", {class: "stage"});
  let [focus, wanted] = [-1, ""];
  const redraw = () => {
    const [fromNs, widthNs] = focus < 0 ? [0, nextNs[0]] : [startsNs[focus], rows[focus][3]];
    showBoxes(stage, rows.flatMap((frame, index) => {
      const left = Math.max(0, (startsNs[index] - fromNs) / widthNs);
      const width = Math.min(1, (startsNs[index] + frame[3] - fromNs) / widthNs) - left;
      if (width < 0.001) return [];
      const box = frameBox(frame, left, width);
      box.classList.toggle("dimmed", !matches(frame[1], wanted));
      box.onclick = () => { focus = focus === index ? -1 : index; redraw(); };
      return [box];
    }));
  };
  redraw();
  addTo("flames", searchBox((text) => { wanted = text; redraw(); }), make("div", {class: "scroller"}, stage),
    legend([["user", "user"], ["region", "region"], ["kernel", "kernel"], ...WAITS]),
    remark(`${data.flame_caption} Click a frame to zoom in, and again to zoom out.`), omission(omitted, "narrower frames"));
}

/** @param {List<TreeRow>} tree */
function showTree({rows, omitted}) {
  if (!rows.length) return addTo("tree", remark("No traced function was called."));
  const [OPEN_ROWS, MAX_INDENT] = [300, 30];
  let openDepth = 1;
  while (openDepth < MAX_INDENT && rows.filter(([depth]) => depth <= openDepth + 1).length <= OPEN_ROWS) openDepth++;
  const isOpen = rows.map(([depth]) => depth < openDepth);
  const body = make("tbody");
  /** @param {number} [focused] the row that keeps the keyboard's focus */
  const redraw = (focused) => {
    let hiddenBelow = Infinity;
    const unfolded = [...rows.keys()].filter((index) => {
      if (rows[index][0] > hiddenBelow) return false;
      hiddenBelow = isOpen[index] ? Infinity : rows[index][0];
      return true;
    });
    showRows(body, unfolded, (index) => {
      const [depth, name, kind, totalNs, calls, incomplete, selfNs, uncertain, waitsNs] = rows[index];
      const hasChildren = rows[index + 1]?.[0] > depth;
      const label = make("span", {}, make("span", {class: "fold"}, !hasChildren ? "" : isOpen[index] ? "▾" : "▸"),
        named(name, kind), incomplete ? make("span", {class: "alert"}, ` +${count(incomplete)} incomplete`) : "");
      label.style.marginLeft = `${Math.min(depth, MAX_INDENT) * 16}px`;
      const figures = kind === "thread" ? ["", duration(totalNs), "", "", "", "", ""]
        : [count(calls), duration(totalNs), (uncertain ? "~" : "") + duration(selfNs), ...waitsNs.map(duration)];
      const element = row([label, ...figures], hasChildren ? () => { isOpen[index] = !isOpen[index]; redraw(index); } : undefined);
      if (index === focused) queueMicrotask(() => element.focus({preventScroll: true}));
      return element;
    });
  };
  addTo("tree", table(["Thread and function", "Calls", "Total", "Self", "Asleep", "Blocked", "Run queue", "Unknown"], body),
    rows.some((node) => node[7]) ? remark(UNCERTAIN) : "",
    omission(omitted, "lighter paths"));
  redraw();
}

/** @param {SlowCall[]} calls */
function showSlowest(calls) {
  if (!calls.length) return addTo("slowest", remark("No call was timed."));
  const [stage, caption] = [make("div", {class: "stage"}), remark("")];
  const hasValues = calls.some(({values}) => values);
  const elements = calls.map(({at_ns, span_ns, duration: length, result, thread, name, values, steps, omitted}) => {
    const [, , kind] = steps[0];
    const cells = [named(name, kind), length, `${(at_ns / 1e9).toFixed(6)} s`, result, thread];
    const element = row(hasValues ? [...cells, make("span", {class: "values"}, values)] : cells, () => {
      select(element);
      showBoxes(stage, steps.map((step) => frameBox(step, step[4] / (span_ns || 1), step[3] / (span_ns || 1))));
      caption.textContent = `The chosen call, from entry to return.${omitted ? ` ${count(omitted)} shorter steps are left out.` : ""}`;
    });
    return element;
  });
  const list = table(["Function", "Duration", "At", "Result", "Thread", ...(hasValues ? ["Values"] : [])], make("tbody", {}, ...elements));
  list.style.maxHeight = "240px";
  addTo("slowest", list, calls.some(({result}) => result.endsWith("?")) ? remark(GUESSED_TYPE) : "", stage, caption);
  // A call that did nothing but wait has little to show.
  elements[Math.max(0, calls.slice(0, 5).findIndex(({steps}) => steps.length > 3))].click();
}

/** @param {List<ThreadRow>} threads */
function showThreads({rows, omitted}) {
  if (!rows.length) return addTo("threads", remark("Nothing is known about any thread's time."));
  const states = [["running", "running"], ...WAITS];
  const body = make("tbody", {}, ...rows.map(({label, totals_ns, percents}) =>
    row([make("span", {title: label}, label), statesChart(percents, states.map(([kind]) => kind)), ...totals_ns.map(duration)])));
  addTo("threads", table(["Thread", "Over the trace", "Running", "Asleep", "Blocked", "Run queue", "Unknown"], body),
    legend(states), omission(omitted, "lighter threads"));
}

showSummary(data.summary);
showFunctions(data.functions);
showFlames(data.flames);
showTree(data.tree);
showSlowest(data.slowest);
showThreads(data.threads);
