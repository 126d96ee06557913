// Compiles and runs ever new functions.
'use strict';
const vm = require('vm');

for (let number = 0; ; number++) {
  const source = `(function made_${number}() { let sum = 0; for (let step = 0; step < 30000; step++) sum += step; return sum; })()`;
  vm.runInThisContext(source, { filename: `made_${number}.js` });
}
