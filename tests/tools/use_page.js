// Appended to an HTML report: uses it as a reader would, and leaves what it saw in the title.
"use strict";
{
  /** @type {(selector: string) => HTMLElement[]} */
  const all = (selector) => [...document.querySelectorAll(selector)];
  /** @type {(selector: string, text: string) => void} */
  const click = (selector, text) => all(selector).find((element) => element.textContent.includes(text)).click();
  /** @type {() => string[]} */
  const functions = () => all("#functions tbody tr .dot").map((name) => name.textContent);

  /** @type {Object<string, string | number | string[]>} */
  const seen = {heaviest: functions()[0], injected: all("img, #injected").length};
  click("#functions th button", "Function");
  seen.by_name = functions();
  click("#functions tbody tr", "check");
  seen.latency = all("#latency h2")[0].textContent;
  seen.marks = all("#latency rect, #latency circle").length;
  seen.tree_rows = all("#tree tbody tr").length;
  click("#tree tbody tr", "descend");
  seen.folded_rows = all("#tree tbody tr").length;
  click("#flames .frame", "descend");
  seen.zoomed = all("#flames .frame").filter((frame) => frame.style.width.includes("100%")).length;
  seen.slowest = all("#slowest tbody tr").length;
  seen.threads = all("#threads tbody tr").length;
  document.title = encodeURIComponent(JSON.stringify(seen));
}
