// A Node server on the port that its argument names.
'use strict';
const childProcess = require('child_process');
const crypto = require('crypto');
const http = require('http');

const BLOCK = Buffer.alloc(16 << 10);
// Numbers take long to parse and leave little garbage, so the collector plays no part.
const PRICES = JSON.stringify(Array.from({ length: 200000 }, Math.random));

function logNormal(sigma) {
  const normal = Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
  return Math.exp(sigma * normal);
}

function hashBlocks(count) {
  const digest = crypto.createHash('md5');
  for (let index = 0; index < count; index++) {
    digest.update(BLOCK);
  }
  return digest.digest('hex');
}

function checksum(count) {
  let total = 0;
  for (let number = 0; number < count; number++) total = (total * 31 + number) % 1009;
  return total;
}

// Sessions are many small objects that live for a while, so each collection has much to copy.
const sessions = [];
function openSession() {
  sessions[Math.floor(300 * Math.random())] = Array.from({ length: 3000 }, (_, item) => ({ item }));
  return 'ok';
}

const handlers = {
  '/': (response) => response.end('ok'),
  '/wait': (response) => setTimeout(() => response.end('ok'), 40),
  '/hang': () => {},
  '/convert': (response) => childProcess.execFile('sleep', ['0.05'], () => response.end('ok')),
  // Blocks the event loop.
  '/import': (response) => response.end(String(JSON.parse(PRICES).length)),
  '/export': (response) => response.end(String(checksum(8_000_000))),
  '/session': (response) => response.end(openSession()),
  // Runs on libuv's thread pool.
  '/login': (response) => crypto.pbkdf2('password', 'salt', 50000, 32, 'sha512', (_, key) => response.end(key)),
  '/varied': (response) => response.end(hashBlocks(20 * logNormal(0.5))),
};

http
  .createServer((request, response) => handlers[request.url](response))
  .listen(Number(process.argv[2]), '127.0.0.1');
