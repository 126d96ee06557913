
// Fills the page's sections.

/** @param {Summary} summary */
function showSummary(summary) {
  document.title = `${summary.target} – datool`;
  const figures = [[duration(summary.duration_ns), "traced"], [count(summary.events), "events"],
    [count(summary.lost), "lost", summary.lost ? "alert" : ""], [count(summary.incomplete), "incomplete calls"],
    [count(summary.threads), "threads"]];
  addTo("title", make("h1", {}, summary.target), remark(summary.system),
    ...summary.deaths.map((text) => make("p", {class: "warning"}, make("b", {}, text))));
  addTo("summary", make("div", {class: "figures"}, ...figures.map(([value, what, style = ""]) =>
      make("div", {class: style}, make("b", {}, value), make("span", {class: "faint"}, what)))),
    ...summary.warnings.map((text) => make("p", {class: "warning"}, make("b", {}, "Warning: "), text)),
    ...summary.notes.map((text) => remark(`Note: ${text}`)));
}

/** @param {?Answer} answer */
function showAnswer(answer) {
  if (!answer) return removeSections("why");
  replaceSection("why", answer.headline, ...answer.paragraphs.map(paragraph),
    make("p", {}, `${answer.advice}: `, make("code", {}, answer.command)), remark(answer.footnote));
}

/** @param {Traced} traced */
function showLatency(traced) {
  const charts = !traced.calls ? remark("No call is complete.")
    : !traced.histogram ? remark("Only the heaviest functions have charts here; try datool report --histogram and --explain.")
    : make("div", {class: "pair"}, histogramChart(traced.histogram), overTimeChart(traced.over_time));
  // The answer at the top has said it already.
  const explanation = traced.id === data.why?.function ? [] : traced.explanation ?? [];
  replaceSection("latency", `Latency of ${data.names[traced.name]}`, charts, ...explanation.map(paragraph));
}

/** @param {Traced} [traced] all functions if there is none */
function showSlowest(traced) {
  const calls = traced ? data.slowest.filter((call) => call.function === traced.id) : data.slowest.slice(0, data.slowest_of_all);
  const title = traced ? `Slowest calls of ${data.names[traced.name]}` : "Slowest calls";
  const showAll = () => {
    showSlowest();
    /** @type {?HTMLElement} */ (document.querySelector("#slowest [aria-selected=true]"))?.focus();
  };
  const back = traced && data.functions.rows.length > 1 ? make("p", {}, button("Show those of all functions", showAll, {class: "link"})) : "";
  if (!calls.length) {
    const lack = traced?.calls ? "None of its calls is here; try datool report --slowest 5 --function NAME." : "No call was timed.";
    return replaceSection("slowest", title, remark(lack), back);
  }
  const [inside, hasValues] = [make("div"), calls.some(({values}) => values)];
  const elements = calls.map((call) => {
    const cells = [named(call.name, call.steps[0][2]), call.duration, `${(call.at_ns / 1e9).toFixed(6)} s`, call.result, call.thread];
    const element = row(hasValues ? [...cells, make("span", {class: "values"}, call.values)] : cells, () => {
      select(element);
      inside.replaceChildren(...timeAxis(call));
    });
    return element;
  });
  const body = make("tbody", {}, ...elements);
  const list = table(title, ["Function", "Duration", "At", "Result", "Thread", ...(hasValues ? ["Values"] : [])], body);
  list.classList.add("short");
  replaceSection("slowest", title, back, list, calls.some(({result}) => result.endsWith("?")) ? remark(GUESSED_TYPE) : "", inside);
  // Among those of all functions, a call that did nothing but wait has little to show.
  const first = elements[traced ? 0 : Math.max(0, calls.slice(0, 5).findIndex(({steps}) => steps.length > 3))];
  first.click();
  setTabStop(body, first);
}

/** A figure, marked where it is a guess or leaves something out.
 * @param {Traced} traced @param {string} key @returns {string} */
function figure(traced, key) {
  const text = key.endsWith("_ns") ? duration(traced[key]) : count(traced[key]);
  if (key === "failed" && traced.failed && traced.is_type_guessed) return `${text}?`;
  if (key === "self_ns" && traced.is_uncertain) return `~${text}`;
  if (key === "cost_ns" && traced.cost_ns) return `≈ ${text}`;
  if (key === "incomplete" && traced.at_least_ns) return `${text} (longest ≥ ${duration(traced.at_least_ns)})`;
  return text;
}

