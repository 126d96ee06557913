// Runs, sleeps and collects garbage at known places.
'use strict';
const fs = require('fs');

let sink = 0;

// The optimiser inlines it.
function compute(steps) {
  for (let step = 0; step < steps; step++) sink = (sink * 31 + step) % 1009; // spins
}

class Task {
  repeat(millis) {
    const end = Date.now() + millis;
    while (Date.now() < end) {
      compute(2000); // calls
    }
  }
}

function doze(millis) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis); // sleeps
}

function tidy(millis) {
  const end = Date.now() + millis;
  const heap = [];
  for (let round = 0; Date.now() < end; round++) {
    heap[round % 300] = Array.from({ length: 2000 }, (_, number) => ({ number }));
  }
}

function main() {
  fs.writeFileSync('ready', '');
  while (!fs.existsSync('go')) {
    doze(0.5);
  }
  [1000].forEach((millis) => new Task().repeat(millis)); // anonymous
  doze(100);
  tidy(500);
  fs.writeFileSync('done', '');
}

setImmediate(main);
setTimeout(() => {}, 1e6);
