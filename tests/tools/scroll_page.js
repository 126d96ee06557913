// Appended to an HTML report: scrolls and searches its long tables, and leaves what it saw in the title.
"use strict";
{
  /** @type {(id: string) => number} */
  const rowsIn = (id) => document.querySelectorAll(`#${id} tbody tr`).length;
  /** The rows at first, and once the end has been reached. @type {(id: string) => number[]} */
  const scroll = (id) => {
    const [scroller, first] = [document.querySelector(`#${id} .scroller`), rowsIn(id)];
    for (let before = 0; before < rowsIn(id);) {
      before = rowsIn(id);
      scroller.scrollTop = scroller.scrollHeight;
      scroller.dispatchEvent(new Event("scroll"));
    }
    return [first, rowsIn(id)];
  };
  const search = /** @type {HTMLInputElement} */ (document.querySelector("#functions input"));
  /** @type {(text: string) => number} */
  const find = (text) => {
    search.value = text;
    search.dispatchEvent(new Event("input"));
    return rowsIn("functions");
  };
  const found = [find("f399"), find("")];
  const [functions, tree] = [scroll("functions"), scroll("tree")];
  /** @type {HTMLElement} */ (document.querySelector("#tree tbody tr:last-child")).click();
  document.title = encodeURIComponent(JSON.stringify({found, functions, tree, unfolded: rowsIn("tree")}));
}