/** @param {List<Traced>} functions */
function showFunctions({rows, omitted}) {
  if (!rows.length) return removeSections("functions", "latency", "slowest");
  const columns = [["Function", "name"], ["Calls", "calls"], ["Failed", "failed"], ["Incomplete", "incomplete"],
    ["Total", "total_ns"], ["Self", "self_ns"], ["Off CPU", "off_cpu_ns"], ["p50", "p50_ns"], ["p95", "p95_ns"],
    ["p99", "p99_ns"], ["Max", "max_ns"], ["Tracing cost", "cost_ns"]];
  const [body, found] = [make("tbody"), statusLine()];
  const answered = rows.find((traced) => traced.id === data.why?.function);
  let [chosen, wanted] = [answered ?? rows.find((traced) => traced.calls > 1) ?? rows[0], ""];
  /** @param {Traced} traced @returns {HTMLElement} */
  const rowOf = (traced) => {
    const place = traced.kind === "syscall" ? "system call" : data.names[traced.module];
    const name = make("span", {}, named(traced.name, traced.kind), make("span", {class: "faint"}, ` ${place}`));
    const element = row([name, ...columns.slice(1).map(([, key]) => figure(traced, key))], () => {
      chosen = traced;
      select(element);
      showLatency(traced);
      showSlowest(traced);
    });
    return fill(element, {"aria-selected": traced === chosen}, []);
  };
  const redraw = () => {
    const matches = matcher(wanted);
    const shown = rows.filter((traced) => matches(traced.name));
    showRows(body, shown, rowOf);
    found.textContent = wanted && (shown.length ? `${counted(shown.length, "function")} found.` : "No function matches.");
  };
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
  /** @type {HTMLElement[]} */
  const buttons = columns.map(([text, key], index) => button(text, () => sortBy(key, buttons[index].parentElement)));
  const search = searchBox((text) => { wanted = text; redraw(); });
  addTo("functions", search, found, table("Functions", buttons, body), omission(omitted, "lighter functions"));
  if (rows.some((traced) => traced.failed && traced.is_type_guessed)) addTo("functions", remark(GUESSED_TYPE));
  if (rows.some((traced) => traced.is_uncertain)) addTo("functions", remark(UNCERTAIN));
  showLatency(chosen);
  showSlowest(answered);
  buttons[columns.findIndex(([, key]) => key === "total_ns")].click();
}

/** @param {?Waits} waits */
function showWaits(waits) {
  if (!waits) return removeSections("waits");
  const {min_ns, busy, idle} = waits;
  const FIRST_ROWS = 5;
  /** @type {(title: string, rows: Paragraph[], omitted: number) => Child} */
  const folded = (title, rows, omitted) => rows.length
    ? make("details", {}, make("summary", {}, title), ...rows.map(paragraph), omission(omitted, "lighter places")) : "";
  replaceSection("waits", `Waits of ${duration(min_ns)} or more`,
    busy.rows.length ? "" : remark("There were none but those for work."), ...busy.rows.slice(0, FIRST_ROWS).map(paragraph),
    folded("Places with less waiting", busy.rows.slice(FIRST_ROWS), busy.omitted),
    folded("Waits that look like waiting for work", idle.rows, idle.omitted));
}

/** @param {List<ThreadRow>} threads */
function showThreads({rows, omitted}) {
  if (!rows.length) return removeSections("threads");
  const states = [["running", "running"], ...WAITS];
  const body = make("tbody", {}, ...rows.map(({label, totals_ns, percents}) =>
    row([make("span", {title: label}, label), statesChart(percents, states.map(([kind]) => kind)), ...totals_ns.map(duration)])));
  addTo("threads", table("Threads", ["Thread", "Over the trace", "Running", "Asleep", "Blocked", "Run queue", "Unknown"], body),
    legend(states), omission(omitted, "lighter threads"));
}

showSummary(data.summary);
showAnswer(data.why);
showFunctions(data.functions);
showWaits(data.waits);
showFlames(data.flames);
showTree(data.tree);
showThreads(data.threads);
