// Keeps busy with V8's builtins, and starts a Worker again and again. Each gets a new copy of them.
const { Worker } = require("worker_threads");
const { writeFileSync } = require("fs");

/** @param {number} count */
function countKnown(count) {
  const known = new Map([["word-1", 1]]);
  let found = 0;
  for (let index = 0; index < count; index++) found += Number(known.has(`word-${index % 5}`));
  return found;
}

let round = 0;
setInterval(() => countKnown(round++ % 10 ? 2000 : 300000), 2);
setInterval(() => new Worker(`(${countKnown})(50000)`, { eval: true }), 500);
writeFileSync("ready", "");
